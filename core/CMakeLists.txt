tensord_library(core SOURCES host.cc status.cc tensor.cc version.cc
  PUBLIC absl::status absl::statusor absl::strings absl::str_format absl::inlined_vector
    absl::synchronization)
set_source_files_properties(version.cc PROPERTIES
  COMPILE_DEFINITIONS TENSORD_VERSION="${PROJECT_VERSION}")
