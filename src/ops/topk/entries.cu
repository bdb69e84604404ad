#include "ops/topk/entries.h"

DEFINE_EACH(join_keys, joining)
DEFINE_EACH(translate_entry, translation)
