// Putting a model's weights on a GPU, but for streamed layers and the experts that stay on the host.
#pragma once

#include "model/model.h"

// Decides what stays on the GPU, as far as the options leave that open, so that there is room for their
// sequence or engine. It moves nothing. The file must be open.
tamis_status model_fit(tamis_model *model, const tamis_model_options *options);

// Fits the model and uploads it. The weights are bound to the mapped file, which is closed if no layer is
// streamed.
tamis_status model_place(tamis_model *model, const tamis_model_options *options);

// Frees the experts on the host, if there are any.
void model_unpin(tamis_model *model);
