// A plain forward pass in f64, which shares nothing with the runner but the GGUF reader and the dequantizers.
#pragma once

#include <stdint.h>

// The logits that follow each of the tokens, as [count][vocabulary size], in memory that the caller frees.
float *reference_logits(const char *path, const int32_t *tokens, int64_t count);

// KL(softmax(expected) || softmax(actual)), in nats. NaN if a logit is.
double reference_divergence(const float *expected, const float *actual, int64_t vocabulary_size);
