// A saved program that the server has from its --preload folder.
//
//   absl::StatusOr<matlane::PreloadedProgram> encoder = client->DescribeProgram("encoder");
//   absl::StatusOr<matlane::Reply> reply = client->Run(*encoder, {{"ids", ids}});
//   const matlane::Tensor* embedding = reply->output("embedding");

#ifndef MATLANE_PRELOADED_PROGRAM_H_
#define MATLANE_PRELOADED_PROGRAM_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "matlane/tensor.h"

namespace matlane {

// What an input must be, or an output is.
struct TensorSpec {
  struct Dimension {
    // Absent if it is free. The rest is for those: free ones of one name are equal in every run.
    std::optional<int64_t> size;
    std::string name;
    int64_t min = 0;
    std::optional<int64_t> max;
  };

  std::string name;
  DType dtype = DType::kFloat32;
  // Each is absent if any will do.
  std::optional<Layout> layout;
  std::optional<std::vector<Dimension>> shape;
};

// Each run takes the file's newest version, and needs only `name`. The rest describes the version
// that was the newest when the server was asked.
struct PreloadedProgram {
  std::string name;
  std::string version;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
};

using NamedTensors = std::map<std::string, Tensor>;

}  // namespace matlane

#endif  // MATLANE_PRELOADED_PROGRAM_H_
