tensord_library(device
  SOURCES device/cpu_lane.cc device/device.cc device/fair_queue.cc device/lane.cc
  PUBLIC tensord::kernels TBB::tbb)
if(TENSORD_WITH_CUDA)
  target_sources(tensord_device PRIVATE
    device/cuda_checks.cc device/cuda_lane.cc device/cuda_mapper.cc device/launch_queue.cc
    device/replayer.cc)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  target_compile_definitions(tensord_device PRIVATE TENSORD_CUDA_ARCHITECTURES="${architectures}")
endif()

tensord_library(ops
  SOURCES
    ops/anchors.cc
    ops/arguments.cc
    ops/boxes.cc
    ops/create.cc
    ops/detect.cc
    ops/elementwise.cc
    ops/image.cc
    ops/layout.cc
    ops/matrix.cc
    ops/nms.cc
    ops/op.cc
    ops/random.cc
    ops/reduce.cc
    ops/slices.cc
  PUBLIC tensord::device tensord::proto
  PRIVATE absl::flat_hash_map)
# GCC 12 takes the move of an empty Shape for a read of its elements.
target_compile_options(tensord_ops PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

tensord_library(runtime
  SOURCES
    runtime/batcher.cc
    runtime/executor.cc
    runtime/host_budget.cc
    runtime/merge.cc
    runtime/program.cc
    runtime/region.cc
    runtime/region_table.cc
    runtime/registry.cc
    runtime/shared_regions.cc
    runtime/state_dir.cc
    runtime/store.cc
    runtime/stretch.cc
    runtime/transfer.cc
  PUBLIC tensord::ops absl::time
  PRIVATE tensord::formats)

tensord_library(monitor
  SOURCES monitor/log.cc monitor/metrics.cc
  PUBLIC tensord::runtime
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::Grpc PkgConfig::Httplib PkgConfig::Prometheus
    spdlog::spdlog)

# What takes a call from the socket to a handler. The tests compile these again, with sanitizers.
set(TENSORD_DISPATCH_SOURCES
  rpc/address.cc
  rpc/admission.cc
  rpc/credentials.cc
  rpc/dispatcher.cc
  rpc/inflate.cc
  rpc/listener.cc
  rpc/parse_cost.cc
  rpc/pollers.cc
  rpc/received.cc)
list(TRANSFORM TENSORD_DISPATCH_SOURCES PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
set(TENSORD_DISPATCH_SOURCES "${TENSORD_DISPATCH_SOURCES}" PARENT_SCOPE)

tensord_library(rpc
  SOURCES
    ${TENSORD_DISPATCH_SOURCES}
    inference/infer.cc
    inference/models.cc
    inference/service.cc
    inference/tensors.cc
    rpc/health.cc
    rpc/jobs.cc
    rpc/reflection.cc
    rpc/responses.cc
    rpc/service.cc
    rpc/store_methods.cc
    server.cc
  PUBLIC tensord::monitor
  PRIVATE tensord::formats tensord::standard_proto PkgConfig::Grpc PkgConfig::OpenSsl ZLIB::ZLIB)

add_executable(tensord flags.cc main.cc)
target_link_libraries(tensord PRIVATE tensord::rpc tensord::formats CLI11::CLI11)

tensord_unify(tensord_device tensord_ops tensord_runtime tensord_monitor tensord_rpc tensord)
