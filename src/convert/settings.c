#include "convert/settings.h"

#include <float.h>
#include <inttypes.h>

static tamis_status read_size(struct error *error, const json_object *item, const char *name, int minimum,
                              int limit, int *value) {
    int64_t found;
    if (!json_integer(item, minimum, INT32_MAX, &found))
        return FAIL(error, TAMIS_BAD_FILE, "%s is %s; correct the file, or download it again", name,
                    !item     ? "missing"
                    : minimum ? "not a whole number from 1 to 2^31 - 1"
                              : "not a whole number from 0 to 2^31 - 1");
    if (found > limit)
        return FAIL(error, TAMIS_UNSUPPORTED, "%s is %" PRId64 ", past the limit of %d; use another model",
                    name, found, limit);
    *value = (int)found;
    return TAMIS_OK;
}

tamis_status setting_size(struct error *error, const json_object *object, const char *name, int fallback,
                          int limit, int *value) {
    const json_object *item = json_member(object, name);
    *value = fallback;
    return item || fallback == SETTING_REQUIRED ? read_size(error, item, name, 1, limit, value) : TAMIS_OK;
}

tamis_status setting_count(struct error *error, const json_object *object, const char *name, int limit,
                           int *value) {
    const json_object *item = json_member(object, name);
    *value = 0;
    return item ? read_size(error, item, name, 0, limit, value) : TAMIS_OK;
}

tamis_status setting_real(struct error *error, const json_object *object, const char *name, double fallback,
                          double *value) {
    const json_object *item = json_member(object, name);
    *value = item ? json_number(item) : fallback;
    if (item ? *value >= FLT_MIN && *value <= FLT_MAX : fallback != SETTING_REQUIRED)
        return TAMIS_OK;
    return FAIL(error, TAMIS_BAD_FILE, "%s is %s; correct the file, or download it again", name,
                item ? "not a positive number that a float can hold" : "missing");
}

tamis_status setting_float(struct error *error, const json_object *object, const char *name, double fallback,
                           float *value) {
    double found;
    TRY(setting_real(error, object, name, fallback, &found));
    *value = (float)found;
    return TAMIS_OK;
}

tamis_status setting_flag(struct error *error, const json_object *object, const char *name, bool fallback,
                          bool *value) {
    const json_object *item = json_member(object, name);
    *value = item ? json_is_true(item) : fallback;
    if (!item || json_object_is_type(item, json_type_boolean))
        return TAMIS_OK;
    return FAIL(error, TAMIS_BAD_FILE, "%s is not true or false; correct the file, or download it again",
                name);
}

const char *setting_text(const json_object *item, const char *fallback) {
    if (!item)
        return fallback;
    return json_text(item) ? json_text(item) : "(not a string)";
}

tamis_status setting_refuse(struct error *error, const char *setting, const char *value) {
    return FAIL(error, TAMIS_UNSUPPORTED, "%s%s%.100s is not supported; use a model without it", setting,
                *value ? " " : "", value);
}
