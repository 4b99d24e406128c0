# Everything comes from the system. scripts/install-dependencies lists the packages.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)
find_package(TBB REQUIRED)
find_package(Protobuf REQUIRED)
pkg_check_modules(Highway REQUIRED IMPORTED_TARGET libhwy libhwy-contrib)
pkg_check_modules(OpenBlas REQUIRED IMPORTED_TARGET openblas)
if(SKBUILD)
  return() # The rest are for the server and its clients.
endif()

find_package(CLI11 REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(OpenSsl REQUIRED IMPORTED_TARGET openssl)
pkg_check_modules(Prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
# Not the exposer of prometheus-cpp: its threads' stacks cannot hold the BLAS libraries' thread-local data.
pkg_check_modules(Httplib REQUIRED IMPORTED_TARGET cpp-httplib)
pkg_check_modules(Http REQUIRED IMPORTED_TARGET libmicrohttpd gnutls)
pkg_check_modules(Stb REQUIRED IMPORTED_TARGET stb)
pkg_check_modules(Zip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(Exif REQUIRED IMPORTED_TARGET libexif)
pkg_check_modules(Photo REQUIRED IMPORTED_TARGET libjpeg libpng libwebp libwebpdemux)
# Only the headers: the server loads the library when it has a model to serve.
find_path(ONNX_RUNTIME_INCLUDE_DIR onnxruntime_cxx_api.h PATH_SUFFIXES onnxruntime REQUIRED)
pkg_check_modules(Yaml REQUIRED IMPORTED_TARGET yaml-cpp)
find_library(CSV_LIBRARY csv REQUIRED)
pkg_check_modules(Grpc REQUIRED IMPORTED_TARGET grpc++)
find_library(GRPC_ARCHIVE libgrpc++.a HINTS ${Grpc_LIBRARY_DIRS})
if(TENSORD_STATIC_GRPC AND GRPC_ARCHIVE)
  # A program with the property STATIC_GRPC gets gRPC's static libraries. Its short calls are faster,
  # because a shared library reaches its functions and its thread-local data indirectly.
  get_target_property(libraries PkgConfig::Grpc INTERFACE_LINK_LIBRARIES)
  list(TRANSFORM libraries REPLACE "(/lib(grpc\\+\\+|grpc|gpr|upb|address_sorting))\\.so$"
    "\\1$<IF:$<BOOL:$<TARGET_PROPERTY:STATIC_GRPC>>,.a,.so>")
  set_target_properties(PkgConfig::Grpc PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}")
endif()
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)

find_file(TENSORD_LABEL_FONT DejaVuSans.ttf PATHS /usr/share/fonts
  PATH_SUFFIXES truetype/dejavu dejavu-sans-fonts TTF REQUIRED)
