# Installation, find_package(tensord), and CPack's .deb and archive.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)
set(config_folder "${CMAKE_INSTALL_LIBDIR}/cmake/tensord")

# So that the server finds cuBLAS where it was at build time.
set_target_properties(tensord PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS tensord tensorctl)

install(TARGETS tensord_core EXPORT core)
install(TARGETS tensord_client tensord_proto tensord_service EXPORT client)
install(TARGETS tensord_kernels EXPORT kernels)
foreach(part core client kernels)
  install(EXPORT ${part} NAMESPACE tensord:: DESTINATION "${config_folder}")
endforeach()

install(DIRECTORY core kernels proto client "${PROJECT_BINARY_DIR}/proto/generated/tensord/v1"
  DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}/tensord"
  FILES_MATCHING PATTERN "*.h" PATTERN "*.proto" PATTERN python EXCLUDE)
install(FILES LICENSE DESTINATION "${CMAKE_INSTALL_DOCDIR}")
get_filename_component(font_folder "${TENSORD_LABEL_FONT}" DIRECTORY)
install(FILES "${font_folder}/../../../doc/fonts-dejavu-core/copyright"
  DESTINATION "${CMAKE_INSTALL_DOCDIR}" RENAME LICENSE-DejaVu OPTIONAL)
install(FILES "${Grpc_PREFIX}/share/doc/libgrpc-dev/copyright"
  DESTINATION "${CMAKE_INSTALL_DOCDIR}" RENAME LICENSE-gRPC OPTIONAL)

configure_file(cmake/tensordConfig.cmake.in tensordConfig.cmake @ONLY)
write_basic_package_version_file(tensordConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES "${PROJECT_BINARY_DIR}/tensordConfig.cmake"
  "${PROJECT_BINARY_DIR}/tensordConfigVersion.cmake" DESTINATION "${config_folder}")

set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_CONTACT "The tensord maintainers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Exact detection post-processing and tensor ops over gRPC")
set(CPACK_PACKAGE_DESCRIPTION "The server, its command line, and the C++ client and kernel libraries.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS
  "ffmpeg, libabsl-dev, libgrpc++-dev, libprotobuf-dev, libhwy-dev, libopenblas-dev, libtbb-dev, pkgconf")
include(CPack)
