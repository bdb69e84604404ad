// Host copies of the pages that a GPU's requests had to give up. A GPU could compute an answer's positions
// again only one a pass, so a long answer would stand still for as long as it took to write.
#pragma once

#include "engine/engine.h"

// The most pages that the engine may copy at once; 0 where that would gain nothing.
int64_t swap_capacity(const tamis_engine *engine);

// Copies the request's last page, which it is about to release, if that holds part of its answer, and with it
// the window's annex or the state that ends there. A page that cannot be copied is computed again instead.
void swap_out(tamis_engine *engine, struct request *request);

// Whether there is a copy of the page in which the request's next row lies.
bool swap_has_next(const struct request *request);

// Restores that page, which the request must hold, with its annex if there is a window.
tamis_status swap_in(tamis_engine *engine, struct request *request);

void swap_discard(tamis_engine *engine, struct request *request);
