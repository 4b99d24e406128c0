set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")
set(protos tensor detection_ops tensor_ops ops program region service)
list(TRANSFORM protos REPLACE "(.+)" "tensord/v1/\\1.proto")
list(TRANSFORM protos REPLACE "(.*)\\.proto" "${generated}/\\1.pb.cc" OUTPUT_VARIABLE messages)
set(service "${generated}/tensord/v1/service.grpc.pb.cc")
# Unlike the descriptors in generated code, these keep the comments.
set(descriptors "${generated}/descriptors.pb")

add_custom_command(
  OUTPUT ${messages} "${service}" "${descriptors}"
  COMMAND protobuf::protoc -I . --cpp_out=${generated} --grpc_out=${generated}
    --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN}
    --descriptor_set_out=${descriptors} --include_source_info ${protos}
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
  DEPENDS ${protos}
  VERBATIM)

tensord_library(proto SOURCES convert.cc op_text.cc ${messages} PUBLIC tensord::core protobuf::libprotobuf)
target_include_directories(tensord_proto SYSTEM PUBLIC "$<BUILD_INTERFACE:${generated}>")
tensord_embed(tensord_proto tensord_descriptors "${descriptors}")

tensord_library(service SOURCES "${service}" PUBLIC tensord::proto PkgConfig::Grpc)
add_dependencies(tensord_service tensord_proto)

# Other people's protocols. Only the server links them, so a client's own copies cannot clash.
set(standard_protos
  grpc/health/v1/health.proto grpc/reflection/v1alpha/reflection.proto inference/grpc_service.proto)
list(TRANSFORM standard_protos REPLACE "(.*)\\.proto" "${generated}/\\1.pb.cc"
  OUTPUT_VARIABLE standard_messages)
add_custom_command(
  OUTPUT ${standard_messages}
  COMMAND protobuf::protoc -I . --cpp_out=${generated} ${standard_protos}
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
  DEPENDS ${standard_protos}
  VERBATIM)
tensord_library(standard_proto SOURCES ${standard_messages} PUBLIC tensord::proto)
