add_executable(op_timer op_timer.cc)
target_link_libraries(op_timer PRIVATE tensord::runtime tensord::formats nlohmann_json::nlohmann_json)
