find_package(prometheus-cpp CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)

# Knows neither gRPC nor any operator.
add_library(matlane_queue queue/batch_queue.cc queue/dispatcher.cc queue/executor.cc
                          queue/memory_budget.cc queue/turnstile.cc)
target_link_libraries(matlane_queue PUBLIC matlane_dense Threads::Threads)

add_library(matlane_server config.cc metrics.cc pipeline.cc rpc/operator_table.cc
                           rpc/tensor_service.cc run_server.cc server.cc)
target_compile_definitions(matlane_server PUBLIC MATLANE_VERSION="${PROJECT_VERSION}")
target_link_libraries(
  matlane_server
  PUBLIC matlane_queue matlane_ops matlane_check
  PRIVATE matlane_proto gRPC::grpc++ gRPC::grpc++_reflection prometheus-cpp::pull spdlog::spdlog)

add_executable(matlane-server main.cc)
target_link_libraries(matlane-server PRIVATE matlane_server matlane_cpu matlane_cuda_loader
                                             absl::synchronization absl::time CLI11::CLI11 spdlog::spdlog)
# This code only reads flags, and optimising CLI11 is slow.
set_source_files_properties(main.cc PROPERTIES COMPILE_OPTIONS -O0)
