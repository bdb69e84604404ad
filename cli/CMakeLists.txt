# The command sees only the public headers, and links the shared library as any other program would.
pkg_check_modules(command_side REQUIRED IMPORTED_TARGET libcurl libcjson)

tamis_sources(sources .)
add_executable(tamis_command ${sources})
set_target_properties(tamis_command PROPERTIES OUTPUT_NAME tamis RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(tamis_command PRIVATE tamis PkgConfig::command_side m)
