tensord_library(formats SOURCES file.cc npy.cc picture.cc
  PUBLIC tensord::core
  PRIVATE PkgConfig::Stb)
