#include "io/json.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>

#include "io/mapping.h"

tamis_status json_parse(struct error *error, const char *text, int64_t bytes, cJSON **object) {
    *object = NULL;
    if (bytes > JSON_MAX_BYTES)
        return FAIL(error, TAMIS_BAD_FILE,
                    "its JSON is past the limit of %d MiB; check that it is the right file",
                    JSON_MAX_BYTES >> 20);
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

tamis_status json_load(struct error *error, const char *folder, const char *name, cJSON **object) {
    *object = NULL;
    char path[PATH_MAX];
    TRY(path_join(error, folder, name, path));
    struct mapping mapping;
    tamis_status status = mapping_open(error, path, &mapping);
    if (status == TAMIS_OK)
        status = json_parse(error, (const char *)mapping.data, mapping.size, object);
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
