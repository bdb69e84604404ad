# The command sees only the public headers, and links the shared library as any other program would.
pkg_check_modules(tamis_command_side REQUIRED IMPORTED_TARGET json-c libedit libutf8proc libmicrohttpd libcrypto)

tamis_sources(sources .)
list(FILTER sources EXCLUDE REGEX "/(main|mpisort/[^/]*)\\.c$")
# The one exception: files.c, report.c, saved chats and the server use these, which the library does not export.
set(borrowed ${PROJECT_SOURCE_DIR}/src/io/atomic_file.c ${PROJECT_SOURCE_DIR}/src/io/mapping.c
             ${PROJECT_SOURCE_DIR}/src/base/error.c ${PROJECT_SOURCE_DIR}/src/io/json.c
             ${PROJECT_SOURCE_DIR}/src/io/json_limits.c)
tamis_sources(server server)
set_source_files_properties(files.c report.c chat/conversation.c commands/serve.c ${server} ${borrowed}
                            PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR}/src)
if(TAMIS_FUZZ)
  set_source_files_properties(npy/file.c npy/header.c ${server} PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
endif()
include(${PROJECT_SOURCE_DIR}/cmake/Embed.cmake)
file(GLOB page_files server/page/*.html server/page/*.css server/page/*.js)
tamis_embed(${CMAKE_CURRENT_BINARY_DIR}/page.c page ${page_files})
file(GLOB scripts completions/tamis.*)
tamis_embed(${CMAKE_CURRENT_BINARY_DIR}/completions.c completion ${scripts})
add_library(tamis_command_parts STATIC ${sources} ${borrowed} ${CMAKE_CURRENT_BINARY_DIR}/page.c
            ${CMAKE_CURRENT_BINARY_DIR}/completions.c)
target_include_directories(tamis_command_parts PUBLIC .)
target_link_libraries(tamis_command_parts PUBLIC tamis tamis_hub PkgConfig::tamis_command_side m)

add_executable(tamis_command main.c)
set_target_properties(tamis_command PROPERTIES OUTPUT_NAME tamis RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(tamis_command PRIVATE tamis_command_parts)

# The manual is made from what the command prints, so it takes a command that can run here.
if(TAMIS_INSTALL AND NOT CMAKE_CROSSCOMPILING)
  add_custom_command(
    OUTPUT ${PROJECT_BINARY_DIR}/tamis.1
    COMMAND ${CMAKE_COMMAND} -DTAMIS=$<TARGET_FILE:tamis_command> -DTEMPLATE=${CMAKE_CURRENT_SOURCE_DIR}/tamis.1.in
            -DOUTPUT=${PROJECT_BINARY_DIR}/tamis.1 -P ${PROJECT_SOURCE_DIR}/cmake/WriteManual.cmake
    DEPENDS tamis_command tamis.1.in ${PROJECT_SOURCE_DIR}/cmake/WriteManual.cmake
    VERBATIM)
  add_custom_target(tamis_manual ALL DEPENDS ${PROJECT_BINARY_DIR}/tamis.1)
endif()

if(MPI_C_FOUND)
  tamis_sources(sources mpisort)
  add_executable(tamis-mpisort ${sources})
  set_target_properties(tamis-mpisort PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
  target_link_libraries(tamis-mpisort PRIVATE tamis_command_parts MPI::MPI_C ${CMAKE_DL_LIBS})
  # It calls neither libcurl nor the like, which the hosts of a cluster may lack.
  target_link_options(tamis-mpisort PRIVATE -Wl,--as-needed)
endif()
