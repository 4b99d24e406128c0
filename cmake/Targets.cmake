set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CUDA_STANDARD 20)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")

find_program(CCACHE ccache)
if(CCACHE)
  # With paths relative to this folder, the builds of the wheel and of the server share their work.
  set(CMAKE_CXX_COMPILER_LAUNCHER env "CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}" "${CCACHE}")
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()

# Headers are included as "tensord/core/tensor.h", the way they are installed.
set(TENSORD_INCLUDE_DIR "${PROJECT_BINARY_DIR}/include")
file(MAKE_DIRECTORY "${TENSORD_INCLUDE_DIR}/tensord")
foreach(folder core kernels proto engine server formats client cli tests)
  file(CREATE_LINK "${PROJECT_SOURCE_DIR}/${folder}" "${TENSORD_INCLUDE_DIR}/tensord/${folder}" SYMBOLIC)
endforeach()

# GCC 12 reports overlapping copies in plain uses of std::string, hence -Wno-restrict.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-missing-field-initializers;$<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>;-fno-semantic-interposition;-fno-plt>")
# GCC spends about a seventh of its time on collecting its own garbage, unless it may use 1 GiB first.
add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=1048576>
  $<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<CXX_COMPILER_ID:GNU>>:-Xcompiler=--param=ggc-min-heapsize=1048576>)
if(TENSORD_WERROR)
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Werror> $<$<COMPILE_LANGUAGE:CUDA>:-Werror=all-warnings>)
endif()
if(TENSORD_SANITIZE)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CXX>:-fsanitize=${TENSORD_SANITIZE};-fno-sanitize-recover=all;-fno-omit-frame-pointer>")
  add_link_options(-fsanitize=${TENSORD_SANITIZE})
  # With this macro, protobuf's headers give map fields members that the system's library lacks.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-U__SANITIZE_THREAD__>)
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

# A release build optimises the kernels fully. That takes twice as long to compile, so other targets
# ask for less: -O2 for what every request runs, and -O1 or lower for the rest. A program's own files
# need its libraries' level, because the linker keeps the first copy of each inline function.
function(tensord_optimize level)
  if(TENSORD_SANITIZE)
    return()
  endif()
  foreach(target IN LISTS ARGN)
    target_compile_options(${target} PRIVATE $<$<CONFIG:Release>:${level}>)
  endforeach()
endfunction()

# Compiles these sources of a target as one file, since parsing the headers that they share takes
# most of each one's time. So the names in their unnamed namespaces must differ, or be
# listed after RENAME. They must be all C++ or all CUDA.
# Clang's analyzer follows the includes only of a file with UnifiedSource in its name.
function(tensord_unit target name)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "SOURCES;RENAME")
  list(GET arg_SOURCES 0 first)
  cmake_path(GET first EXTENSION LAST_ONLY extension)
  set(unit "${CMAKE_CURRENT_BINARY_DIR}/UnifiedSource_${name}${extension}")
  set(includes "")
  set(generated ${arg_SOURCES})
  list(FILTER generated INCLUDE REGEX "\\.pb\\.cc$")
  foreach(source IN LISTS arg_SOURCES)
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(GET source STEM stem)
    cmake_path(RELATIVE_PATH source BASE_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")
    foreach(clash IN LISTS arg_RENAME)
      string(APPEND includes "#undef ${clash}\n#define ${clash} ${clash}_of_${stem}\n")
    endforeach()
    string(APPEND includes "#include \"${source}\"\n")
  endforeach()
  file(CONFIGURE OUTPUT "${unit}" CONTENT "${includes}" @ONLY)
  set_source_files_properties("${unit}" PROPERTIES OBJECT_DEPENDS "${generated}")
  target_sources(${target} PRIVATE "${unit}")
endfunction()

# Makes one such unit of all the C++ sources that each target has so far.
function(tensord_unify)
  foreach(target IN LISTS ARGV)
    get_target_property(others ${target} SOURCES)
    set(sources ${others})
    list(FILTER sources INCLUDE REGEX "\\.cc$")
    list(FILTER others EXCLUDE REGEX "\\.cc$")
    set_target_properties(${target} PROPERTIES SOURCES "${others}")
    tensord_unit(${target} ${target} SOURCES ${sources})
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
