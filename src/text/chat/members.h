// The members of a request's objects, once they are a template's values.
#pragma once

#include "text/template/value.h"

// ABSENT for null too, and if the object is no dict.
static inline struct value member(struct machine *machine, struct value object, const char *name) {
    const struct value value = object.kind == VALUE_DICT ? dict_get_text(machine, object.dict, name) : ABSENT;
    return is_given(value) ? value : ABSENT;
}

static inline void put(struct machine *machine, struct value object, const char *name, struct value value) {
    dict_set(machine, object.dict, value_of_text(machine, name), value);
}

// Without the members that are null, unless `with_nulls`.
static inline struct value copy_of(struct machine *machine, struct value object, bool with_nulls) {
    struct value copy = object;
    copy.dict = dict_new(machine);
    for (int64_t i = 0; i < object.dict->count; i++)
        if (with_nulls || is_given(object.dict->values[i]))
            dict_set(machine, copy.dict, object.dict->keys[i], object.dict->values[i]);
    return copy;
}
