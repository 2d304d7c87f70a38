set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})

foreach(name tensor operators service)
  list(APPEND protos ${CMAKE_CURRENT_SOURCE_DIR}/matlane/v1/${name}.proto)
  list(APPEND sources ${generated}/matlane/v1/${name}.pb.cc ${generated}/matlane/v1/${name}.pb.h)
endforeach()

# Messages only: the server and the client both handle raw bytes, and need no generated stubs.
add_custom_command(
  OUTPUT ${sources}
  COMMAND protobuf::protoc --cpp_out=${generated} -I${CMAKE_CURRENT_SOURCE_DIR} ${protos}
  DEPENDS ${protos})

add_library(matlane_proto chunks.cc codec.cc lane.cc lifted_arrays.cc parse_cost.cc signature.cc
                          wire_writer.cc ${sources})
target_include_directories(matlane_proto SYSTEM PUBLIC ${generated})
target_link_libraries(matlane_proto PUBLIC matlane_tensor protobuf::libprotobuf)

find_package(ZLIB REQUIRED)
add_library(matlane_saved_program_reader saved_program_reader.cc)
target_link_libraries(matlane_saved_program_reader PUBLIC matlane_proto matlane_io PRIVATE ZLIB::ZLIB)

add_library(matlane_grpc_bytes grpc_bytes.cc)
target_link_libraries(matlane_grpc_bytes PUBLIC matlane_proto gRPC::grpc++)
