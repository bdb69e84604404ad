// The GGUF writer, and the atomic file that it usually writes to.
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "io/atomic_file.h"
#include "io/gguf_writer.h"
#include "models/support/scratch.h"
#include "support/harness.h"

static void a_small_file_has_the_specified_bytes(void **state) {
    (void)state;
    struct error error;
    struct gguf_writer writer;
    const int descriptor = scratch_create("out.gguf");
    gguf_writer_start(&writer, &error, descriptor);
    gguf_declare_tensor(&writer, "t", TAMIS_F16, 1, (int64_t[]){2});
    gguf_add_strings(&writer, "k", (struct gguf_string[]){{"ab", 2}, {NULL, 0}}, 2);
    assert_int_equal(gguf_write_data(&writer, "wxyz", 4), TAMIS_OK);
    assert_int_equal(gguf_writer_finish(&writer), TAMIS_OK);
    assert_int_equal(close(descriptor), 0);

    uint8_t expected[160] = "GGUF\3\0\0\0\1\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0"
                            "\1\0\0\0\0\0\0\0k\11\0\0\0\10\0\0\0\2\0\0\0\0\0\0\0"
                            "\2\0\0\0\0\0\0\0ab\0\0\0\0\0\0\0\0"
                            "\1\0\0\0\0\0\0\0t\1\0\0\0\2\0\0\0\0\0\0\0\1\0\0\0";
    memcpy(expected + 128, "wxyz", sizeof "wxyz");
    size_t size;
    uint8_t *written = scratch_read("out.gguf", &size);
    assert_int_equal(size, sizeof expected);
    assert_memory_equal(written, expected, sizeof expected);
    free(written);
}

