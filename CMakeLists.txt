cmake_minimum_required(VERSION 3.25)
project(tensord VERSION 0.1.0 LANGUAGES C CXX)

option(TENSORD_BUILD_TESTS "Build the tests and benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(TENSORD_WERROR "Treat warnings as errors" OFF)
set(TENSORD_CUDA AUTO CACHE STRING "Build the CUDA back end: AUTO, ON or OFF")
set(TENSORD_SANITIZE "" CACHE STRING "A value for -fsanitize, such as address,undefined")

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

include(cmake/Cuda.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(core)
add_subdirectory(kernels)
add_subdirectory(proto)
add_subdirectory(server)
add_subdirectory(formats)
add_subdirectory(client)
add_subdirectory(cli)

if(TENSORD_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
  add_subdirectory(examples/cpp)
endif()

if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Install.cmake)
endif()
