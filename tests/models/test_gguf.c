// The GGUF reader, on files that are assembled here byte by byte.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "format/types.h"
#include "io/gguf.h"
#include "models/support/scratch.h"
#include "support/harness.h"

struct bytes {
    uint8_t data[4096];
    size_t size;
};

static void put(struct bytes *file, uint64_t value, int width) {
    for (int i = 0; i < width; i++)
        file->data[file->size++] = (uint8_t)(value >> 8 * i);
}

static void put_string(struct bytes *file, const char *text) {
    put(file, strlen(text), 8);
    for (; *text; text++)
        put(file, (uint8_t)*text, 1);
}

static void put_key(struct bytes *file, const char *key, uint32_t kind) {
    put_string(file, key);
    put(file, kind, 4);
}

static void put_array(struct bytes *file, uint32_t kind, uint64_t count) {
    put(file, kind, 4);
    put(file, count, 8);
}

static void put_matrix(struct bytes *file, const char *name, uint64_t columns, uint64_t rows, uint32_t type,
                       uint64_t offset) {
    put_string(file, name);
    put(file, 2, 4);
    put(file, columns, 8);
    put(file, rows, 8);
    put(file, type, 4);
    put(file, offset, 8);
}

// Pads the header, and appends data whose bytes count up from 0.
static void put_data(struct bytes *file, size_t alignment, size_t bytes) {
    while (file->size % alignment)
        put(file, 0, 1);
    for (size_t i = 0; i < bytes; i++)
        put(file, i, 1);
}

static struct bytes header(uint32_t version, uint64_t tensors, uint64_t keys) {
    struct bytes file = {"GGUF", 4};
    put(&file, version, 4);
    put(&file, tensors, 8);
    put(&file, keys, 8);
    return file;
}

static struct bytes sample(uint32_t version) {
    struct bytes file = header(version, 3, 13);
    put_key(&file, "u8", 0), put(&file, 200, 1);
    put_key(&file, "i16", 3), put(&file, (uint64_t)-300, 2);
    put_key(&file, "u64", 10), put(&file, UINT64_MAX, 8);
    put_key(&file, "f32", 6), put(&file, 0x3fc00000, 4);
    put_key(&file, "f64", 12), put(&file, 0xc004000000000000, 8);
    put_key(&file, "nan", 6), put(&file, 0x7fc00000, 4);
    put_key(&file, "bool", 7), put(&file, 1, 1);
    put_key(&file, "two", 7), put(&file, 2, 1);
    put_key(&file, "nested", 9), put_array(&file, 9, 2);
    put_array(&file, 8, 1), put_string(&file, "inner");
    put_array(&file, 2, 2), put(&file, 0, 4);
    put_key(&file, "text", 8), put_string(&file, "llama");
    put_key(&file, "strings", 9), put_array(&file, 8, 3);
    put_string(&file, "a"), put_string(&file, ""), put_string(&file, "bc");
    put_key(&file, "floats", 9), put_array(&file, 6, 2), put(&file, 0x3f800000, 4), put(&file, 0xc0000000, 4);
    put_key(&file, "int32s", 9), put_array(&file, 5, 2), put(&file, 7, 4), put(&file, (uint64_t)-1, 4);
    put_matrix(&file, "second", 16, 3, 4, 32); // Q4_2
    put_matrix(&file, "first", 2, 3, 0, 0);
    put_string(&file, "cube"), put(&file, 3, 4), put(&file, 32, 8), put(&file, 2, 8), put(&file, 3, 8);
    put(&file, 8, 4), put(&file, 64, 8);
    put_data(&file, 32, 64 + 6 * 34);
    return file;
}

static tamis_gguf *open_bytes(const struct bytes *bytes) {
    struct error error;
    tamis_gguf *file;
    if (gguf_open(&error, scratch_write("file.gguf", bytes->data, bytes->size), &file) != TAMIS_OK)
        fail_msg("%s", error.text);
    return file;
}

static void assert_path_refused(const char *path, tamis_status status, const char *message) {
    struct error error;
    tamis_gguf *file;
    assert_int_equal(gguf_open(&error, path, &file), status);
    assert_null(file);
    assert_contains(error.text, path);
    assert_contains(error.text, message);
}

static void assert_refused(const struct bytes *bytes, tamis_status status, const char *message) {
    assert_path_refused(scratch_write("file.gguf", bytes->data, bytes->size), status, message);
}

