tensord_library(formats
  SOURCES
    coerce.cc
    file.cc
    gguf.cc
    npy.cc
    npz.cc
    orientation.cc
    picture.cc
    program_file.cc
    safetensors.cc
    sha256.cc
    state_file.cc
    table.cc
    table_rows.cc
    tensor_file.cc
  PUBLIC tensord::proto
  PRIVATE absl::time ${CSV_LIBRARY} PkgConfig::Exif PkgConfig::OpenSsl PkgConfig::Stb PkgConfig::Zip nlohmann_json::nlohmann_json)
tensord_unify(tensord_formats)
tensord_optimize(-O1 tensord_formats)
