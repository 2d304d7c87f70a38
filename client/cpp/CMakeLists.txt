add_library(matlane_client client.cc connection.cc operators.cc reply.cc)
add_library(matlane::client ALIAS matlane_client)
target_include_directories(matlane_client PUBLIC include)
target_link_libraries(matlane_client PUBLIC matlane_tensor PRIVATE matlane_proto gRPC::grpc++)
