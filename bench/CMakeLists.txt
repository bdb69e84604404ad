# Every bench/bench_*.c is one program.
tamis_sources(support support)
add_library(bench_support STATIC ${support})
target_link_libraries(bench_support PUBLIC tamis_internal)

file(GLOB programs CONFIGURE_DEPENDS bench_*.c)
if(NOT TAMIS_MODELS)
  list(FILTER programs EXCLUDE REGEX "/bench_(decode|generate|prompt)\\.c$")
endif()
foreach(program IN LISTS programs)
  get_filename_component(name ${program} NAME_WE)
  add_executable(${name} ${program})
  target_link_libraries(${name} PRIVATE bench_support)
endforeach()

if(TAMIS_HAS_CUDA)
  add_library(cub_sorts SHARED EXCLUDE_FROM_ALL peers/cub_sorts.cu)
endif()
