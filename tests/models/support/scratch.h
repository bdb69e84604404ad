// A temporary folder for a test's files.
#pragma once

#include <stddef.h>
#include <stdint.h>

// A cmocka set-up and tear-down, for a test or a group; they leave *state alone. The folder is also made on
// first use and removed at exit, so a program may do without them.
int scratch_setup(void **state);
int scratch_teardown(void **state);

// A test that starts with an empty folder.
#define scratch_test(test) cmocka_unit_test_setup_teardown(test, scratch_setup, scratch_teardown)

const char *scratch_folder(void);

// The path of a name in the folder, valid until the folder is removed.
const char *scratch_path(const char *name);

// These create or replace a file. The first two return its path; the last an open descriptor, to be closed.
const char *scratch_write(const char *name, const void *data, size_t bytes);
const char *scratch_write_text(const char *name, const char *text);
int scratch_create(const char *name);

// A file's bytes and then a NUL, in memory that the caller frees.
uint8_t *scratch_read(const char *name, size_t *bytes);

// How many names the folder holds, hidden ones included.
int scratch_count(void);
