# A project of its own: it finds an installed tensord, or fetches it from TENSORD_GIT_URL.
cmake_minimum_required(VERSION 3.25)
project(tensord_examples LANGUAGES C CXX)

if(TENSORD_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(tensord GIT_REPOSITORY "${TENSORD_GIT_URL}" GIT_TAG "${TENSORD_GIT_TAG}")
  FetchContent_MakeAvailable(tensord)
elseif(PROJECT_IS_TOP_LEVEL)
  find_package(tensord REQUIRED)
endif()

add_executable(remote_detect remote_detect.cc)
target_link_libraries(remote_detect PRIVATE tensord::client)

add_executable(in_process_nms in_process_nms.cc)
target_link_libraries(in_process_nms PRIVATE tensord::kernels)

get_target_property(definitions tensord::kernels INTERFACE_COMPILE_DEFINITIONS)
if("TENSORD_WITH_CUDA=1" IN_LIST definitions)
  add_executable(cuda_stream_nms cuda_stream_nms.cc)
  target_link_libraries(cuda_stream_nms PRIVATE tensord::kernels)
endif()
