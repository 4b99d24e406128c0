tensord_library(client SOURCES client.cc detections.cc
  PUBLIC tensord::proto
  PRIVATE tensord::service absl::base)
