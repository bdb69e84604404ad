# Every bench/bench_*.c is one program.
tamis_sources(support support)
file(GLOB programs CONFIGURE_DEPENDS bench_*.c)
foreach(program IN LISTS programs)
  get_filename_component(name ${program} NAME_WE)
  add_executable(${name} ${program} ${support})
  target_link_libraries(${name} PRIVATE tamis_internal)
endforeach()
