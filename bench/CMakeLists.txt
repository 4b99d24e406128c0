add_executable(op_timer op_timer.cc)
target_link_libraries(op_timer PRIVATE tensord::runtime tensord::formats nlohmann_json::nlohmann_json)

add_executable(floor_server floor_server.cc)
target_link_libraries(floor_server PRIVATE tensord::device tensord::service)

if(TENSORD_WITH_CUDA)
  add_executable(launch_floor launch_floor.cu)
endif()
