// Which requests run, which pages they hold, and which of their rows go into a pass.
#pragma once

#include "engine/engine.h"

// Describes the next pass, which may have no rows, in the engine's arrays, and lists its head rows in
// `queued`. The requests count its rows as evaluated, so it must be run. Only the executor can make it fail.
tamis_status schedule(tamis_engine *engine, struct pass *pass, struct queued_pass *queued);

// Once the pass is queued, later ones may share the pages of its prompts, and windows move on.
tamis_status schedule_publish(tamis_engine *engine, const struct pass *pass);

// Sends a running request's biases to its slot.
tamis_status schedule_send_biases(tamis_engine *engine, const struct request *request);

// Frees a running request's slot and pages. What it computed stays cached.
void schedule_release(tamis_engine *engine, struct request *request);
