find_package(OpenSSL REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)

# Knows neither gRPC nor any operator.
add_library(matlane_queue queue/batch_queue.cc queue/dispatcher.cc queue/fair_shares.cc
                          queue/host_work.cc queue/memory_budget.cc queue/turnstile.cc)
target_link_libraries(matlane_queue PUBLIC matlane_base matlane_dense absl::inlined_vector)

add_library(matlane_store store/pinned_buffers.cc store/preloaded_programs.cc
                          store/preloaded_tensors.cc store/program_cache.cc
                          store/resident_memory.cc store/store.cc)
target_link_libraries(matlane_store PUBLIC matlane_queue matlane_graph)

# From a request's message to its plan. No gRPC yet.
add_library(matlane_decoding access/teams.cc call/decode_call.cc call/decode_operand.cc
                             call/decode_program.cc call/decode_sizes.cc
                             call/operator_table.cc call/preloaded_program.cc call/program_call.cc)
target_link_libraries(matlane_decoding PUBLIC matlane_store matlane_proto PRIVATE OpenSSL::Crypto)

# The path of a call, and the lanes, none of which starts gRPC.
add_library(
  matlane_pipeline
  cgroup.cc config.cc
  call/encode_reply.cc call/execute_session.cc call/job_estimate.cc call/lane_memory.cc
  call/pipeline.cc call/preparer.cc call/resources.cc
  lane/frames.cc lane/lane.cc lane/lanes.cc lane/offer.cc lane/poller.cc
  observe/log.cc observe/metrics.cc observe/program_usage.cc)
target_link_libraries(
  matlane_pipeline
  PUBLIC matlane_decoding
  PRIVATE gRPC::grpc++ nlohmann_json::nlohmann_json OpenSSL::Crypto prometheus-cpp::core spdlog::spdlog)
if(TARGET absl::log_initialize)
  target_link_libraries(matlane_pipeline PRIVATE absl::log_globals absl::log_initialize
                                                 absl::log_sink_registry)
endif()

add_subdirectory(rpc/standard)

add_library(
  matlane_server
  run_server.cc server.cc
  access/acceptor.cc access/listening_sockets.cc access/tls_reloader.cc access/token_file.cc
  access/token_reloader.cc
  observe/metrics_protocol.cc observe/reload_status.cc observe/watchdog.cc
  rpc/inference/infer_call.cc rpc/inference/infer_request.cc rpc/inference/infer_streams.cc
  rpc/inference/inference_service.cc rpc/inference/model.cc
  rpc/execute_stream.cc rpc/health_service.cc rpc/lease_holds.cc rpc/listener.cc
  rpc/reflection_service.cc rpc/rpc.cc rpc/server_stream.cc rpc/small_calls.cc rpc/transfers.cc
  rpc/unary_call.cc rpc/uploads.cc
  store/digest.cc store/file_loader.cc store/folder_watch.cc store/preloader.cc
  store/shared_tensors.cc)
target_compile_definitions(matlane_server PUBLIC MATLANE_VERSION="${PROJECT_VERSION}")
target_link_libraries(
  matlane_server
  PUBLIC matlane_store matlane_check
  PRIVATE matlane_pipeline matlane_grpc_bytes matlane_saved_program_reader matlane_standard_proto
          CLI11::CLI11 nlohmann_json::nlohmann_json OpenSSL::SSL)

add_executable(matlane-server main.cc private_mode.cc)
target_link_libraries(matlane-server PRIVATE matlane_server matlane_cpu matlane_cuda_loader
                                             absl::synchronization absl::time CLI11::CLI11)
