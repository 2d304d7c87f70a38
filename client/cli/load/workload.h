// Matrix products with known results, as calls for the driver.

#ifndef MATLANE_CLIENT_CLI_LOAD_WORKLOAD_H_
#define MATLANE_CLIENT_CLI_LOAD_WORKLOAD_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "client/cli/load/driver.h"
#include "matlane/client.h"

namespace matlane::load {

// a [m, k] times b [k, n].
struct Product {
  int64_t m = 32;
  int64_t n = 32;
  int64_t k = 32;
  // A float type, or int8, which gives int32.
  DType dtype = DType::kFloat32;
  // If given, a is CSR with this fraction of each row stored, and the operator is SparseMatmul.
  std::optional<double> density;
};

// Successive calls have different a's, so a reply that reaches the wrong caller is caught. The
// operands are small integers, whose sums are exact in any order, so results must match exactly.
// Its const methods are thread-safe.
class Workload {
 public:
  static absl::StatusOr<Workload> Create(const Product& product);
  // With the caller's own b, which sets n, k and the dtype. Results may then differ by rounding.
  static absl::StatusOr<Workload> Create(Product product, const DenseTensor& b);

  const Product& product() const { return product_; }
  const Tensor& a(int64_t n) const { return a_[n % a_.size()]; }
  const Tensor& b() const { return b_; }
  const DenseTensor& expected(int64_t n) const { return expected_[n % expected_.size()]; }

  // DATA_LOSS, naming the element, unless `reply` is an error or right for call `n`.
  Outcome Check(int64_t n, const absl::StatusOr<Reply>& reply) const;

  // Checked calls. `b` is b() or a handle to it. The workload and the client must outlive them.
  BlockingCall Blocking(const Client& client, Tensor b, CallOptions call) const;
  StartCall Streamed(const Client& client, Tensor b, CallOptions call) const;

 private:
  Workload() = default;

  template <typename Result>
  Result Send(const Operators<Result>& operators, int64_t n, const Tensor& b,
              const CallOptions& call) const;

  Product product_;
  std::vector<Tensor> a_;
  Tensor b_;
  std::vector<DenseTensor> expected_;
  // The error that summing may leave in each column. Empty if results are exact.
  std::vector<double> column_tolerances_;
};

}  // namespace matlane::load

#endif  // MATLANE_CLIENT_CLI_LOAD_WORKLOAD_H_
