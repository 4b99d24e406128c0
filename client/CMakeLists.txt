tensord_library(client SOURCES client.cc detections.cc program.cc
  PUBLIC tensord::proto
  PRIVATE tensord::service absl::base)
