target_sources(matlane_server PRIVATE acceptor.cc listening_sockets.cc tls_reloader.cc
                                      token_reloader.cc ../cgroup.cc ../rpc/reflection_service.cc)
add_subdirectory(../observe ../observe)
add_subdirectory(../rpc/standard ../rpc/standard)
