tensord_library(core SOURCES host.cc nearest.cc status.cc tensor.cc version.cc
  PUBLIC absl::status absl::statusor absl::strings absl::str_format absl::inlined_vector
    absl::synchronization)
target_compile_definitions(tensord_core PRIVATE TENSORD_VERSION="${PROJECT_VERSION}")
tensord_unify(tensord_core)
