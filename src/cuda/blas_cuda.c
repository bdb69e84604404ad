#include "cuda/blas.h"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <library_types.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/sizes.h"
#include "cuda/device.h"

// From cuBLAS's documented interface, so that building needs none of its headers.
enum {
    BLAS_SUCCESS = 0,
    BLAS_AS_IS = 0,
    BLAS_TRANSPOSED = 1,
    BLAS_COMPUTE_F32 = 68,
    BLAS_NO_REDUCED_PRECISION_REDUCTION = 16,
    BLAS_ANY_ALGORITHM = -1
};

struct blas_library {
    void *handle;
    int (*create)(void **handle);
    int (*destroy)(void *handle);
    int (*get_version)(void *handle, int *version);
    const char *(*status_text)(int status);
    int (*set_math_mode)(void *handle, int mode);
    int (*set_stream)(void *handle, void *stream);
    int (*set_workspace)(void *handle, void *workspace, size_t bytes);
    int (*multiply)(void *handle, int a_operation, int b_operation, int m, int n, int k, const void *alpha,
                    const void *a, cudaDataType a_type, int a_stride, const void *b, cudaDataType b_type,
                    int b_stride, const void *beta, void *c, cudaDataType c_type, int c_stride, int compute,
                    int algorithm);
};

// It is never unloaded: it has registered kernels with the driver, and others in the process may use it.
static tamis_status find_functions(struct error *error, struct blas_library *library) {
    char name[32];
    (void)snprintf(name, sizeof name, "libcublas.so.%d", CUDART_VERSION / 1000);
    void *file = dlopen(name, RTLD_NOW);
    if (!file)
        return FAIL(error, TAMIS_UNSUPPORTED, "%s; install cuBLAS, or add its folder to LD_LIBRARY_PATH",
                    dlerror());
    const struct {
        const char *name;
        void *pointer;
    } functions[] = {{"cublasCreate_v2", (void *)&library->create},
                     {"cublasDestroy_v2", (void *)&library->destroy},
                     {"cublasGetVersion_v2", (void *)&library->get_version},
                     {"cublasGetStatusString", (void *)&library->status_text},
                     {"cublasSetMathMode", (void *)&library->set_math_mode},
                     {"cublasSetStream_v2", (void *)&library->set_stream},
                     {"cublasSetWorkspace_v2", (void *)&library->set_workspace},
                     {"cublasGemmEx", (void *)&library->multiply}};
    for (size_t i = 0; i < COUNT_OF(functions); i++)
        if (!(*(void **)functions[i].pointer = dlsym(file, functions[i].name)))
            return FAIL(error, TAMIS_UNSUPPORTED, "%s lacks %s; reinstall cuBLAS", name, functions[i].name);
    return TAMIS_OK;
}

static tamis_status start(struct blas *blas) {
    struct blas_library *library = blas->library = calloc(1, sizeof *library);
    if (!library)
        return FAIL_NO_MEMORY(&blas->description);
    TRY(find_functions(&blas->description, library));
    const int status = library->create(&library->handle);
    if (status != BLAS_SUCCESS)
        return FAIL(&blas->description, TAMIS_DEVICE_ERROR, "cuBLAS did not start: %s",
                    library->status_text(status));
    // By default, the parts of a split product with 16-bit outputs are added in 16 bits.
    (void)library->set_math_mode(library->handle, BLAS_NO_REDUCED_PRECISION_REDUCTION);
    int version = 0;
    (void)library->get_version(library->handle, &version);
    error_set(&blas->description, "cuBLAS %d.%d.%d", version / 10000, version / 100 % 100, version % 100);
    return TAMIS_OK;
}

void blas_open(tamis_context *context) {
    if (context->blas.state == BLAS_UNTRIED)
        context->blas.state = start(&context->blas) == TAMIS_OK ? BLAS_OPEN : BLAS_ABSENT;
}

void blas_close(tamis_context *context) {
    void *previous;
    if (context->blas.state == BLAS_OPEN && gpu_enter(context, &previous) == TAMIS_OK) {
        gpu_lock_captures(); // closing cuBLAS waits for the whole device
        (void)context->blas.library->destroy(context->blas.library->handle);
        gpu_unlock_captures();
        gpu_leave(context, previous);
    }
    free(context->blas.library);
}

// cuBLAS is column-major, so it sees each of our arrays transposed. Setting the stream forgets the workspace.
tamis_status blas_multiply(tamis_context *context, void *stream, const struct blas_product *product) {
    const struct blas_library *library = context->blas.library;
    const cudaDataType type = product->type == TAMIS_F32   ? CUDA_R_32F
                              : product->type == TAMIS_F16 ? CUDA_R_16F
                                                           : CUDA_R_16BF;
    const float one = 1, zero = 0;
    int status = library->set_stream(library->handle, stream);
    if (status == BLAS_SUCCESS)
        status = library->set_workspace(library->handle, product->workspace, product->workspace_bytes);
    if (status == BLAS_SUCCESS)
        status = library->multiply(library->handle, BLAS_TRANSPOSED, BLAS_AS_IS, (int)product->rows,
                                   (int)product->tokens, (int)product->columns, &one, product->weights, type,
                                   (int)product->weights_stride, product->input, type,
                                   (int)product->input_stride, &zero, product->products,
                                   product->products_type == TAMIS_F32 ? CUDA_R_32F : type,
                                   (int)product->products_stride, BLAS_COMPUTE_F32, BLAS_ANY_ALGORITHM);
    if (status != BLAS_SUCCESS)
        return FAIL(&context->error, TAMIS_DEVICE_ERROR, "cuBLAS failed to multiply: %s",
                    library->status_text(status));
    return TAMIS_OK;
}