static void data_may_come_in_pieces_of_any_size(void **state) {
    (void)state;
    const char data[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJ";
    const int64_t total = 12 + 34;
    for (int64_t piece = 1; piece <= total; piece++) {
        struct error error;
        struct gguf_writer writer;
        const int descriptor = scratch_create("out.gguf");
        gguf_writer_start(&writer, &error, descriptor);
        gguf_declare_tensor(&writer, "vector", TAMIS_F32, 1, (int64_t[]){3});
        gguf_declare_tensor(&writer, "empty", TAMIS_F32, 2, (int64_t[]){3, 0});
        gguf_declare_tensor(&writer, "block", TAMIS_Q8_0, 2, (int64_t[]){32, 1});
        for (int64_t at = 0; at < total; at += piece)
            assert_int_equal(gguf_write_data(&writer, data + at, smaller(piece, total - at)), TAMIS_OK);
        assert_int_equal(gguf_writer_finish(&writer), TAMIS_OK);
        tamis_gguf *file;
        assert_int_equal(gguf_open_descriptor(&error, descriptor, "out", &file), TAMIS_OK);
        assert_int_equal(close(descriptor), 0);
        assert_memory_equal(gguf_find_tensor(file, "vector")->data, data, 12);
        assert_memory_equal(gguf_find_tensor(file, "block")->data, data + 12, 34);
        tamis_gguf_close(file);
    }
}

static void the_first_failure_sticks(void **state) {
    (void)state;
    const struct {
        int64_t columns, bytes;
        bool late_key, read_only;
        const char *message;
    } cases[] = {
        {33, 34, true, false, "shape"},       {INT64_MAX - 31, 34, false, false, "shape"},
        {32, 33, false, false, "less"},       {32, 35, true, false, "more"},
        {32, 34, true, false, "come before"}, {32, 34, true, true, "cannot write"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        struct gguf_writer writer;
        const int descriptor =
            open(scratch_write_text("out.gguf", ""), cases[i].read_only ? O_RDONLY : O_WRONLY);
        gguf_writer_start(&writer, &error, descriptor);
        gguf_declare_tensor(&writer, "block", TAMIS_Q8_0, 1, &cases[i].columns);
        (void)gguf_write_data(&writer, (uint8_t[64]){0}, cases[i].bytes);
        if (cases[i].late_key)
            gguf_add_bool(&writer, "late", true);
        assert_int_not_equal(gguf_writer_finish(&writer), TAMIS_OK);
        assert_contains(error.text, cases[i].message);
        assert_int_equal(close(descriptor), 0);
    }
}

static void assert_holds(const char *name, const char *text) {
    size_t size;
    char *found = (char *)scratch_read(name, &size);
    assert_string_equal(found, text);
    free(found);
}

static void begin_replacing(const char *name, struct atomic_file *file) {
    struct error error;
    assert_int_equal(atomic_file_create(&error, scratch_path(name), file), TAMIS_OK);
    assert_int_equal(write(file->descriptor, "new", 3), 3);
}

static void a_file_changes_only_when_it_is_committed(void **state) {
    (void)state;
    const char *path = scratch_write_text("file", "old");
    assert_int_equal(chmod(path, 0640), 0);
    struct atomic_file file;
    begin_replacing("file", &file);
    atomic_file_discard(&file);
    begin_replacing("file", &file);
    assert_holds("file", "old");
    assert_int_equal(atomic_file_commit(&(struct error){0}, &file), TAMIS_OK);
    assert_holds("file", "new");
    assert_int_equal(scratch_count(), 1);
    struct stat about;
    assert_true(stat(path, &about) == 0 && (about.st_mode & 0777) == 0640);
}

static void a_link_has_its_target_replaced(void **state) {
    (void)state;
    assert_int_equal(symlink(scratch_write_text("target", "old"), scratch_path("link")), 0);
    struct atomic_file file;
    begin_replacing("link", &file);
    assert_int_equal(atomic_file_commit(&(struct error){0}, &file), TAMIS_OK);
    assert_holds("target", "new");
}

static void a_failed_commit_leaves_nothing(void **state) {
    (void)state;
    struct atomic_file file;
    begin_replacing("taken", &file);
    assert_int_equal(mkdir(scratch_path("taken"), 0700), 0);
    assert_int_equal(atomic_file_commit(&(struct error){0}, &file), TAMIS_IO_ERROR);
    assert_int_equal(scratch_count(), 1);
}

// A folder that takes the second name at the last moment makes its rename fail.
static tamis_status commit_two(bool obstructed) {
    struct atomic_file first, second;
    begin_replacing("first", &first);
    begin_replacing("second", &second);
    assert_true(!obstructed || mkdir(scratch_path("second"), 0700) == 0);
    const tamis_status status = atomic_files_commit(&(struct error){0}, &first, &second);
    assert_true(!obstructed || rmdir(scratch_path("second")) == 0);
    return status;
}

static bool can_exchange_names(void) {
    const char *one = scratch_write_text("one", ""), *other = scratch_write_text("other", "");
    const bool can = renameat2(AT_FDCWD, one, AT_FDCWD, other, RENAME_EXCHANGE) == 0;
    assert_true(unlink(one) == 0 && unlink(other) == 0);
    return can;
}

static void two_files_appear_together_or_not_at_all(void **state) {
    (void)state;
    assert_int_equal(commit_two(true), TAMIS_IO_ERROR);
    assert_int_equal(scratch_count(), 0);
    scratch_write_text("first", "old");
    assert_int_equal(commit_two(false), TAMIS_OK);
    assert_holds("first", "new");
    assert_holds("second", "new");
    assert_int_equal(scratch_count(), 2);
}

static void a_failed_second_file_brings_the_old_first_back(void **state) {
    (void)state;
    if (!can_exchange_names()) {
        print_message("skipped: this file system cannot exchange two names\n");
        skip();
    }
    scratch_write_text("first", "old");
    assert_int_equal(commit_two(true), TAMIS_IO_ERROR);
    assert_holds("first", "old");
    assert_int_equal(scratch_count(), 1);
}

static void a_kill_leaves_nothing(void **state) {
    (void)state;
    const int probe = open(scratch_folder(), O_WRONLY | O_TMPFILE, 0600);
    if (probe < 0) {
        print_message("skipped: this file system has no unnamed files\n");
        skip();
    }
    assert_int_equal(close(probe), 0);
    const char *path = scratch_path("file");
    const pid_t child = fork();
    if (child == 0) {
        struct atomic_file file;
        if (atomic_file_create(&(struct error){0}, path, &file) == TAMIS_OK &&
            write(file.descriptor, "x", 1) == 1)
            (void)raise(SIGKILL);
        _exit(1);
    }
    int status;
    assert_true(waitpid(child, &status, 0) == child && WIFSIGNALED(status));
    assert_int_equal(scratch_count(), 0);
}

static void a_bad_destination_is_refused_at_once(void **state) {
    (void)state;
    assert_int_equal(mkfifo(scratch_path("fifo"), 0600), 0);
    const char *cases[][2] = {
        {scratch_folder(), "regular file"},
        {scratch_path("fifo"), "regular file"},
        {scratch_path("absent/"), "regular file"},
        {"", "regular file"},
        {scratch_path("absent/file"), "folder does not exist"},
        {scratch_path("fifo/file"), "cannot write"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error error;
        struct atomic_file file;
        assert_int_equal(atomic_file_create(&error, cases[i][0], &file), TAMIS_IO_ERROR);
        assert_contains(error.text, cases[i][1]);
    }
    assert_int_equal(scratch_count(), 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_small_file_has_the_specified_bytes),
        scratch_test(data_may_come_in_pieces_of_any_size),
        scratch_test(the_first_failure_sticks),
        scratch_test(a_file_changes_only_when_it_is_committed),
        scratch_test(a_link_has_its_target_replaced),
        scratch_test(a_failed_commit_leaves_nothing),
        scratch_test(two_files_appear_together_or_not_at_all),
        scratch_test(a_failed_second_file_brings_the_old_first_back),
        scratch_test(a_kill_leaves_nothing),
        scratch_test(a_bad_destination_is_refused_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
