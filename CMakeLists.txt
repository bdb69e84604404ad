cmake_minimum_required(VERSION 3.22)

file(STRINGS include/tamis/status.h version REGEX "#define TAMIS_VERSION_")
string(REGEX MATCHALL "[0-9]+" version "${version}")
list(JOIN version "." version)
project(tamis VERSION ${version} LANGUAGES C
        DESCRIPTION "GPU and CPU kernels for quantized models: matmul, sort, top-k and sampling")

set(TAMIS_CUDA AUTO CACHE STRING "Build the GPU back end: AUTO (if nvcc is found), ON or OFF")
set(TAMIS_CUDA_ARCHITECTURES "" CACHE STRING
    "Such as sm_86;compute_75, where compute_ means PTX; or release. Empty: this machine's cards, or compute_75;sm_90a")
option(TAMIS_CUDA_QUICK "Leave the kernels unoptimised, to check only that they compile and link" OFF)
set(TAMIS_SANITIZE "" CACHE STRING "What to pass to -fsanitize, such as address,undefined")
option(TAMIS_MODELS "Build the model side (files, tokenizers, runner) as well as the kernels" ON)
# Inside another project only the library is wanted. For a wheel, pyproject.toml adds the command.
set(standalone OFF)
if(PROJECT_IS_TOP_LEVEL AND NOT SKBUILD)
  set(standalone ON)
endif()
option(TAMIS_COMMAND "Build the commands, if the model side is built" ${standalone})
option(TAMIS_TESTS "Build the tests, examples and benchmarks" ${standalone})
option(TAMIS_INSTALL "Install the libraries, headers, package files and commands" ${standalone})
option(TAMIS_PYTHON "Build the Python package, in python/ of the build folder" OFF)
option(TAMIS_FUZZ "Build the fuzz targets for libFuzzer, which takes Clang" OFF)
option(TAMIS_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
if(PROJECT_IS_TOP_LEVEL)
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

include(cmake/Cuda.cmake)
find_package(Threads REQUIRED)
if(TAMIS_MODELS OR TAMIS_TESTS)
  find_package(PkgConfig REQUIRED)
endif()

# Contraction is off so that only an explicit fmaf fuses, and results do not depend on the compiler's mood.
# Of OpenMP only `#pragma omp simd` is used, which needs no run-time library.
add_compile_definitions(_GNU_SOURCE)
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C>:-Wall;-Wextra;-Wshadow;-Wstrict-prototypes;-Wmissing-prototypes;-Wvla;-ffp-contract=off>"
  "$<$<COMPILE_LANGUAGE:C>:-fopenmp-simd>"
  "$<$<COMPILE_LANGUAGE:CUDA>:${TAMIS_GENCODE};--fmad=false;--threads=0>")
