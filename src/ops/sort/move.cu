#include "ops/sort/move.h"

DEFINE_EACH(move_element, moving)
