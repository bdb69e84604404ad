# Decides whether to build the GPU back end, and for which cards. Sets TAMIS_HAS_CUDA and TAMIS_CUDA_TARGETS.

set(TAMIS_HAS_CUDA OFF)
if(NOT TAMIS_CUDA)
  return()
endif()

find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin)
execute_process(
  COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
  OUTPUT_VARIABLE capabilities RESULT_VARIABLE no_driver ERROR_QUIET)
set(cards "")
if(NOT no_driver)
  string(REPLACE "." "" capabilities "${capabilities}")
  string(REGEX MATCHALL "[0-9]+" cards "${capabilities}")
  list(REMOVE_DUPLICATES cards)
endif()

if(NOT CMAKE_CUDA_COMPILER)
  if(NOT TAMIS_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "TAMIS_CUDA is on, but nvcc was not found. Install the CUDA toolkit, or set CUDA_HOME.")
  elseif(cards)
    message(WARNING "This machine has an NVIDIA GPU but no nvcc, so tamis will use only the CPU. "
                    "Install the CUDA toolkit, version 12 or newer, and build again.")
  endif()
  return()
endif()

# Targets go to nvcc as -gencode flags, since older CMake does not know names such as 90a.
set(CMAKE_CUDA_ARCHITECTURES OFF)
enable_language(CUDA)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12)
  message(WARNING "nvcc ${CMAKE_CUDA_COMPILER_VERSION} is older than 12, so tamis will use only the CPU.")
  return()
endif()
find_package(CUDAToolkit REQUIRED)
set(TAMIS_HAS_CUDA ON)

include(${CMAKE_CURRENT_LIST_DIR}/CudaTargets.cmake)
execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --list-gpu-code OUTPUT_VARIABLE known_to_nvcc)
tamis_cuda_targets(TAMIS_CUDA_TARGETS
  "${TAMIS_CUDA_ARCHITECTURES}" "${cards}" ${CMAKE_CUDA_COMPILER_VERSION} "${known_to_nvcc}")

set(TAMIS_GENCODE -Xfatbin=-compress-all) # to a quarter of the size
if(TAMIS_CUDA_QUICK AND CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
  list(APPEND TAMIS_GENCODE --Ofast-compile=max)
elseif(NOT TAMIS_CUDA_ARCHITECTURES STREQUAL "release")
  list(APPEND TAMIS_GENCODE -lineinfo) # for profilers and sanitizers; it is three quarters of the code's size
endif()
foreach(target IN LISTS TAMIS_CUDA_TARGETS)
  string(REPLACE "sm_" "compute_" virtual ${target})
  list(APPEND TAMIS_GENCODE -gencode=arch=${virtual},code=${target})
endforeach()
message(STATUS "tamis: CUDA kernels for ${TAMIS_CUDA_TARGETS}")
