// An NCCL communicator over the job's ranks. NCCL and the driver are opened at run time.
#pragma once

#include <stdbool.h>

struct communicator {
    void *handle; // an ncclComm_t, or NULL
    int (*destroy)(void *handle);
};

// All ranks call these together, and get the same result. It leaves the device current on this thread.
bool communicator_open(int device, struct communicator *communicator);
void communicator_close(struct communicator *communicator);
