// A model past any of these is not loaded, nor converted from a folder. They are far above real models, and
// low enough that products of them fit an int.
#pragma once

enum { MODEL_MAX_LAYERS = 1024, MODEL_MAX_WIDTH = 1 << 20, MODEL_MAX_HEADS = 1024 };
