// The NCCL transport, for a context on a GPU, whose device is current. It stands behind ON_GPU.
#pragma once

#include "base/context.h"
#include "tamis/transport.h"

tamis_status nccl_open(tamis_context *context, void *communicator, tamis_transport *transport);
