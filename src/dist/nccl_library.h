// NCCL's functions, found at run time.
#pragma once

#include <stddef.h>

#include "base/error.h"

// From NCCL's documented interface, so that building needs none of its headers.
enum { NCCL_SUCCESS = 0, NCCL_IN_PROGRESS = 7, NCCL_SUM = 0, NCCL_U8 = 1, NCCL_U64 = 5 };

struct nccl_library {
    int (*count)(void *communicator, int *ranks);
    int (*user_rank)(void *communicator, int *rank);
    int (*device)(void *communicator, int *device);
    int (*get_async_error)(void *communicator, int *result);
    int (*abort)(void *communicator);
    const char *(*result_text)(int result);
    const char *(*last_error)(void *communicator);
    int (*group_start)(void);
    int (*group_end)(void);
    int (*all_reduce)(const void *send, void *receive, size_t count, int type, int operation,
                      void *communicator, void *stream);
    int (*send)(const void *data, size_t count, int type, int peer, void *communicator, void *stream);
    int (*receive)(void *data, size_t count, int type, int peer, void *communicator, void *stream);
};

tamis_status nccl_library_find(struct error *error, struct nccl_library *library);
