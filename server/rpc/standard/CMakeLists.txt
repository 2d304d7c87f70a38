# The messages of the standard services, for which Debian installs no headers.
set(generated ${PROJECT_BINARY_DIR}/generated)
foreach(name grpc/health/v1/health grpc/reflection/v1/reflection inference/open_inference)
  set(proto ${CMAKE_CURRENT_SOURCE_DIR}/${name}.proto)
  add_custom_command(
    OUTPUT ${generated}/${name}.pb.cc ${generated}/${name}.pb.h
    COMMAND protobuf::protoc --cpp_out=${generated} -I${CMAKE_CURRENT_SOURCE_DIR} ${proto}
    DEPENDS ${proto})
  list(APPEND sources ${generated}/${name}.pb.cc ${generated}/${name}.pb.h)
endforeach()

add_library(matlane_standard_proto ${sources})
target_include_directories(matlane_standard_proto SYSTEM PUBLIC ${generated})
target_link_libraries(matlane_standard_proto PUBLIC protobuf::libprotobuf)
