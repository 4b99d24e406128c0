find_package(GTest REQUIRED)

# Test code is slow to optimise, and only the reference gains from it.
function(tensord_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LIBRARIES")
  add_executable(${name}_test ${arg_SOURCES})
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${arg_LIBRARIES} GTest::gtest_main)
  tensord_unify(${name}_test)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  set_tests_properties(${name} PROPERTIES LABELS ${name} TIMEOUT 900)
endfunction()

tensord_library(test_support
  SOURCES support/op_test.cc support/random_heads.cc support/reference.cc support/scenes.cc
  PUBLIC tensord::state GTest::gtest)
tensord_unify(tensord_test_support)

tensord_test(kernels
  SOURCES
    kernels/assignment_test.cc
    kernels/box_ops_test.cc
    kernels/cuda_context_test.cc
    kernels/detect_random_test.cc
    kernels/detect_test.cc
    kernels/interrupt_test.cc
    kernels/jpeg_scan_test.cc
    kernels/nms_test.cc
    kernels/portable_test.cc
  LIBRARIES tensord::test_support PkgConfig::Photo)
tensord_test(runtime
  SOURCES
    runtime/batch_test.cc
    runtime/batch_turn_test.cc
    runtime/batched_network_test.cc
    runtime/block_cache_test.cc
    runtime/camera_lines_test.cc
    runtime/executor_test.cc
    runtime/host_op_test.cc
    runtime/limits_test.cc
    runtime/no_pool_test.cc
    runtime/queue_test.cc
    runtime/region_test.cc
    runtime/replay_test.cc
    runtime/staging_test.cc
    runtime/store_test.cc
    runtime/version_test.cc
  LIBRARIES tensord::state)
tensord_test(client
  SOURCES
    ../cli/bench_check.cc
    client/bench_check_test.cc
    client/client_test.cc
    client/private_api_test.cc
    client/replicas_test.cc
    client/transport_test.cc
  LIBRARIES tensord::client tensord::grpc tensord::service tensord::test_support)

# The dispatcher's sources are compiled again, so that every build runs them under sanitizers.
tensord_test(dispatcher SOURCES dispatcher/dispatcher_test.cc ${TENSORD_DISPATCH_SOURCES}
  LIBRARIES tensord::monitor tensord::formats tensord::standard_proto PkgConfig::Grpc
    PkgConfig::OpenSsl ZLIB::ZLIB)
if(NOT TENSORD_SANITIZE)
  target_compile_options(dispatcher_test PRIVATE -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  target_link_options(dispatcher_test PRIVATE -fsanitize=address,undefined)
endif()

add_subdirectory(fuzz)

add_executable(guarded_server support/guarded_server.cc)
target_link_libraries(guarded_server PRIVATE tensord::grpc)

add_library(gpu_fault MODULE support/gpu_fault.cc ../client/cuda_driver.cc)
target_link_libraries(gpu_fault PRIVATE tensord::core ${CMAKE_DL_LIBS})
set_target_properties(gpu_fault PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
