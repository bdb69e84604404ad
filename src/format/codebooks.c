// The host's one copy of the codebooks.
#include "format/codebook.h"

#include "format/codebook_tables.h"
