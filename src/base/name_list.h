// Names between commas, for an error that lists the choices.
#pragma once

#include <stdio.h>
#include <string.h>

// Starts zeroed. What does not fit is cut off.
struct name_list {
    char text[384];
};

static inline void name_list_add(struct name_list *list, const char *name) {
    const size_t used = strlen(list->text);
    (void)snprintf(list->text + used, sizeof list->text - used, "%s%s", used ? ", " : "", name);
}
