#include "base/versioned.h"
#include "cuda/device.h"
#include "dist/nccl_gpu.h"
#include "dist/ranks.h"

tamis_status tamis_transport_nccl(tamis_context *context, void *communicator, tamis_transport *transport) {
    TRY(context_check(context));
    struct error *error = &context->error;
    if (!transport || transport->struct_size < LEAST_TRANSPORT_BYTES)
        return FAIL(error, TAMIS_INVALID_ARGUMENT,
                    "the transport is NULL or too short; start from TAMIS_TRANSPORT");
    tamis_transport ours = TAMIS_TRANSPORT;
    TRY(versioned_write(error, "transport", transport, &ours, sizeof ours));
    if (!communicator)
        return FAIL(error, TAMIS_INVALID_ARGUMENT, "the NCCL communicator is NULL");
    if (!ON_GPU(context))
        return FAIL(error, TAMIS_UNSUPPORTED, "NCCL needs a context on a GPU, %s",
                    TAMIS_CUDA
                        ? "but this one is on the CPU; make one with TAMIS_BACKEND_CUDA, or use MPI"
                        : "but tamis was built without CUDA; install the CUDA toolkit and build again");
    void *previous;
    TRY(gpu_enter(context, &previous));
    const tamis_status status = nccl_open(context, communicator, &ours);
    gpu_leave(context, previous);
    TRY(status);
    return versioned_write(error, "transport", transport, &ours, sizeof ours);
}
