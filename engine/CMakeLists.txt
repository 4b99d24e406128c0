tensord_library(engine
  SOURCES
    device/caller_lanes.cc
    device/device.cc
    device/fair_queue.cc
    device/memory.cc
    device/upload.cc
    exec/batch.cc
    exec/batch_key.cc
    exec/batcher.cc
    exec/executor.cc
    exec/external_memory.cc
    exec/fetch.cc
    exec/host_budget.cc
    exec/invocation.cc
    exec/names.cc
    exec/placement.cc
    exec/planner.cc
    exec/program.cc
    exec/queued.cc
    exec/replayable_steps.cc
    exec/step_binder.cc
    exec/step_options.cc
    ops/anchors.cc
    ops/arguments.cc
    ops/boxes.cc
    ops/create.cc
    ops/detect.cc
    ops/detect_options.cc
    ops/elementwise.cc
    ops/fuse_boxes.cc
    ops/host_views.cc
    ops/image.cc
    ops/layout.cc
    ops/matrix.cc
    ops/nms.cc
    ops/op.cc
    ops/photos.cc
    ops/random.cc
    ops/reduce.cc
    ops/run_model.cc
    ops/slices.cc
    ops/track.cc
  PUBLIC tensord::kernels tensord::proto TBB::tbb
  PRIVATE absl::flat_hash_map)
# GCC 12 takes the move of an empty Shape for a read of its elements.
target_compile_options(tensord_engine PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)

if(TENSORD_WITH_CUDA)
  target_sources(tensord_engine PRIVATE
    device/cuda_caller_lanes.cc
    device/cuda_checks.cc
    device/cuda_lane.cc
    device/cuda_mapper.cc
    device/cuda_replayer.cc)
  list(JOIN CMAKE_CUDA_ARCHITECTURES " " architectures)
  target_compile_definitions(tensord_engine PRIVATE TENSORD_CUDA_ARCHITECTURES="${architectures}")
endif()

tensord_unify(tensord_engine)
tensord_optimize(-O2 tensord_engine)

if(SKBUILD)
  return()
endif()

tensord_library(runtimes
  SOURCES
    models/batch_turn.cc
    models/batched_network.cc
    models/onnx_runtime.cc
    models/onnx_session.cc
    models/run_turns.cc
    models/session_stream.cc
    models/torch_session.cc
  PUBLIC tensord::engine
  PRIVATE ${CMAKE_DL_LIBS})
if(TENSORD_WITH_CUDA)
  target_sources(tensord_runtimes PRIVATE models/session_graph_cuda.cc)
endif()
target_include_directories(tensord_runtimes SYSTEM PRIVATE "${ONNX_RUNTIME_INCLUDE_DIR}")
target_compile_definitions(tensord_runtimes PRIVATE ORT_API_MANUAL_INIT)
tensord_unify(tensord_runtimes)
tensord_optimize(-O1 tensord_runtimes)
