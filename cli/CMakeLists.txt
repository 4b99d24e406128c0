add_executable(tensorctl
  bench_commands.cc
  canvas.cc
  detect_command.cc
  detect_report.cc
  draw.cc
  labels.cc
  load.cc
  main.cc
  op_commands.cc
  op_flags.cc
  print_tensor.cc
  store_commands.cc)
target_link_libraries(tensorctl PRIVATE tensord::client tensord::formats CLI11::CLI11
  nlohmann_json::nlohmann_json absl::time PkgConfig::Stb)
tensord_embed(tensorctl tensord_font "${TENSORD_LABEL_FONT}")
