target_sources(matlane_store PRIVATE preloaded_tensors.cc)
target_sources(matlane_server PRIVATE file_loader.cc folder_watch.cc ../rpc/lease_holds.cc
                                      ../rpc/uploads.cc)
