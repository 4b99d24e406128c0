tensord_library(client
  SOURCES
    anchor_filter.cc
    channel.cc
    client.cc
    connection.cc
    cuda_driver.cc
    program.cc
    raw_rows.cc
    serialize.cc
    shared_region.cc
    stream.cc
    waiter.cc
  PUBLIC tensord::proto
  PRIVATE tensord::service absl::base ${CMAKE_DL_LIBS})
tensord_unify(tensord_client)
