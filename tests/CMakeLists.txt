# Every tests/kernels/test_*.c and tests/models/test_*.c is one cmocka program.
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

set(support_folders support)
set(patterns kernels/test_*.c)
if(TAMIS_MODELS)
  list(APPEND support_folders models/support)
  list(APPEND patterns models/test_*.c)
endif()

tamis_sources(support ${support_folders})
add_library(test_support STATIC ${support})
target_include_directories(test_support PUBLIC .)
target_link_libraries(test_support PUBLIC tamis_internal PkgConfig::cmocka)
# The references take most of the tests' time, so they are vectorised in any optimised build, with AVX2 if it runs here.
if(NOT CMAKE_CROSSCOMPILING)
  include(CheckCSourceRuns)
  check_c_source_runs("int main(void) { return !__builtin_cpu_supports(\"avx2\"); }" TAMIS_HOST_HAS_AVX2)
endif()
target_compile_options(test_support PRIVATE
                       "$<$<COMPILE_LANGUAGE:C>:$<$<CONFIG:Release>:-O3>;$<$<BOOL:${TAMIS_HOST_HAS_AVX2}>:-mavx2>>")
if(CMAKE_SYSTEM_PROCESSOR MATCHES aarch64) # GCC 12 crashes as it vectorises a loop of fmax there
  target_compile_options(test_support PRIVATE -fno-builtin-fmax)
endif()
# Checking the references' own accesses would double the time. Their buffers keep the guards that catch the library.
if(TAMIS_SANITIZE AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
  target_compile_options(test_support PRIVATE
                         -fno-sanitize=undefined --param=asan-instrument-reads=0 --param=asan-instrument-writes=0)
endif()
if(TAMIS_HAS_CUDA) # see support/launches_cuda.c
  target_link_options(test_support PUBLIC -Wl,--wrap=cudaLaunchKernelExC,--undefined=__wrap_cudaLaunchKernelExC)
endif()

file(GLOB programs CONFIGURE_DEPENDS ${patterns})
foreach(program IN LISTS programs)
  get_filename_component(name ${program} NAME_WE)
  add_executable(${name} ${program})
  target_link_libraries(${name} PRIVATE test_support)
  # The time goes to the library and to the references in support/. Optimising the cases only slows the build.
  target_compile_options(${name} PRIVATE $<$<CONFIG:Release>:-O1>)
  # A program that uses RUN_ON_BACKENDS is one test for each back end, so that a skipped one shows.
  file(STRINGS ${program} on_backends REGEX "RUN_ON_BACKENDS")
  if(on_backends)
    set(tests "")
    foreach(backend portable simd cuda)
      add_test(NAME ${name}.${backend} COMMAND ${name} ${backend} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
      list(APPEND tests ${name}.${backend})
    endforeach()
  else()
    add_test(NAME ${name} COMMAND ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    set(tests ${name})
  endif()
  set_tests_properties(${tests} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
  if(name MATCHES "_huge$|^test_merge$")
    set_tests_properties(${tests} PROPERTIES RESOURCE_LOCK memory) # each may take most of it
  endif()
endforeach()

# Two tests link a copy of the library in which these calls go to models/support/ledger*.c. The linker's
# --wrap would also catch those of the static CUDA runtime, and of the test itself.
if(TAMIS_MODELS)
  set(renamed
      malloc calloc realloc strdup strndup posix_memalign free mmap munmap pthread_create pthread_join
      pcre2_compile_8 pcre2_match_context_create_8 pcre2_match_data_create_8
      cudaMalloc cudaFree cudaMallocHost cudaFreeHost cudaStreamCreate cudaStreamCreateWithFlags
      cudaStreamDestroy cudaEventCreate cudaEventCreateWithFlags cudaEventDestroy cudaStreamEndCapture
      cudaGraphDestroy cudaGraphInstantiate cudaGraphExecDestroy)
  list(TRANSFORM renamed REPLACE "(.+)" "--redefine-sym=\\1=ledger_\\1")
  set(watched ${CMAKE_CURRENT_BINARY_DIR}/libtamis_watched.a)
  add_custom_command(OUTPUT ${watched} DEPENDS tamis_internal VERBATIM
                     COMMAND ${CMAKE_OBJCOPY} ${renamed} $<TARGET_FILE:tamis_internal> ${watched})
  add_custom_target(tamis_watched DEPENDS ${watched})
  foreach(name test_faults test_footprint)
    add_dependencies(${name} tamis_watched)
    target_link_options(${name} PRIVATE LINKER:--whole-archive,${watched},--no-whole-archive)
    set_target_properties(${name} PROPERTIES LINK_DEPENDS ${watched})
  endforeach()
endif()

if(TAMIS_COMMAND)
  add_subdirectory(fuzz)
  # test_cli_allocations.py preloads it, so it runs before any sanitizer has started.
  add_library(refuse_allocation MODULE preload/refuse_allocation.c)
  target_compile_options(refuse_allocation PRIVATE -fno-sanitize=all)
  target_link_options(refuse_allocation PRIVATE -fno-sanitize=all)
  target_link_libraries(refuse_allocation PRIVATE ${CMAKE_DL_LIBS})
endif()

# tests/python/test_cli_mpi*.py run these under mpirun.
if(MPI_C_FOUND)
  add_executable(mpi_adapter mpi/adapter.c)
  target_link_libraries(mpi_adapter PRIVATE tamis MPI::MPI_C)
  add_library(mpi_faults MODULE mpi/faults.c)
  target_link_libraries(mpi_faults PRIVATE MPI::MPI_C)
endif()
