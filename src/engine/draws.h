// Drawing the tokens of a pass, each row with its own request's settings and mask.
#pragma once

#include "engine/engine.h"

// Makes the mask that bans the vocabulary's suppressed tokens.
tamis_status draws_set_up(tamis_engine *engine);

enum mask_kind draws_mask_kind(const tamis_engine *engine, const struct request *request);

// For the token after a position, with the request's seed, filters and penalties, but no biases and no mask.
struct draw draws_plain(const struct request *request, int32_t slot, int32_t position);

// Fills the exchange for the current pass, whose requests' earlier tokens have all been accepted. A request
// whose mask cannot be made fails.
tamis_status draws_prepare(tamis_engine *engine, struct sample_job *job);

// Gives a request's event the likeliest tokens of its row of the job.
void draws_report_top(const struct sample_job *job, int32_t row, struct request *request);