# A parent project that names no build type would otherwise get kernels that are not optimised.
add_compile_options("$<$<CONFIG:>:-O3>")
if(TAMIS_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:C>:-Werror> $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
endif()
if(TAMIS_SANITIZE)
  add_compile_options("$<$<COMPILE_LANGUAGE:C>:-fsanitize=${TAMIS_SANITIZE};-fno-sanitize-recover=all;-g1>")
  add_link_options(-fsanitize=${TAMIS_SANITIZE})
endif()

# A file's name says when it is built: *.cu and *_cuda.c with CUDA, *_avx2.c, *_avx512.c and *_vnni.c on x86-64, and
# *_neon.c on 64-bit Arm.
function(tamis_sources result)
  set(patterns "")
  foreach(folder IN LISTS ARGN)
    list(APPEND patterns ${folder}/*.c ${folder}/*.cu)
  endforeach()
  file(GLOB_RECURSE files CONFIGURE_DEPENDS ${patterns})
  if(TAMIS_HAS_CUDA)
    list(FILTER files EXCLUDE REGEX "/absent\\.c$")
  else()
    list(FILTER files EXCLUDE REGEX "(\\.cu|_cuda\\.c)$")
  endif()
  if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    list(FILTER files EXCLUDE REGEX "_(avx2|avx512|vnni)\\.c$")
  endif()
  if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    list(FILTER files EXCLUDE REGEX "_neon\\.c$")
  endif()
  set(${result} ${files} PARENT_SCOPE)
  set(neon ${files})
  list(FILTER neon INCLUDE REGEX "_neon\\.c$")
  # They are optimised in any build, since CI emulates them. GCC's early scheduling makes their registers spill.
  set_source_files_properties(${neon} PROPERTIES COMPILE_OPTIONS
    "-O3;-march=armv8.2-a+dotprod+fp16;$<$<C_COMPILER_ID:GNU>:-fno-schedule-insns>")
  list(FILTER files INCLUDE REGEX "_(avx2|avx512|vnni)\\.c$")
  set_source_files_properties(${files} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma;-mf16c")
  # While 512-bit instructions run, an Intel core has one vector port fewer, so only intrinsics may ask for them.
  # With its generic tuning, GCC unpacks the K formats a word at a time.
  set(wide -mfma -mf16c -mavx512vl -mavx512bw)
  set(tuning -mprefer-vector-width=256 -mtune=icelake-server)
  list(FILTER files INCLUDE REGEX "_(avx512|vnni)\\.c$")
  set_source_files_properties(${files} PROPERTIES COMPILE_OPTIONS "${wide};${tuning}")
  list(FILTER files INCLUDE REGEX "_vnni\\.c$")
  set_source_files_properties(${files} PROPERTIES COMPILE_OPTIONS "${wide};-mavx512vnni;${tuning}")
endfunction()

set(folders src/base src/format src/cpu src/cuda src/device src/ops src/dist)
if(TAMIS_MODELS)
  list(APPEND folders src/io src/text src/convert src/model src/executor src/engine)
endif()
tamis_sources(sources ${folders})

add_library(tamis_objects OBJECT ${sources})
set_target_properties(tamis_objects PROPERTIES C_VISIBILITY_PRESET hidden CUDA_VISIBILITY_PRESET hidden)
target_include_directories(tamis_objects PUBLIC include src)
target_compile_definitions(tamis_objects PUBLIC TAMIS_CUDA=$<BOOL:${TAMIS_HAS_CUDA}>)
target_link_libraries(tamis_objects PUBLIC Threads::Threads ${CMAKE_DL_LIBS} m)
if(TAMIS_HAS_CUDA)
  target_link_libraries(tamis_objects PUBLIC CUDA::cudart_static)
endif()
if(TAMIS_MODELS)
  pkg_check_modules(tamis_model_side REQUIRED IMPORTED_TARGET json-c libpcre2-8 libutf8proc)
  target_link_libraries(tamis_objects PUBLIC PkgConfig::tamis_model_side)
endif()

set(vectorised ${sources})
list(FILTER vectorised INCLUDE REGEX "_(avx2|avx512|vnni|neon)\\.c$")
if(TAMIS_SANITIZE MATCHES address)
  # These make GCC five times as slow on the kernels, whose every access ASan still checks.
  set_property(SOURCE ${vectorised} src/ops/matmul/cpu/kernels_cpu.c APPEND PROPERTY COMPILE_OPTIONS
               -O2 -fno-sanitize=null,object-size,pointer-overflow -fno-sanitize-address-use-after-scope)
  # Kernels that cannot run on this machine need only link.
  file(STRINGS /proc/cpuinfo has_avx512 REGEX avx512bw LIMIT_COUNT 1)
  if(NOT has_avx512 AND NOT CMAKE_CROSSCOMPILING)
    set(unused ${vectorised})
    list(FILTER unused INCLUDE REGEX "_(avx512|vnni)\\.c$")
    set_property(SOURCE ${unused} APPEND PROPERTY COMPILE_OPTIONS -O0 -g0 -fno-sanitize=all)
  endif()
endif()

if(TAMIS_FUZZ)
  # Only the readers guide the fuzzer: counting the branches of kernels would slow it and teach it nothing.
  set(readers ${sources})
  list(FILTER readers INCLUDE REGEX "/src/(io|text|convert|model)/")
  set_source_files_properties(${readers} PROPERTIES COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
  # Clang takes minutes to sanitize these, so the targets run the portable kernels.
  set_property(SOURCE ${vectorised} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=all)
endif()

include(cmake/Libraries.cmake)

if(NOT TAMIS_MODELS)
  set(TAMIS_COMMAND OFF)
endif()
if((TAMIS_COMMAND OR TAMIS_TESTS) AND NOT SKBUILD)
  # Only programs link MPI, never the library.
  find_package(MPI 3 QUIET COMPONENTS C)
endif()

if(TAMIS_COMMAND OR (TAMIS_PYTHON AND TAMIS_MODELS))
  add_subdirectory(src/hub)
endif()
if(TAMIS_COMMAND)
  add_subdirectory(cli)
endif()
if(TAMIS_PYTHON)
  add_subdirectory(python)
endif()
if(TAMIS_TESTS)
  # Tests and benchmarks link this archive, so that they can reach inside.
  add_library(tamis_internal STATIC EXCLUDE_FROM_ALL)
  target_link_libraries(tamis_internal PUBLIC tamis_objects)
  enable_testing()
  add_subdirectory(tests)
  if(TAMIS_SANITIZE)
    add_subdirectory(bench EXCLUDE_FROM_ALL) # no test runs them there
  else()
    add_subdirectory(bench)
  endif()
  add_subdirectory(examples)
endif()
if(TAMIS_INSTALL)
  include(cmake/Install.cmake)
endif()