static void scalars_are_read_in_both_versions(void **state) {
    (void)state;
    for (uint32_t version = 2; version <= 3; version++) {
        const struct bytes bytes = sample(version);
        tamis_gguf *file = open_bytes(&bytes);
        struct error error;
        int64_t integer;
        double real;
        bool flag;
        struct gguf_string text;
        assert_int_equal(gguf_get_integer(&error, file, "u8", GGUF_REQUIRED, 200, 200, &integer), TAMIS_OK);
        assert_int_equal(gguf_get_integer(&error, file, "i16", GGUF_REQUIRED, -999, 0, &integer), TAMIS_OK);
        assert_int_equal(gguf_get_integer(&error, file, "none", GGUF_OPTIONAL, 0, 1, &integer), TAMIS_OK);
        assert_int_equal(integer, -300);
        assert_true(gguf_get_real(&error, file, "f32", GGUF_REQUIRED, &real) == TAMIS_OK && real == 1.5);
        assert_true(gguf_get_real(&error, file, "f64", GGUF_REQUIRED, &real) == TAMIS_OK && real == -2.5);
        assert_true(gguf_get_real(&error, file, "i16", GGUF_REQUIRED, &real) == TAMIS_OK && real == -300);
        assert_true(gguf_get_bool(&error, file, "bool", GGUF_REQUIRED, &flag) == TAMIS_OK && flag);
        assert_int_equal(gguf_get_string(&error, file, "text", GGUF_REQUIRED, &text), TAMIS_OK);
        assert_true(gguf_string_equals(text, "llama") && !gguf_string_equals(text, "llam"));
        assert_true(gguf_has_key(file, "nested") && !gguf_has_key(file, "nest"));
        tamis_gguf_close(file);
    }
}

static void arrays_are_read(void **state) {
    (void)state;
    const struct bytes bytes = sample(3);
    tamis_gguf *file = open_bytes(&bytes);
    struct error error;
    struct gguf_string *strings;
    float *floats;
    int32_t *integers;
    int64_t count;
    assert_int_equal(gguf_get_strings(&error, file, "strings", GGUF_REQUIRED, &strings, &count), TAMIS_OK);
    assert_true(count == 3 && strings[1].length == 0 && gguf_string_equals(strings[2], "bc"));
    assert_int_equal(gguf_get_floats(&error, file, "floats", GGUF_REQUIRED, &floats, &count), TAMIS_OK);
    assert_true(count == 2 && floats[0] == 1 && floats[1] == -2);
    assert_int_equal(gguf_get_int32s(&error, file, "int32s", GGUF_REQUIRED, &integers, &count), TAMIS_OK);
    assert_true(count == 2 && integers[0] == 7 && integers[1] == -1);
    free(strings);
    free(floats);
    free(integers);
    tamis_gguf_close(file);
}

#define assert_bad_key(getter, key, message, ...)                                                            \
    do {                                                                                                     \
        assert_int_equal(getter(&error, file, key, GGUF_REQUIRED, __VA_ARGS__), TAMIS_BAD_FILE);             \
        assert_contains(error.text, key " is " message);                                                     \
    } while (0)

static void a_bad_value_is_named_by_its_key(void **state) {
    (void)state;
    const struct bytes bytes = sample(3);
    tamis_gguf *file = open_bytes(&bytes);
    struct error error;
    int64_t integer;
    assert_bad_key(gguf_get_integer, "none", "missing", 0, 1, &integer);
    assert_bad_key(gguf_get_integer, "u8", "200, outside 0 to 199", 0, 199, &integer);
    assert_bad_key(gguf_get_integer, "u64", "not an integer", INT64_MIN, INT64_MAX, &integer);
    assert_bad_key(gguf_get_integer, "f32", "not an integer", 0, 9, &integer);
    assert_bad_key(gguf_get_real, "nan", "not a finite number", &(double){0});
    assert_bad_key(gguf_get_bool, "u8", "not true or false", &(bool){0});
    assert_bad_key(gguf_get_bool, "two", "not true or false", &(bool){0});
    assert_bad_key(gguf_get_string, "strings", "not a string", &(struct gguf_string){0});
    assert_bad_key(gguf_get_strings, "nested", "not an array of strings", &(struct gguf_string *){0},
                   &integer);
    assert_bad_key(gguf_get_floats, "f32", "not an array", &(float *){0}, &integer);
    assert_bad_key(gguf_get_int32s, "floats", "not an array", &(int32_t *){0}, &integer);
    tamis_gguf_close(file);
}

