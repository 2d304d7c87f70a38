add_library(matlane_client blocking_call.cc call_stream.cc channels.cc client.cc connection.cc
                           handle.cc leases.cc messages.cc multiplexer.cc open_hold.cc
                           operators.cc program.cc reply.cc settings.cc transfers.cc)
add_library(matlane::client ALIAS matlane_client)
target_include_directories(matlane_client PUBLIC include)
target_link_libraries(matlane_client PUBLIC matlane_tensor
                      PRIVATE matlane_base matlane_grpc_bytes absl::time)
