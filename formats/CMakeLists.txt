tensord_library(formats SOURCES file.cc gguf.cc npy.cc picture.cc program_file.cc tensor_file.cc
  PUBLIC tensord::proto
  PRIVATE PkgConfig::Stb)
tensord_unify(tensord_formats)
