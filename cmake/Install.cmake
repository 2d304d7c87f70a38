# What `cmake --install` and `cpack` ship, in two components: runtime and development.

include(CMakePackageConfigHelpers)

# The server looks for its module in ../lib, so these folders do not follow GNUInstallDirs.
install(TARGETS matlane-server matlane DESTINATION bin COMPONENT runtime)
if(TARGET matlane_cuda)
  # The toolkit is rarely on the loader's path, so the module remembers where it was.
  set_target_properties(matlane_cuda PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  if(SKBUILD)
    # From matlane_server/lib in a wheel, to where NVIDIA's wheels, and so PyTorch, install them.
    set_target_properties(matlane_cuda PROPERTIES INSTALL_RPATH $ORIGIN/../../nvidia/cu13/lib)
  endif()
  install(TARGETS matlane_cuda DESTINATION lib COMPONENT runtime)
endif()
install(DIRECTORY proto/matlane DESTINATION share/matlane/proto COMPONENT development
        FILES_MATCHING PATTERN *.proto)
install(DIRECTORY client/cpp/include/ tensor/include/ DESTINATION include COMPONENT development)

# Installs a static library, and every library of ours that it links, as matlane::internal_*.
function(matlane_export target)
  get_target_property(done ${target} EXPORT_NAME)
  if(done)
    return()
  endif()
  string(REPLACE matlane_ internal_ name ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  # An outside project sees only the installed headers.
  foreach(property INTERFACE_INCLUDE_DIRECTORIES INTERFACE_SYSTEM_INCLUDE_DIRECTORIES)
    get_target_property(folders ${target} ${property})
    if(folders)
      list(TRANSFORM folders REPLACE ".+" "$<BUILD_INTERFACE:\\0>")
      set_property(TARGET ${target} PROPERTY ${property} ${folders})
    endif()
  endforeach()
  install(TARGETS ${target} EXPORT matlane ARCHIVE DESTINATION lib/matlane COMPONENT development
          INCLUDES DESTINATION include)
  get_target_property(linked ${target} LINK_LIBRARIES)
  list(FILTER linked INCLUDE REGEX ^matlane_)
  foreach(library IN LISTS linked)
    matlane_export(${library})
  endforeach()
endfunction()

matlane_export(matlane_client)
set_target_properties(matlane_client PROPERTIES EXPORT_NAME client)
target_compile_features(matlane_client INTERFACE cxx_std_20)

install(EXPORT matlane NAMESPACE matlane:: FILE matlane-targets.cmake
        DESTINATION lib/cmake/matlane COMPONENT development)
write_basic_package_version_file(matlane-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/matlane-config.cmake ${PROJECT_BINARY_DIR}/matlane-config-version.cmake
        DESTINATION lib/cmake/matlane COMPONENT development)

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The Matlane project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "gRPC service for dense and sparse tensor operators")
set(CPACK_PACKAGE_DESCRIPTION "The server, the command line, the proto files and the C++ client.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
# Depends comes from what the programs link. Only a project that uses the client needs the rest.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libabsl-dev, libgrpc++-dev, libprotobuf-dev, protobuf-compiler-grpc")
include(CPack)
