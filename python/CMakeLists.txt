# The package is laid out in this folder of the build, so PYTHONPATH=build/python imports it.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
set(package ${CMAKE_CURRENT_BINARY_DIR}/tamis)

file(GLOB sources CONFIGURE_DEPENDS extension/*.c)
list(FILTER sources EXCLUDE REGEX "/hub\\.c$")
if(NOT TAMIS_MODELS)
  list(FILTER sources EXCLUDE REGEX "/model[^/]*\\.c$")
endif()

function(add_extension target name)
  add_library(${target} MODULE ${ARGN})
  target_compile_definitions(${target} PRIVATE Py_LIMITED_API=0x030A0000 TAMIS_MODELS=$<BOOL:${TAMIS_MODELS}>)
  target_link_libraries(${target} PRIVATE tamis Python::Module Threads::Threads ${CMAKE_DL_LIBS})
  set_target_properties(${target} PROPERTIES
    PREFIX "" OUTPUT_NAME ${name} SUFFIX .abi3.so LIBRARY_OUTPUT_DIRECTORY ${package}
    C_VISIBILITY_PRESET hidden INSTALL_RPATH $ORIGIN)
  install(TARGETS ${target} LIBRARY DESTINATION tamis COMPONENT python EXCLUDE_FROM_ALL)
endfunction()

add_extension(tamis_python _native ${sources})
if(TAMIS_MODELS)
  add_extension(tamis_python_hub _hub extension/hub.c)
  target_link_libraries(tamis_python_hub PRIVATE tamis_hub)
  add_dependencies(tamis_python tamis_python_hub)
endif()

file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/tamis tamis/*.py tamis/*.pyi tamis/py.typed)
foreach(module IN LISTS modules)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tamis/${module} ${package}/${module} SYMBOLIC)
endforeach()

# A wheel has no symbolic links, so the library goes in once, under its soname.
install(PROGRAMS $<TARGET_FILE:tamis> DESTINATION tamis RENAME $<TARGET_SONAME_FILE_NAME:tamis>
  COMPONENT python EXCLUDE_FROM_ALL)

install(FILES _tamis_command.py DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
if(SKBUILD AND TARGET tamis_command)
  add_dependencies(tamis_python tamis_command)
  set_property(TARGET tamis_command PROPERTY INSTALL_RPATH $ORIGIN/..)
  install(TARGETS tamis_command DESTINATION tamis/bin COMPONENT python EXCLUDE_FROM_ALL)
  install(FILES ../cli/tamis.service DESTINATION tamis COMPONENT python EXCLUDE_FROM_ALL)
endif()
