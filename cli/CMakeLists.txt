# The command sees only the public headers, and links the shared library as any other program would.
pkg_check_modules(command_side REQUIRED IMPORTED_TARGET libcurl libcjson libutf8proc)

tamis_sources(sources .)
# The one exception: files.c wraps these, which the library does not export.
set(borrowed ${PROJECT_SOURCE_DIR}/src/io/atomic_file.c ${PROJECT_SOURCE_DIR}/src/io/mapping.c
             ${PROJECT_SOURCE_DIR}/src/base/error.c)
set_source_files_properties(files.c ${borrowed} PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/src)
add_executable(tamis_command ${sources} ${borrowed})
set_target_properties(tamis_command PROPERTIES OUTPUT_NAME tamis RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(tamis_command PRIVATE tamis PkgConfig::command_side m)
