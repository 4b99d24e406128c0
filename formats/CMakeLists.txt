tensord_library(formats
  SOURCES
    coerce.cc
    detect_json.cc
    detect_report.cc
    file.cc
    gguf.cc
    jpeg.cc
    labels.cc
    model_report.cc
    npy.cc
    npz.cc
    orientation.cc
    photo.cc
    photo_report.cc
    picture.cc
    png.cc
    program_file.cc
    safetensors.cc
    sha256.cc
    state_file.cc
    table.cc
    table_rows.cc
    tensor_file.cc
    torch_package.cc
    webp.cc
    yaml.cc
    zip_file.cc
  PUBLIC tensord::proto nlohmann_json::nlohmann_json
  PRIVATE absl::time ${CSV_LIBRARY} PkgConfig::Exif PkgConfig::OpenSsl PkgConfig::Photo
    PkgConfig::Stb PkgConfig::Yaml PkgConfig::Zip)
tensord_unify(tensord_formats)
tensord_optimize(-O1 tensord_formats)
