#include "conversion.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "progress.h"

struct short_text conversion_types(void) {
    struct short_text names = {""};
    for (int32_t i = 0; tamis_convert_type_name(i); i++) {
        const size_t used = strlen(names.text);
        (void)snprintf(names.text + used, sizeof names.text - used, "%s%s", i ? ", " : "",
                       tamis_convert_type_name(i));
    }
    return names;
}

const char *conversion_find(const char *name) {
    for (int32_t i = 0; tamis_convert_type_name(i); i++)
        if (strcasecmp(name, tamis_convert_type_name(i)) == 0)
            return tamis_convert_type_name(i);
    return NULL;
}

const char *conversion_type(const char *command, const char *name) {
    const char *type = conversion_find(name);
    if (!type)
        usage_error(command, "cannot convert to the type \"%s\": choose from %s", name,
                    conversion_types().text);
    return type;
}

tamis_status convert(tamis_context *context, const char *source, const char *destination, const char *type) {
    struct progress progress = progress_begin("converting to", type);
    tamis_convert_options options = TAMIS_CONVERT_OPTIONS;
    options.progress = progress_update;
    options.progress_user = &progress;
    const tamis_status status = tamis_convert(context, source, destination, type, &options);
    progress_end(&progress);
    if (status != TAMIS_CANCELLED && succeeded(context, status))
        note("converted to %s: %s", type, destination);
    return status;
}
