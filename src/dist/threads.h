// The transport between ranks that are threads of one process.
#pragma once

#include "base/context.h"
#include "tamis/transport.h"

struct threads;

// NULL if memory ran out.
struct threads *threads_create(int ranks);
void threads_destroy(struct threads *threads);

// Seats a rank. Its table has no destroy, and lives as long as `threads`.
const tamis_transport *threads_attach(struct threads *threads, int rank, tamis_context *context);

// These two are for when no rank is in a collective. The first gives the rank that broke the transport, or
// -1.
int threads_culprit(const struct threads *threads);
void threads_mend(struct threads *threads);
