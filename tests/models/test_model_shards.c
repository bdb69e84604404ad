// Split models and stated alignments. A synthetic model is written again here, without the library's writer.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/gguf.h"
#include "model/model.h"
#include "models/support/runs.h"
#include "models/support/scratch.h"

enum { SHARDS = 3, TOKENS = 9, NAME_BYTES = 64 };

struct shard {
    int number, count;     // as its metadata states them, from 1; a count of 0 is a plain file
    int64_t first, end;    // its tensors
    int stated, alignment; // general.alignment, or 0 for none; and what it is padded to
};

static void put(FILE *out, int64_t value, size_t bytes) {
    assert_int_equal(fwrite(&value, 1, bytes, out), bytes);
}

static void put_bytes(FILE *out, const void *data, int64_t bytes) {
    assert_int_equal(fwrite(data, 1, (size_t)bytes, out), bytes);
}

static void put_name(FILE *out, const char *name, size_t length) {
    put(out, (int64_t)length, 8);
    put_bytes(out, name, (int64_t)length);
}

static void put_integer(FILE *out, const char *key, enum gguf_kind kind, int64_t value) {
    put_name(out, key, strlen(key));
    put(out, kind, 4);
    put(out, value, (size_t)gguf_kind_bytes(kind));
}

static void pad(FILE *out, int alignment) {
    for (long at = ftell(out); at % alignment; at++)
        put(out, 0xff, 1);
}

static void put_header(FILE *out, const tamis_gguf *model, struct shard shard) {
    int64_t count;
    const struct gguf_entry *entries = gguf_entries(model, &count);
    count = shard.number == 1 ? count : 0;
    put_bytes(out, "GGUF\3\0\0", 8);
    put(out, shard.end - shard.first, 8);
    put(out, count + (shard.count ? 3 : 0) + (shard.stated != 0), 8);
    for (const struct gguf_entry *entry = entries; entry < entries + count; entry++) {
        put_name(out, entry->key.data, entry->key.length);
        put(out, entry->kind, 4);
        put_bytes(out, entry->value, entry->value_bytes);
    }
    if (shard.stated)
        put_integer(out, "general.alignment", GGUF_UINT32, shard.stated);
    if (shard.count) {
        put_integer(out, "split.no", GGUF_UINT16, shard.number - 1);
        put_integer(out, "split.count", GGUF_UINT16, shard.count);
        put_integer(out, "split.tensors.count", GGUF_INT32, tamis_gguf_tensor_count(model));
    }
}

// A gap before each tensor leaves many of them no better aligned than they must be.
static const char *write_shard(const char *name, const tamis_gguf *model, struct shard shard) {
    FILE *out = fdopen(scratch_create(name), "wb");
    put_header(out, model, shard);
    const struct gguf_tensor *tensors = gguf_tensors(model);
    for (int64_t i = shard.first, offset = 0; i < shard.end; i++) {
        put_name(out, tensors[i].name, strlen(tensors[i].name));
        put(out, tensors[i].dimension_count, 4);
        put_bytes(out, tensors[i].dimensions, tensors[i].dimension_count * (int64_t)sizeof(int64_t));
        put(out, tensors[i].type, 4);
        put(out, offset + shard.alignment, 8);
        offset += shard.alignment + round_up(tensors[i].bytes, shard.alignment);
    }
    pad(out, shard.alignment);
    for (int64_t i = shard.first; i < shard.end; i++) {
        put(out, 0xff, 1);
        pad(out, shard.alignment);
        put_bytes(out, tensors[i].data, tensors[i].bytes);
        pad(out, shard.alignment);
    }
    assert_int_equal(fclose(out), 0);
    return scratch_path(name);
}

// Valid until the next call.
static const char *shard_name(int number) {
    static char name[NAME_BYTES];
    (void)snprintf(name, sizeof name, "m-%05d-of-%05d.gguf", number, SHARDS);
    return name;
}

// The first has only metadata, and the others part within a layer.
static struct shard usual_shard(const tamis_gguf *model, int number) {
    const int64_t bounds[SHARDS + 1] = {0, 0, 8, tamis_gguf_tensor_count(model)};
    return (struct shard){number, SHARDS, bounds[number - 1], bounds[number], 0, 32};
}

static const char *write_shards(const tamis_gguf *model) {
    for (int number = 1; number <= SHARDS; number++)
        write_shard(shard_name(number), model, usual_shard(model, number));
    return scratch_path(shard_name(1));
}

// Of a batch and then a token, which take different kernels. The caller frees them.
static float *logits_of(tamis_context *context, const char *path, bool streamed, size_t *bytes) {
    struct run run = {context, .info = TAMIS_MODEL_INFO};
    tamis_model_options options = TAMIS_MODEL_OPTIONS;
    options.flags = streamed ? TAMIS_MODEL_SET_RESIDENT_LAYERS : 0;
    assert_ok(context, tamis_model_load(context, path, &options, &run.model));
    if (streamed && !context_on_gpu(context)) // which the CPU never chooses
        run.model->resident_layers = 0;
    assert_ok(context, tamis_model_describe(context, run.model, &run.info));
    assert_int_equal(run.info.resident_layers, streamed ? 0 : run.info.layers);
    run = run_in_batches(&run, TOKENS, TOKENS);
    int32_t *tokens = random_tokens(&run, TOKENS, 1);
    run_append(&run, tokens, TOKENS - 1);
    run_append(&run, tokens + TOKENS - 1, 1);
    float *logits = run_logits(&run);
    *bytes = (size_t)run.info.vocabulary_size * sizeof *logits;
    free(tokens);
    run_close(&run);
    return logits;
}

struct original {
    tamis_context *context;
    tamis_gguf *file;
    float *logits;
    size_t bytes;
};

