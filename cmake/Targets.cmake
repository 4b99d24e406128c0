set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

find_program(CCACHE ccache)
if(CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CCACHE}")
  set(CMAKE_CUDA_COMPILER_LAUNCHER "${CCACHE}")
endif()

# Headers are included as "tensord/core/tensor.h", the way they are installed.
set(TENSORD_INCLUDE_DIR "${PROJECT_BINARY_DIR}/include")
file(MAKE_DIRECTORY "${TENSORD_INCLUDE_DIR}/tensord")
foreach(folder core kernels proto server formats client cli tests)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${folder}" "${TENSORD_INCLUDE_DIR}/tensord/${folder}" SYMBOLIC)
endforeach()

# GCC 12 reports overlapping copies in plain uses of std::string, hence -Wno-restrict.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;-Wno-restrict;-fno-semantic-interposition>")
if(TENSORD_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror> $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
endif()
if(TENSORD_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${TENSORD_SANITIZE};-fno-sanitize-recover=all;-fno-omit-frame-pointer>")
  add_link_options(-fsanitize=${TENSORD_SANITIZE})
endif()

# Defines the static library tensord_NAME, and tensord::NAME for it.
function(tensord_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;PUBLIC;PRIVATE")
  add_library(tensord_${name} STATIC ${arg_SOURCES})
  add_library(tensord::${name} ALIAS tensord_${name})
  target_compile_features(tensord_${name} PUBLIC cxx_std_20)
  target_include_directories(tensord_${name} PUBLIC
    "$<BUILD_INTERFACE:${TENSORD_INCLUDE_DIR}>" "$<INSTALL_INTERFACE:include>")
  set_target_properties(tensord_${name} PROPERTIES EXPORT_NAME ${name})
  target_link_libraries(tensord_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
endfunction()

# Compiles, and lints, a target's C++ files as one, since parsing the headers of protobuf, gRPC and
# CLI11 takes most of each file's time. So names in unnamed namespaces must differ within a target.
# Clang's analyzer follows the includes only of a file with this word in its name.
function(tensord_unify)
  foreach(target IN LISTS ARGV)
    get_target_property(sources ${target} SOURCES)
    list(FILTER sources INCLUDE REGEX "\\.cc$")
    set_source_files_properties(${sources} PROPERTIES UNITY_GROUP UnifiedSource)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  endforeach()
endfunction()

# Links the bytes of `file` into `target`, between the symbols NAME_begin and NAME_end.
function(tensord_embed target name file)
  set(source "${CMAKE_CURRENT_BINARY_DIR}/${name}.c")
  file(CONFIGURE OUTPUT "${source}" @ONLY CONTENT [[
__asm__(".pushsection .rodata\n.global @name@_begin, @name@_end\n"
        "@name@_begin: .incbin \"@file@\"\n@name@_end:\n.popsection");
]])
  set_source_files_properties("${source}" PROPERTIES OBJECT_DEPENDS "${file}")
  target_sources(${target} PRIVATE "${source}")
endfunction()
