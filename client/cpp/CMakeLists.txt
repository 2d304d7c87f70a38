add_library(matlane_client
    call_stream.cc client.cc connection.cc encoded_program.cc handle.cc leases.cc messages.cc
    multiplexer.cc operators.cc preloaded_program.cc prepared_names.cc program.cc reply.cc
    retry_after.cc settings.cc step_list.cc
    transport/grpc/blocking_call.cc transport/grpc/channels.cc transport/grpc/execute_stream.cc
    transport/grpc/grpc_transport.cc transport/grpc/lease_hold.cc transport/grpc/transfers.cc
    transport/lane/lane.cc transport/lane/lane_pool.cc transport/lane/lane_socket.cc
    transport/lane/lane_stream.cc)
add_library(matlane::client ALIAS matlane_client)
target_include_directories(matlane_client PUBLIC include)
target_link_libraries(matlane_client PUBLIC matlane_tensor
                      PRIVATE matlane_base matlane_grpc_bytes absl::time)
