set(generated "${CMAKE_CURRENT_BINARY_DIR}/generated")
file(MAKE_DIRECTORY "${generated}")
set(protos tensor detection_ops tensor_ops photo_ops tracking ops program region model service)
list(TRANSFORM protos REPLACE "(.+)" "tensord/v1/\\1.proto")
list(TRANSFORM protos REPLACE "(.*)\\.proto" "${generated}/\\1.pb.cc" OUTPUT_VARIABLE messages)
# Unlike the descriptors in generated code, these keep the comments.
set(descriptors "${generated}/descriptors.pb")

add_custom_command(
  OUTPUT ${messages} "${descriptors}"
  COMMAND protobuf::protoc -I . --cpp_out=${generated}
    --descriptor_set_out=${descriptors} --include_source_info ${protos}
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
  DEPENDS ${protos}
  VERBATIM)

tensord_library(proto
  SOURCES convert.cc detections.cc op_text.cc result_status.cc
  PUBLIC tensord::core protobuf::libprotobuf)
tensord_unify(tensord_proto)
# protoc gives these names to static arrays in each of its files.
set(protoc_statics schemas file_default_instances)
tensord_unit(tensord_proto messages.pb SOURCES ${messages} RENAME ${protoc_statics})
tensord_optimize(-O2 tensord_proto)
target_include_directories(tensord_proto SYSTEM PUBLIC "$<BUILD_INTERFACE:${generated}>")
tensord_embed(tensord_proto tensord_descriptors "${descriptors}")

if(SKBUILD)
  return()
endif()

set(service "${generated}/tensord/v1/service.grpc.pb.cc")
add_custom_command(
  OUTPUT "${service}"
  COMMAND protobuf::protoc -I . --grpc_out=${generated} --plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN}
    tensord/v1/service.proto
  WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
  DEPENDS ${protos}
  VERBATIM)
tensord_library(service SOURCES "${service}" PUBLIC tensord::proto PkgConfig::Grpc)
add_dependencies(tensord_service tensord_proto)
tensord_optimize(-O0 tensord_service)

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
tensord_library(standard_proto PUBLIC tensord::proto)
tensord_unit(tensord_standard_proto standard.pb SOURCES ${standard_messages} RENAME ${protoc_statics})
tensord_optimize(-O1 tensord_standard_proto)
