add_executable(op_timer op_timer.cc)
target_link_libraries(op_timer PRIVATE tensord::state tensord::formats nlohmann_json::nlohmann_json)

add_executable(floor_server floor_server.cc)
target_link_libraries(floor_server PRIVATE tensord::engine tensord::service)
tensord_optimize(-O1 op_timer floor_server)

if(TENSORD_WITH_CUDA)
  add_executable(launch_floor launch_floor.cu)
endif()
