tensord_library(device SOURCES device/cpu_lane.cc device/device.cc device/lane.cc
  PUBLIC tensord::kernels)
if(TENSORD_WITH_CUDA)
  target_sources(tensord_device PRIVATE device/cuda_lane.cc)
endif()

tensord_library(ops SOURCES ops/anchors.cc ops/boxes.cc ops/detect.cc ops/nms.cc ops/op.cc
  PUBLIC tensord::device tensord::proto)

tensord_library(runtime
  SOURCES runtime/executor.cc runtime/program.cc runtime/store.cc runtime/transfer.cc
  PUBLIC tensord::ops)

tensord_library(rpc SOURCES rpc/responses.cc rpc/server.cc rpc/service.cc
  PUBLIC tensord::runtime
  PRIVATE tensord::service "${GRPC_REFLECTION_LIBRARY}")

add_executable(tensord main.cc)
target_link_libraries(tensord PRIVATE tensord::rpc CLI11::CLI11 spdlog::spdlog)
