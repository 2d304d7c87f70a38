#include <memory>

#include "bench/gpu/peer.h"
#include "kernels/cuda/runtime/context.h"
#include "kernels/cuda/runtime/sparse_descriptors.h"

namespace matlane::kernels::cuda {
namespace {

constexpr auto kNoTranspose = CUSPARSE_OPERATION_NON_TRANSPOSE;

using VectorDescriptor = Owned<cusparseDnVecDescr_t, cusparseDestroyDnVec>;

// Products on one square pattern, with contiguous dense rows. Pointers are the device's. Each call
// has descriptors and a buffer of its own, since preprocessing writes to both.
class SparseProducts {
 public:
  SparseProducts(Card& card, const Pattern& pattern, DType dtype, int64_t width)
      : card_(card),
        pattern_(pattern),
        dtype_(dtype),
        width_(width),
        offsets_(card.Upload<int32_t>({pattern.offsets().begin(), pattern.offsets().end()})),
        columns_(card.Upload<int32_t>({pattern.columns().begin(), pattern.columns().end()})) {}

  absl::StatusOr<Enqueue> Sddmm(const void* a, const void* b, void* values, double alpha) const {
    ASSIGN_OR_RETURN(const auto sparse, Shared(Compressed(values)));
    ASSIGN_OR_RETURN(const auto left, Shared(Rows(a)));
    ASSIGN_OR_RETURN(const auto right, Shared(Rows(b)));
    const auto call = [=, *this, scale = LibraryScalar(dtype_, alpha)](auto routine, auto last) {
      return Check(routine(card_.sparse(), kNoTranspose, CUSPARSE_OPERATION_TRANSPOSE, scale.get(),
                           left->get(), right->get(), zero_.get(), sparse->get(), compute(),
                           CUSPARSE_SDDMM_ALG_DEFAULT, last),
                   "cusparseSDDMM");
    };
    return Prepare(call, cusparseSDDMM_bufferSize, cusparseSDDMM_preprocess, cusparseSDDMM);
  }

  std::vector<Peer> EverySpmm(void* values, const void* b, void* y) const {
    // cuSPARSE is known to be inaccurate in the half types.
    const bool same = !IsHalf(dtype_);
    const auto spmm = [&](const char* name, absl::StatusOr<SparseDescriptor> a, auto algorithm) {
      return Peer{name, Spmm(std::move(a), b, y, algorithm), same};
    };
    if (pattern_.block_size() > 1) {
      return {spmm("SpMM BSR_ALG1", Compressed(values), CUSPARSE_SPMM_BSR_ALG1)};
    }
    const int32_t* rows = UploadRowIndices();
    std::vector<Peer> peers = {
        spmm("SpMM CSR_ALG1", Compressed(values), CUSPARSE_SPMM_CSR_ALG1),
        spmm("SpMM CSR_ALG2", Compressed(values), CUSPARSE_SPMM_CSR_ALG2),
        spmm("SpMM CSR_ALG3", Compressed(values), CUSPARSE_SPMM_CSR_ALG3),
        spmm("SpMM COO_ALG1", Coordinates(rows, values), CUSPARSE_SPMM_COO_ALG1),
        spmm("SpMM COO_ALG2", Coordinates(rows, values), CUSPARSE_SPMM_COO_ALG2),
        spmm("SpMM COO_ALG3", Coordinates(rows, values), CUSPARSE_SPMM_COO_ALG3),
        spmm("SpMM COO_ALG4", Coordinates(rows, values), CUSPARSE_SPMM_COO_ALG4)};
    if (width_ > 1) return peers;
    const auto spmv = [&](const char* name, absl::StatusOr<SparseDescriptor> a, auto algorithm) {
      peers.push_back({name, Spmv(std::move(a), b, y, algorithm), same});
    };
    spmv("SpMV CSR_ALG1", Compressed(values), CUSPARSE_SPMV_CSR_ALG1);
    spmv("SpMV CSR_ALG2", Compressed(values), CUSPARSE_SPMV_CSR_ALG2);
    spmv("SpMV COO_ALG1", Coordinates(rows, values), CUSPARSE_SPMV_COO_ALG1);
    spmv("SpMV COO_ALG2", Coordinates(rows, values), CUSPARSE_SPMV_COO_ALG2);
    return peers;
  }

 private:
  template <typename Descriptor>
  static absl::StatusOr<std::shared_ptr<Descriptor>> Shared(absl::StatusOr<Descriptor> made) {
    RETURN_IF_ERROR(made.status());
    return std::make_shared<Descriptor>(*std::move(made));
  }

  // A routine, its query of the buffer's size and its preprocessing differ in the last argument.
  absl::StatusOr<Enqueue> Prepare(const auto& call, auto buffer_size, auto preprocess,
                                  auto routine) const {
    size_t bytes = 0;
    RETURN_IF_ERROR(call(buffer_size, &bytes));
    void* buffer = card_.Allocate(static_cast<int64_t>(bytes));
    // Preprocessing is optional, so an algorithm that has none still takes part.
    call(preprocess, buffer).IgnoreError();
    return [=] { return call(routine, buffer); };
  }

  absl::StatusOr<Enqueue> Spmm(absl::StatusOr<SparseDescriptor> a, const void* b, void* y,
                               cusparseSpMMAlg_t algorithm) const {
    ASSIGN_OR_RETURN(const auto sparse, Shared(std::move(a)));
    ASSIGN_OR_RETURN(const auto right, Shared(Rows(b)));
    ASSIGN_OR_RETURN(const auto result, Shared(Rows(y)));
    const auto call = [=, *this](auto routine, auto last) {
      return Check(routine(card_.sparse(), kNoTranspose, kNoTranspose, one_.get(), sparse->get(),
                           right->get(), zero_.get(), result->get(), compute(), algorithm, last),
                   "cusparseSpMM");
    };
    return Prepare(call, cusparseSpMM_bufferSize, cusparseSpMM_preprocess, cusparseSpMM);
  }

