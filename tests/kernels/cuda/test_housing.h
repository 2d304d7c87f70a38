// Resident buffers without a server.

#ifndef MATLANE_TESTS_KERNELS_CUDA_TEST_HOUSING_H_
#define MATLANE_TESTS_KERNELS_CUDA_TEST_HOUSING_H_

#include <memory>
#include <span>
#include <vector>

#include "kernels/check/trial.h"

namespace matlane::kernels {

// Make it with std::make_shared. For one thread.
class TestHousing : public Housing, public std::enable_shared_from_this<TestHousing> {
 public:
  explicit TestHousing(Backend& backend) : backend_(backend) {}

  absl::StatusOr<Buffer> Settle(Buffer buffer) override;

  // Makes the work's inputs and patterns resident.
  void SettleOperands(Work& work);

  // As RunTrials, but the host's bytes of resident inputs are garbage meanwhile, Segments' offsets
  // aside. With `keep`, so are the results', which are fetched afterwards.
  absl::Status Run(Stream& stream, std::span<Trial> trials, bool keep);

  // A result that a batch will leave on the device.
  Buffer Keep(const Buffer& buffer);

  int settled() const { return settled_; }
  void set_full(bool full) { full_ = full; }

 private:
  Backend& backend_;
  int settled_ = 0;
  bool full_ = false;
};

// Gives all the Gemm trials the b of the first, which must be their second input.
void ShareB(std::span<Trial> trials);

}  // namespace matlane::kernels

#endif  // MATLANE_TESTS_KERNELS_CUDA_TEST_HOUSING_H_