static void tensors_come_through_the_public_calls(void **state) {
    (void)state;
    tamis_context *context = cpu_context();
    const struct bytes bytes = sample(3);
    tamis_gguf *file;
    assert_ok(context, tamis_gguf_open(context, scratch_write("file.gguf", bytes.data, bytes.size), &file));
    assert_int_equal(tamis_gguf_tensor_count(file), 3);
    assert_string_equal(tamis_gguf_tensor_name(file, 0), "second");
    assert_null(tamis_gguf_tensor_name(file, 3));
    assert_null(tamis_gguf_tensor_name(file, -1));
    int64_t dimensions[TAMIS_GGUF_MAX_DIMENSIONS];
    assert_int_equal(tamis_gguf_tensor_dimensions(file, 3, dimensions), -1);
    assert_int_equal(tamis_gguf_tensor_dimensions(file, 0, NULL), -1);
    assert_int_equal(tamis_gguf_metadata_count(NULL), 0);
    tamis_gguf_entry entry = TAMIS_GGUF_ENTRY;
    assert_int_equal(tamis_gguf_metadata(context, file, tamis_gguf_metadata_count(file), &entry),
                     TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_gguf_metadata(context, NULL, 0, &entry), TAMIS_INVALID_ARGUMENT);

    tamis_array tensor = {.struct_size = sizeof tensor};
    assert_ok(context, tamis_gguf_tensor(context, file, "cube", &tensor));
    assert_true(tensor.type == TAMIS_Q8_0 && tensor.columns == 32 && tensor.rows == 6);
    assert_int_equal(*(const uint8_t *)tensor.data, 64);
    assert_int_equal(gguf_find_tensor(file, "second")->bytes, 30);
    assert_int_equal(tamis_gguf_tensor(context, file, "third", &tensor), TAMIS_INVALID_ARGUMENT);
    assert_contains(tamis_context_error(context), "no tensor third");
    assert_int_equal(tamis_gguf_tensor(context, file, "cube", NULL), TAMIS_INVALID_ARGUMENT);
    assert_int_equal(tamis_gguf_tensor(context, NULL, "cube", &tensor), TAMIS_INVALID_ARGUMENT);
    tamis_gguf_close(file);
    assert_int_equal(tamis_gguf_open(context, NULL, &file), TAMIS_INVALID_ARGUMENT);
    tamis_context_destroy(context);
}

static struct bytes aligned_file(uint32_t alignment, size_t padding) {
    struct bytes file = header(3, 1, 1);
    put_key(&file, "general.alignment", 4), put(&file, alignment, 4);
    put_matrix(&file, "only", 1, 1, 0, alignment);
    put_data(&file, padding, padding + 4);
    return file;
}

static void the_stated_alignment_is_used(void **state) {
    (void)state;
    const uint32_t alignments[] = {8, 24, 192};
    for (size_t i = 0; i < COUNT_OF(alignments); i++) {
        const struct bytes bytes = aligned_file(alignments[i], alignments[i]);
        tamis_gguf *file = open_bytes(&bytes);
        assert_int_equal(*gguf_find_tensor(file, "only")->data, alignments[i]);
        tamis_gguf_close(file);
    }
    struct bytes bytes = aligned_file(0, 32);
    assert_refused(&bytes, TAMIS_BAD_FILE, "general.alignment is 0");
    bytes = aligned_file(12, 32);
    assert_refused(&bytes, TAMIS_BAD_FILE, "general.alignment is 12");
}

static void an_unsupported_type_fails_only_when_it_is_used(void **state) {
    (void)state;
    struct bytes bytes = header(3, 3, 0);
    put_matrix(&bytes, "a", 256, 1, 41, 0);
    put_matrix(&bytes, "b", 256, 1, 42, 128);
    put_matrix(&bytes, "c", 256, 1, 999, 0);
    put_data(&bytes, 32, 128 + 72);
    tamis_gguf *file = open_bytes(&bytes);
    const char *messages[] = {"a has the unsupported type Q1_0", "Q2_0", "unknown type 999"};
    for (size_t i = 0; i < COUNT_OF(messages); i++) {
        struct error error;
        assert_null(gguf_tensors(file)[i].data);
        assert_int_equal(gguf_check_type(&error, &gguf_tensors(file)[i]), TAMIS_UNSUPPORTED);
        assert_contains(error.text, messages[i]);
        assert_contains(error.text, "Q4_K");
        assert_contains(error.text, weight_types[weight_type_count - 1].name);
    }
    tamis_gguf_close(file);
    bytes.size--;
    assert_refused(&bytes, TAMIS_BAD_FILE, "truncated");
}

