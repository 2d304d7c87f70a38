// Resident buffers without a server.

#ifndef MATLANE_TESTS_SUPPORT_TEST_ALLOCATOR_H_
#define MATLANE_TESTS_SUPPORT_TEST_ALLOCATOR_H_

#include <memory>
#include <span>
#include <vector>

#include "kernels/check/trial.h"

namespace matlane::kernels {

// Make it with std::make_shared. For one thread.
class TestAllocator : public Allocator, public std::enable_shared_from_this<TestAllocator> {
 public:
  explicit TestAllocator(Backend& backend) : backend_(backend) {}

  // It keeps the host's bytes too, for the reference.
  absl::StatusOr<Buffer> MakeResident(Buffer buffer, Readers readers) override;
  absl::StatusOr<Buffer> MakeResident(Buffer buffer) {
    return MakeResident(std::move(buffer), Readers::kKernelsAndHost);
  }
  absl::StatusOr<Buffer> AllocateIfFree(int64_t bytes) override;
  void MarkEvictable(const std::weak_ptr<Storage>& /*anchor*/, const DerivedKey& /*key*/) override {
  }
  bool communal() const override { return true; }

  // Makes the work's inputs and patterns resident.
  void MakeOperandsResident(Work& work);

  // As RunTrials, but the host's bytes of resident inputs are garbage meanwhile, Segments' offsets
  // aside. With `keep`, so are the results', which are fetched afterwards.
  absl::Status Run(Stream& stream, std::span<Trial> trials, bool keep);

  // A result that a batch will leave on the device, until it is downloaded to `buffer`.
  Buffer Keep(const Buffer& buffer);

  int made_resident() const { return made_resident_; }
  void set_full(bool full) { full_ = full; }

 private:
  Backend& backend_;
  int made_resident_ = 0;
  bool full_ = false;
};

// For a buffer from TestAllocator::Keep.
absl::Status Download(const Buffer& kept);

// Gives all the Gemm trials the b of the first, which must be their second input.
void ShareB(std::span<Trial> trials);

}  // namespace matlane::kernels

#endif  // MATLANE_TESTS_SUPPORT_TEST_ALLOCATOR_H_
