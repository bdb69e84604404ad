#include "io/json.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>

#include "io/mapping.h"

tamis_status json_parse(struct error *error, const char *text, int64_t bytes, struct json_limits limits,
                        cJSON **object) {
    *object = NULL;
    TRY(json_check_limits(error, text, bytes, limits));
    const char *end = text;
    errno = 0;
    cJSON *parsed = cJSON_ParseWithLengthOpts(text, (size_t)bytes, &end, false); // skips a UTF-8 BOM
    if (!parsed && errno == ENOMEM)
        return FAIL_NO_MEMORY(error);
    while (parsed && end < text + bytes && isspace((unsigned char)*end))
        end++;
    if (cJSON_IsObject(parsed) && end == text + bytes) {
        *object = parsed;
        return TAMIS_OK;
    }
    cJSON_Delete(parsed);
    int line = 1;
    for (const char *at = text; at < end; at++)
        line += *at == '\n';
    return FAIL(error, TAMIS_BAD_FILE,
                "not a valid JSON object in UTF-8 (line %d); correct it, or download it again", line);
}

tamis_status json_load(struct error *error, const char *folder, const char *name, struct json_limits limits,
                       cJSON **object) {
    *object = NULL;
    char path[PATH_MAX];
    TRY(path_join(error, folder, name, path));
    struct mapping mapping;
    tamis_status status = mapping_open(error, path, &mapping);
    if (status == TAMIS_OK)
        status = json_parse(error, (const char *)mapping.data, mapping.size, limits, object);
    mapping_close(&mapping);
    if (status != TAMIS_OK)
        error_prefix(error, path);
    return status;
}

const cJSON *json_member(const cJSON *object, const char *name) {
    const cJSON *member = cJSON_GetObjectItemCaseSensitive(object, name);
    return cJSON_IsNull(member) ? NULL : member;
}

bool json_integer(const cJSON *item, int64_t minimum, int64_t maximum, int64_t *value) {
    const double number = cJSON_GetNumberValue(item); // NaN for anything but a number
    if (!(number >= (double)minimum && number <= (double)maximum) || number != floor(number))
        return false;
    *value = (int64_t)number;
    return true;
}