static void what_is_no_gguf_is_named(void **state) {
    (void)state;
    assert_path_refused(scratch_path("absent.gguf"), TAMIS_IO_ERROR, "no such file");
    assert_path_refused(scratch_folder(), TAMIS_BAD_FILE, "a directory");
    assert_int_equal(mkfifo(scratch_path("fifo"), 0600), 0);
    assert_path_refused(scratch_path("fifo"), TAMIS_BAD_FILE, "a pipe");
    const struct {
        struct bytes bytes;
        tamis_status status;
        const char *message;
    } cases[] = {
        {{"", 0}, TAMIS_BAD_FILE, "empty"},
        {{"version https://git-lfs.github.com/spec/v1\noid", 46}, TAMIS_BAD_FILE, "git lfs pull"},
        {{"<!DOCTYPE html>", 15}, TAMIS_BAD_FILE, "HTML page"},
        {{"\r\n <HTML lang=en>", 17}, TAMIS_BAD_FILE, "HTML page"},
        {{"\x10\0\0\0\0\0\0\0{\"a\":", 13}, TAMIS_BAD_FILE, "safetensors"},
        {{"tjgg\3\0\0\0", 8}, TAMIS_UNSUPPORTED, "old GGML"},
        {{"PK\3\4", 4}, TAMIS_BAD_FILE, "zip"},
        {{"Entry not found", 15}, TAMIS_BAD_FILE, "not a GGUF"},
        {{"x", 1}, TAMIS_BAD_FILE, "not a GGUF"},
        {{"GGUF\0\0\0\3", 24}, TAMIS_UNSUPPORTED, "big-endian"},
        {{"GGUF\1\0\0\0", 24}, TAMIS_UNSUPPORTED, "version 1,"},
        {{"GGUF\4\0\0\0", 24}, TAMIS_UNSUPPORTED, "version 4,"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(&cases[i].bytes, cases[i].status, cases[i].message);
}

static void every_truncation_is_reported(void **state) {
    (void)state;
    struct bytes bytes = sample(3);
    const size_t whole = bytes.size;
    char message[128];
    for (bytes.size = 1; bytes.size < whole; bytes.size++) {
        (void)snprintf(message, sizeof message, "truncated: it has %zu bytes", bytes.size);
        assert_refused(&bytes, TAMIS_BAD_FILE, message);
    }
    bytes.size = whole - 100;
    (void)snprintf(message, sizeof message, "needs at least %zu; download it again", whole);
    assert_refused(&bytes, TAMIS_BAD_FILE, message);
}

static void corrupt_metadata_is_refused(void **state) {
    (void)state;
    struct bytes bytes = header(3, GGUF_MAX_TENSORS + 1, 0);
    assert_refused(&bytes, TAMIS_BAD_FILE, "262145 tensors, past the limit");
    bytes = header(3, 0, UINT64_MAX);
    assert_refused(&bytes, TAMIS_BAD_FILE, "keys, past the limit");

    bytes = header(3, 0, 3);
    put_key(&bytes, "same", 0), put(&bytes, 1, 1);
    put_key(&bytes, "other", 0), put(&bytes, 1, 1);
    put_key(&bytes, "same", 0), put(&bytes, 2, 1);
    assert_refused(&bytes, TAMIS_BAD_FILE, "key same appears twice");

    bytes = header(3, 0, 1);
    put_key(&bytes, "key", 13), put(&bytes, 0, 8);
    assert_refused(&bytes, TAMIS_BAD_FILE, "unknown kind 13");

    bytes = header(3, 0, 1);
    put_key(&bytes, "key", 9), put_array(&bytes, 4, UINT64_C(1) << 62); // its size wraps round to 0
    assert_refused(&bytes, TAMIS_BAD_FILE, "elements, past the limit");
}

static void arrays_nest_up_to_the_limit(void **state) {
    (void)state;
    for (int depth = GGUF_MAX_ARRAY_DEPTH; depth <= GGUF_MAX_ARRAY_DEPTH + 1; depth++) {
        struct bytes bytes = header(3, 0, 1);
        put_key(&bytes, "key", 9);
        for (int i = 1; i < depth; i++)
            put_array(&bytes, 9, 1);
        put_array(&bytes, 8, 1), put_string(&bytes, "leaf");
        if (depth == GGUF_MAX_ARRAY_DEPTH)
            tamis_gguf_close(open_bytes(&bytes));
        else
            assert_refused(&bytes, TAMIS_BAD_FILE, "nest deeper");
    }
}

static void corrupt_tensors_are_refused(void **state) {
    (void)state;
    const struct {
        const char *name;
        uint64_t columns, rows, offset;
        const char *message;
    } cases[] = {
        {"good", 32, 1, 64, "tensor good appears twice"},
        {"bad", 32, 1, 48, "bad has the misaligned offset 48"},
        {"bad", 32, 1, (uint64_t)-32, "bad has the impossible offset"},
        {"bad", 32, 1, 96, "truncated"},
        {"bad", 33, 1, 64, "no whole number of Q8_0 blocks"},
        {"bad", UINT64_C(1) << 32, UINT64_C(1) << 32, 64, "impossibly large"},
        {"bad", 32, UINT64_MAX, 64, "impossibly large"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct bytes bytes = header(3, 2, 0);
        put_matrix(&bytes, "good", 32, 1, 8, 0);
        put_matrix(&bytes, cases[i].name, cases[i].columns, cases[i].rows, 8, cases[i].offset);
        put_data(&bytes, 32, 128);
        assert_refused(&bytes, TAMIS_BAD_FILE, cases[i].message);
    }
    struct bytes bytes = header(3, 1, 0);
    put_string(&bytes, "bad"), put(&bytes, 5, 4), put_data(&bytes, 1, 128);
    assert_refused(&bytes, TAMIS_BAD_FILE, "5 dimensions");
}

// The one page of a small file holds all of it, so a pointer's place in that page is its offset.
static void assert_within(const void *data, int64_t bytes, const struct bytes *file) {
    const size_t offset = (uintptr_t)data % sizeof file->data;
    assert_in_range(bytes, 0, file->size);
    assert_in_range(offset + (size_t)bytes, 0, file->size);
    assert_memory_equal(data, file->data + offset, (size_t)bytes);
}

static void corruption_never_leads_outside_the_file(void **state) {
    (void)state;
    uint64_t seed = 1;
    int opened = 0;
    enum { TRIALS = 3000 };
    for (int trial = 0; trial < TRIALS; trial++) {
        struct bytes bytes = sample(3);
        for (int i = 0; i <= trial % 3; i++) {
            const size_t at = random_bits(&seed) % bytes.size;
            bytes.data[at] = (uint8_t)(random_bits(&seed) % (trial % 2 ? 256 : 14));
        }
        struct error error;
        tamis_gguf *file;
        if (gguf_open(&error, scratch_write("file.gguf", bytes.data, bytes.size), &file) != TAMIS_OK)
            continue;
        opened++;
        int64_t count;
        const struct gguf_entry *entries = gguf_entries(file, &count);
        for (int64_t i = 0; i < count; i++)
            assert_within(entries[i].value, entries[i].value_bytes, &bytes);
        for (int64_t i = 0; i < tamis_gguf_tensor_count(file); i++)
            if (gguf_tensors(file)[i].data)
                assert_within(gguf_tensors(file)[i].data, gguf_tensors(file)[i].bytes, &bytes);
        tamis_gguf_close(file);
    }
    assert_in_range(opened, TRIALS / 10, TRIALS * 9 / 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scalars_are_read_in_both_versions),
        cmocka_unit_test(arrays_are_read),
        cmocka_unit_test(a_bad_value_is_named_by_its_key),
        cmocka_unit_test(tensors_come_through_the_public_calls),
        cmocka_unit_test(the_stated_alignment_is_used),
        cmocka_unit_test(an_unsupported_type_fails_only_when_it_is_used),
        cmocka_unit_test(what_is_no_gguf_is_named),
        cmocka_unit_test(every_truncation_is_reported),
        cmocka_unit_test(corrupt_metadata_is_refused),
        cmocka_unit_test(arrays_nest_up_to_the_limit),
        cmocka_unit_test(corrupt_tensors_are_refused),
        cmocka_unit_test(corruption_never_leads_outside_the_file),
    };
    return cmocka_run_group_tests(tests, scratch_setup, scratch_teardown);
}
