tensord_library(models
  SOURCES
    models/host_decoder.cc
    models/model.cc
    models/model_files.cc
    models/model_table.cc
    models/photo_program.cc
    models/recipe.cc
    models/settings.cc
    models/torch_runtime.cc
    models/transformers.cc
    models/ultralytics.cc
  PUBLIC tensord::formats tensord::runtimes)
if(TENSORD_WITH_CUDA)
  target_sources(tensord_models PRIVATE
    models/nvjpeg.cc models/nvjpeg_decoder.cc models/pinned_files.cc)
  # Only the header: the server loads the library when it starts.
  find_path(NVJPEG_INCLUDE_DIR nvjpeg.h HINTS ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
  target_include_directories(tensord_models SYSTEM PRIVATE "${NVJPEG_INCLUDE_DIR}")
endif()

tensord_library(state
  SOURCES
    state/camera_lines.cc
    state/cameras.cc
    state/region_table.cc
    state/registry.cc
    state/shared_regions.cc
    state/state_dir.cc
    state/store.cc
    state/stored_programs.cc
    state/transfer.cc
  PUBLIC tensord::models absl::time)

tensord_library(monitor
  SOURCES monitor/log.cc monitor/metrics.cc
  PUBLIC tensord::state
  PRIVATE nlohmann_json::nlohmann_json PkgConfig::Grpc PkgConfig::Httplib PkgConfig::Prometheus
    spdlog::spdlog)

tensord_library(api
  SOURCES
    api/admission.cc
    api/inference/infer.cc
    api/inference/models.cc
    api/inference/photos.cc
    api/inference/service.cc
    api/inference/tensors.cc
    api/inference/tracked_head.cc
    api/jobs.cc
    api/merge.cc
    api/merge_lists.cc
    api/merge_masks.cc
    api/photos.cc
    api/responses.cc
    api/service.cc
    api/store_methods.cc
    api/token.cc
    api/tracking.cc
  PUBLIC tensord::monitor
  PRIVATE tensord::formats tensord::standard_proto PkgConfig::OpenSsl)

set(net_sources net/address.cc net/listener.cc)
tensord_library(net SOURCES ${net_sources} PUBLIC tensord::monitor)

tensord_library(http
  SOURCES
    http/browser_guard.cc
    http/camera_routes.cc
    http/connections.cc
    http/exchange.cc
    http/form.cc
    http/http_server.cc
    http/inference_routes.cc
    http/message.cc
    http/page_routes.cc
    http/photo_routes.cc
    http/read_infer_body.cc
    http/routes.cc
    http/workers.cc
    http/write_infer_body.cc
  PUBLIC tensord::api tensord::net
  PRIVATE tensord::standard_proto PkgConfig::Http)
tensord_embed(tensord_http tensord_openapi "${CMAKE_CURRENT_SOURCE_DIR}/http/openapi.json")
tensord_embed(tensord_http tensord_page_html "${CMAKE_CURRENT_SOURCE_DIR}/http/page/index.html")
tensord_embed(tensord_http tensord_page_css "${CMAKE_CURRENT_SOURCE_DIR}/http/page/page.css")
tensord_embed(tensord_http tensord_page_js "${CMAKE_CURRENT_SOURCE_DIR}/http/page/page.js")

# What takes a call from the socket to a handler. The tests compile these again, with sanitizers.
set(dispatch_sources
  grpc/dispatcher.cc
  grpc/inflate.cc
  grpc/parse_cost.cc
  grpc/pollers.cc
  grpc/received.cc)
set(TENSORD_DISPATCH_SOURCES ${dispatch_sources} ${net_sources} api/admission.cc api/token.cc)
list(TRANSFORM TENSORD_DISPATCH_SOURCES PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
set(TENSORD_DISPATCH_SOURCES "${TENSORD_DISPATCH_SOURCES}" PARENT_SCOPE)

tensord_library(grpc
  SOURCES ${dispatch_sources} grpc/credentials.cc grpc/health.cc grpc/reflection.cc server.cc
  PUBLIC tensord::http
  PRIVATE tensord::formats tensord::standard_proto PkgConfig::Grpc PkgConfig::OpenSsl ZLIB::ZLIB)

add_executable(tensord flags.cc main.cc)
target_link_libraries(tensord PRIVATE tensord::grpc tensord::formats CLI11::CLI11)
set_target_properties(tensord PROPERTIES STATIC_GRPC ON)

tensord_unify(tensord_models tensord_state tensord_monitor tensord_api tensord_net tensord_http tensord_grpc
  tensord)
tensord_optimize(-O2 tensord_state tensord_monitor tensord_api tensord_grpc tensord)
tensord_optimize(-O1 tensord_models tensord_net tensord_http)
