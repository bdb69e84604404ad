// Why a request gets no answer, and how each protocol says so.
#pragma once

#include "server/output.h"

enum {
    HTTP_OK = 200,
    HTTP_NO_CONTENT = 204,
    HTTP_REDIRECT = 307,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_BAD_METHOD = 405,
    HTTP_TOO_LARGE = 413,
    HTTP_TOO_MANY = 429,
    HTTP_SERVER_ERROR = 500,
    HTTP_UNAVAILABLE = 503
};

// It starts zeroed, and keeps the first cause that it is given.
struct refusal {
    int status;        // 0 while there is none
    const char *field; // of the request, or NULL; a constant
    const char *code;  // OpenAI's, or NULL
    char message[1024];
};

// These return false. A message with a status below 500 may quote the request, so it is never logged.
PRINTF_LIKE(3) bool refuse(struct refusal *refusal, int status, const char *format, ...);
PRINTF_LIKE(3) bool refuse_field(struct refusal *refusal, const char *field, const char *format, ...);
bool refuse_for_memory(struct refusal *refusal);

// True for TAMIS_OK. Otherwise it refuses with the context's error.
bool accepted(struct refusal *refusal, const tamis_context *context, tamis_status status);

// As `accepted`, for a failure that comes with its own text.
bool refuse_status(struct refusal *refusal, tamis_status status, const char *message);

const char *public_message(const struct refusal *refusal);
void put_openai_error(struct output *output, const struct refusal *refusal);
void put_anthropic_error(struct output *output, const struct refusal *refusal);
