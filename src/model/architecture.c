#include "model/architecture.h"

#include "base/name_list.h"

#define ADDRESS_OF(name) &name##_architecture,
static const struct architecture *const architectures[] = {ARCHITECTURES(ADDRESS_OF) NULL};

tamis_status architecture_find(struct error *error, struct gguf_string name,
                               const struct architecture **found) {
    struct name_list known = {0};
    for (size_t i = 0; architectures[i]; i++) {
        *found = architectures[i];
        if (gguf_string_equals(name, architectures[i]->name))
            return TAMIS_OK;
        name_list_add(&known, architectures[i]->name);
    }
    return FAIL(error, TAMIS_UNSUPPORTED,
                "the architecture \"%.*s\" is not supported; use a model of one of: %s", GGUF_PRINT(name),
                known.text);
}
