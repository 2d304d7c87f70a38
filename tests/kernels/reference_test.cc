// The reference is checked against known values by the operator tests. Here it runs the suite's
// own fixed values, and shows that the comparison can fail.

#include <cmath>

#include "kernels/check/samples.h"
#include "kernels/check/self_check.h"
#include "kernels/reference/reference_backend.h"
#include "tests/kernels/backend_suite.h"
#include "tests/support/status_matchers.h"

namespace matlane::kernels {
namespace {

INSTANTIATE_TEST_SUITE_P(Reference, BackendTest,
                         testing::Values(BackendFactory{"reference", NewReferenceBackend}), NameOf);

// The reference, but for one element of each float32 softmax.
class SpoiledBackend final : public Backend, Stream {
 public:
  explicit SpoiledBackend(float (*spoil)(float)) : spoil_(spoil) {}
  const DeviceInfo& info() const override { return reference_->info(); }
  Stream& stream(int /*index*/) override { return *this; }

 private:
  void Run(std::span<Work* const> batch, absl::FunctionRef<void()> pause) override {
    reference_->stream(0).Run(batch, pause);
    for (Work* work : batch) {
      const auto* softmax = std::get_if<Softmax>(&work->steps[0]);
      if (softmax == nullptr || softmax->dtype != DType::kFloat32) continue;
      float& element = work->outputs[0].as<float>()[3];
      element = spoil_(element);
    }
  }

  float (*spoil_)(float);
  std::unique_ptr<Backend> reference_ = NewReferenceBackend();
};

TEST(SelfCheckTest, NamesThePrimitiveThatIsWrong) {
  for (auto spoil : {+[](float x) { return x * 1.0001F; }, +[](float) { return NAN; }}) {
    SpoiledBackend backend(spoil);
    const absl::Status status = SelfCheck(backend);
    EXPECT_THAT(status, HasError(absl::StatusCode::kInternal, "Softmax float32"));
    EXPECT_THAT(status, HasError(absl::StatusCode::kInternal, "element 3"));
  }
}

}  // namespace
}  // namespace matlane::kernels
