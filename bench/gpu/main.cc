// Times the CUDA backend beside direct cuBLAS and cuSPARSE, on device 0. A ratio is the peer's time
// over Matlane's. A wrong result is a failure; a missed target is only reported.
//
//   gpu_bench [--tiny] [FOLDER_OF_MATRIX_MARKET_FILES]

#include <cstdio>
#include <string>

#include "bench/gpu/contest.h"

int main(int argc, char** argv) {
  namespace cuda = matlane::kernels::cuda;
  bool tiny = false;
  std::string data = "data";
  for (const std::string& argument : std::vector<std::string>(argv + 1, argv + argc)) {
    if (argument == "--tiny") {
      tiny = true;
    } else {
      data = argument;
    }
  }
  cuda::Bench bench(tiny);
  cuda::BenchDense(bench);
  cuda::BenchSparse(bench, data);
  std::puts(tiny ? "Tiny sizes: the results are right, and the times mean nothing."
                 : bench.summary().c_str());
}