  absl::StatusOr<Enqueue> Spmv(absl::StatusOr<SparseDescriptor> a, const void* x, void* y,
                               cusparseSpMVAlg_t algorithm) const {
    ASSIGN_OR_RETURN(const auto sparse, Shared(std::move(a)));
    ASSIGN_OR_RETURN(const auto right, Shared(Vector(x)));
    ASSIGN_OR_RETURN(const auto result, Shared(Vector(y)));
    const auto call = [=, *this](auto routine, auto last) {
      return Check(routine(card_.sparse(), kNoTranspose, one_.get(), sparse->get(), right->get(),
                           zero_.get(), result->get(), compute(), algorithm, last),
                   "cusparseSpMV");
    };
    return Prepare(call, cusparseSpMV_bufferSize, cusparseSpMV_preprocess, cusparseSpMV);
  }

  absl::StatusOr<SparseDescriptor> Compressed(const void* values) const {
    return Describe({pattern_.rows, pattern_.cols, pattern_.entries(), pattern_.block_rows,
                     offsets_, columns_, values, dtype_});
  }

  absl::StatusOr<SparseDescriptor> Coordinates(const int32_t* rows, void* values) const {
    SparseDescriptor descriptor;
    RETURN_IF_CUDA_ERROR(cusparseCreateCoo, descriptor.out(), pattern_.rows, pattern_.cols,
                         pattern_.entries(), const_cast<int32_t*>(rows), columns_, values,
                         CUSPARSE_INDEX_32I, CUSPARSE_INDEX_BASE_ZERO, LibraryType(dtype_));
    return descriptor;
  }

  absl::StatusOr<DenseDescriptor> Rows(const void* data) const {
    return Describe(
        DenseOperand{pattern_.rows * pattern_.block_rows, width_, width_, data, dtype_});
  }

  absl::StatusOr<VectorDescriptor> Vector(const void* data) const {
    VectorDescriptor descriptor;
    RETURN_IF_CUDA_ERROR(cusparseCreateDnVec, descriptor.out(), pattern_.rows,
                         const_cast<void*>(data), LibraryType(dtype_));
    return descriptor;
  }

  const int32_t* UploadRowIndices() const {
    std::vector<int32_t> rows;
    for (int32_t row = 0; row < pattern_.rows; ++row) rows.resize(pattern_.offsets()[row + 1], row);
    return card_.Upload(rows);
  }

  cudaDataType compute() const { return dtype_ == DType::kFloat64 ? CUDA_R_64F : CUDA_R_32F; }

  Card& card_;
  Pattern pattern_;
  DType dtype_;
  int64_t width_;
  int32_t* offsets_;
  int32_t* columns_;
  LibraryScalar one_{dtype_, 1};
  LibraryScalar zero_{dtype_, 0};
};

// cuSPARSE has no SDDMM in bfloat16, so it reads those bytes as float16.
DType SddmmType(DType dtype) { return dtype == DType::kBFloat16 ? DType::kFloat16 : dtype; }

}  // namespace

std::vector<Peer> SddmmPeers(const PeerOperands& operands) {
  const auto& op = std::get<Sddmm>(operands.works()[0].steps[0]);
  const DType dtype = SddmmType(op.a.dtype);
  const SparseProducts products(operands.card(), *op.pattern, dtype, op.width);
  return {{dtype == op.a.dtype ? "SDDMM" : "SDDMM in float16",
           products.Sddmm(operands.Translate(op.a.data), operands.Translate(op.b.data),
                          operands.Translate(op.y), op.alpha),
           dtype == op.a.dtype}};
}

std::vector<Peer> SpmmPeers(const PeerOperands& operands) {
  const auto& op = std::get<Spmm>(operands.works()[0].steps[0]);
  return SparseProducts(operands.card(), *op.pattern, op.b.dtype, op.width)
      .EverySpmm(operands.Translate(op.values), operands.Translate(op.b.data),
                 operands.Translate(op.y));
}

std::vector<Peer> AttentionPeers(const PeerOperands& operands) {
  const auto& op = std::get<Attention>(operands.works()[0].steps[0]);
  Card& card = operands.card();
  const SparseProducts products(card, *op.pattern, SddmmType(op.dtype), op.depth);
  const int64_t bytes = op.pattern->value_count() * SizeOf(op.dtype);
  std::byte* scores = card.Allocate(bytes);
  std::byte* weights = card.Allocate(bytes);
  MUST_CALL(cudaMemsetAsync, scores, 0, bytes, card.stream());
  const auto sddmm =
      products.Sddmm(operands.Translate(op.q), operands.Translate(op.k), scores, op.scale);
  if (!sddmm.ok()) return {{"SDDMM", sddmm}};

  std::vector<Peer> chains =
      products.EverySpmm(weights, operands.Translate(op.v), operands.Translate(op.y));
  for (Peer& chain : chains) {
    chain.name = "SDDMM, a copy, " + chain.name;
    chain.same_result = false;
    if (!chain.enqueue.ok()) continue;
    chain.enqueue = [=, &card, spmm = *chain.enqueue] {
      RETURN_IF_ERROR((*sddmm)());
      RETURN_IF_ERROR(card.EnqueueCopy(scores, weights, bytes));
      return spmm();
    };
  }
  return chains;
}

}  // namespace matlane::kernels::cuda
