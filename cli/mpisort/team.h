// Each rank's device, and the transport between them: GPUs and NCCL if all can have them, else CPUs and MPI.
#pragma once

#include <tamis/tamis.h>

#include "communicator.h"

struct team {
    tamis_context *context;
    tamis_transport transport;
    struct communicator communicator;
    bool on_gpu;
};

// All ranks call these together, and get the same result. Rank 0 says what was chosen. Unless `numbered`, a
// rank's GPU goes by its place on its host. The caller closes the team, even after a failure.
bool team_open(tamis_context_options options, bool numbered, struct team *team);
void team_close(struct team *team);
