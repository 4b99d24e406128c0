# The module tensord._engine, and the target `python`, which puts the whole package in build/python.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_engine NOMINSIZE NB_SUPPRESS_WARNINGS NB_DOMAIN tensord
  native/lent_tensor.cc native/local_program.cc native/module.cc)
tensord_unify(_engine)
tensord_optimize(-O2 _engine)
target_link_libraries(_engine PRIVATE tensord::engine)
# It exports only its entry point, so that it can share a process with other copies of its libraries.
target_link_options(_engine PRIVATE "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/native/exports.map")

set(package "${PROJECT_BINARY_DIR}/python/tensord")
set_target_properties(_engine PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
add_custom_target(python ALL
  COMMAND "${CMAKE_COMMAND}" -E copy_directory "${CMAKE_CURRENT_SOURCE_DIR}/tensord" "${package}"
  DEPENDS _engine)

if(SKBUILD)
  # Where pip puts cuBLAS, which is loaded at the first matrix product on a GPU.
  set_target_properties(_engine PROPERTIES INSTALL_RPATH "$ORIGIN/../nvidia/cu13/lib")
  install(TARGETS _engine LIBRARY DESTINATION tensord COMPONENT python)
endif()
