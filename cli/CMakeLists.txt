add_executable(tensorctl
  archive_commands.cc
  bench_caller.cc
  bench_check.cc
  bench_commands.cc
  bench_inputs.cc
  bench_load.cc
  bench_report.cc
  box_columns.cc
  camera_flags.cc
  cameras_command.cc
  canvas.cc
  child_process.cc
  connect.cc
  detect_command.cc
  detection_file.cc
  draw.cc
  main.cc
  merge_command.cc
  models_command.cc
  mot_file.cc
  nms_command.cc
  number_format.cc
  op_commands.cc
  op_flags.cc
  op_reference.cc
  op_syntax.cc
  photo_calls.cc
  photo_files.cc
  photo_flags.cc
  photo_pipeline.cc
  print_tensor.cc
  program_commands.cc
  program_flags.cc
  save_tensor.cc
  store_commands.cc
  track_command.cc
  video.cc
  video_detection.cc)
target_link_libraries(tensorctl PRIVATE tensord::client tensord::formats CLI11::CLI11
  absl::time PkgConfig::Stb)
tensord_embed(tensorctl tensord_font "${TENSORD_LABEL_FONT}")
tensord_unify(tensorctl)
tensord_optimize(-O2 tensorctl)