static struct original original_open(tamis_context *context, const char *name) {
    struct original original = {.context = context};
    const struct model_file file = synthetic_file(name, 2);
    assert_ok(context, tamis_gguf_open(context, file.path, &original.file));
    original.logits = logits_of(context, file.path, false, &original.bytes);
    close(file.descriptor);
    return original;
}

static void original_close(struct original *original) {
    tamis_gguf_close(original->file);
    free(original->logits);
}

static void assert_same_model(struct original *original, const char *path) {
    for (int streamed = 0; streamed < 2; streamed++) {
        float *logits = logits_of(original->context, path, streamed, &original->bytes);
        assert_memory_equal(logits, original->logits, original->bytes);
        free(logits);
    }
}

static void any_alignment_gives_the_same_logits(void **state) {
    const char *const names[] = {"tiny-glm:q4_k_m", "tiny:f32", "tiny:iq4_xs"};
    const int alignments[] = {8, 16, 24, 64, 4096};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        struct original original = original_open(*state, names[i]);
        const int64_t count = tamis_gguf_tensor_count(original.file);
        for (size_t j = 0; j < (i ? 1 : COUNT_OF(alignments)); j++) {
            const struct shard whole = {1, 0, 0, count, alignments[j], alignments[j]};
            assert_same_model(&original, write_shard("m.gguf", original.file, whole));
        }
        original_close(&original);
    }
}

static void any_shard_opens_the_model_also_through_links(void **state) {
    struct original original = original_open(*state, "tiny:q3_k_m");
    write_shards(original.file);
    for (int number = 1; number <= SHARDS; number++) {
        const char blob[] = {(char)('a' + number), 0};
        const char *path = scratch_path(shard_name(number));
        assert_same_model(&original, path);
        assert_int_equal(rename(path, scratch_path(blob)), 0);
        assert_int_equal(symlink(blob, path), 0);
    }
    assert_same_model(&original, scratch_path(shard_name(1)));
    original_close(&original);
}

static void later_shards_may_follow_the_firsts_alignment_or_not(void **state) {
    struct original original = original_open(*state, "tiny:q2_k");
    for (int alignment = 8; alignment <= 512; alignment *= 8) {
        for (int number = 1; number <= SHARDS; number++) {
            struct shard shard = usual_shard(original.file, number);
            shard.stated = number == 1 ? alignment : 0;
            shard.alignment = number == SHARDS ? 32 : alignment;
            write_shard(shard_name(number), original.file, shard);
        }
        assert_same_model(&original, scratch_path(shard_name(2)));
    }
    original_close(&original);
}

static void converting_joins_the_shards(void **state) {
    struct original original = original_open(*state, "tiny:f32");
    const char *joined = scratch_path("joined.gguf");
    assert_ok(*state, tamis_convert(*state, write_shards(original.file), joined, "F32", NULL));
    assert_same_model(&original, joined);
    original_close(&original);
}

static void assert_refused(tamis_context *context, const char *name, tamis_status status,
                           const char *message) {
    tamis_gguf *file = (tamis_gguf *)context;
    assert_int_equal(tamis_gguf_open(context, scratch_path(name), &file), status);
    assert_null(file);
    assert_contains(tamis_context_error(context), message);
}

static void a_wrong_shard_is_named(void **state) {
    struct original original = original_open(*state, "tiny:q4_0");
    const struct {
        struct shard second;
        const char *message;
    } cases[] = {
        {{3, 3, 0, 8, 0, 32}, "m-00002-of-00003.gguf: it is named as shard 2 of 3, but holds shard 3 of 3"},
        {{2, 4, 0, 8, 0, 32}, "but holds shard 2 of 4"},
        {{1, 0, 0, 8, 0, 32}, "but holds shard 1 of 1"},
        {{4, 3, 0, 8, 0, 32}, "split.no"},
        {{2, 3, 0, 9, 0, 32}, "is in two shards"},
        {{2, 3, 0, 7, 0, 32}, "the shards hold 20 tensors, not the 21 stated"},
    };
    write_shards(original.file);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_shard(shard_name(2), original.file, cases[i].second);
        assert_refused(*state, shard_name(1), TAMIS_BAD_FILE, cases[i].message);
    }
    write_shard("renamed.gguf", original.file, usual_shard(original.file, 1));
    assert_refused(*state, "renamed.gguf", TAMIS_BAD_FILE, "ends in -00001-of-00003.gguf");
    write_shard("many.gguf", original.file, (struct shard){1, 1025, 0, 0, 0, 32});
    assert_refused(*state, "many.gguf", TAMIS_UNSUPPORTED, "limit of 1024");

    write_shards(original.file);
    assert_int_equal(truncate(scratch_path(shard_name(3)), 100000), 0);
    assert_refused(*state, shard_name(1), TAMIS_BAD_FILE, "m-00003-of-00003.gguf: the file is truncated");
    assert_int_equal(unlink(scratch_path(shard_name(3))), 0);
    assert_refused(*state, shard_name(1), TAMIS_IO_ERROR, "m-00003-of-00003.gguf: shard 3 of 3 is missing");
    assert_int_equal(unlink(scratch_path(shard_name(1))), 0);
    assert_refused(*state, shard_name(2), TAMIS_IO_ERROR, "m-00001-of-00003.gguf: shard 1 of 3 is missing");
    original_close(&original);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        scratch_test(any_alignment_gives_the_same_logits),
        scratch_test(any_shard_opens_the_model_also_through_links),
        scratch_test(later_shards_may_follow_the_firsts_alignment_or_not),
        scratch_test(converting_joins_the_shards),
        scratch_test(a_wrong_shard_is_named),
    };
    return RUN_ON_BACKENDS(argc, argv, tests);
}
