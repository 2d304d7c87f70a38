set(generated ${PROJECT_BINARY_DIR}/generated/bench)
file(MAKE_DIRECTORY ${generated})
set(stubs peer.pb.cc peer.pb.h peer.grpc.pb.cc peer.grpc.pb.h)
list(TRANSFORM stubs PREPEND ${generated}/)
add_custom_command(
  OUTPUT ${stubs}
  COMMAND protobuf::protoc --cpp_out=${generated} --grpc_out=${generated}
          --plugin=protoc-gen-grpc=$<TARGET_FILE:gRPC::grpc_cpp_plugin>
          -I${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_SOURCE_DIR}/peer.proto
  DEPENDS peer.proto)

add_library(matlane_bench_peers STATIC tcp.cc ${stubs})
target_include_directories(matlane_bench_peers SYSTEM PUBLIC ${generated})
target_link_libraries(matlane_bench_peers PUBLIC matlane_dense gRPC::grpc++ protobuf::libprotobuf)

add_executable(matlane-bench-peer peer_main.cc)
target_link_libraries(matlane-bench-peer PRIVATE matlane_bench_peers absl::synchronization)

add_executable(matlane-bench-service call_rows.cc contest.cc main.cc transfer_rows.cc)
target_link_libraries(matlane-bench-service PRIVATE matlane_bench_peers matlane_bench_process matlane_load
                                                    matlane_proto absl::synchronization CLI11::CLI11)
add_dependencies(matlane-bench-service matlane-bench-peer matlane-server)
set_source_files_properties(call_rows.cc PROPERTIES COMPILE_DEFINITIONS
                            MATLANE_NUMPY_SERVER="${CMAKE_CURRENT_SOURCE_DIR}/numpy_server.py")
# None of this is timed, and optimising CLI11 is slow.
set_source_files_properties(contest.cc main.cc PROPERTIES COMPILE_OPTIONS -O0)

if(MATLANE_BUILD_TESTS)
  # Every row that needs no Python runs, and checks its results.
  add_test(NAME service_bench_test
           COMMAND matlane-bench-service blocking unary latency resident upload download lane
                   --rounds 1 --seconds 0.01 --transfer-size 8MiB)
endif()
