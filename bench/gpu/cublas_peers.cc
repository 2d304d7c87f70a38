#include <algorithm>

#include "bench/gpu/inputs.h"
#include "bench/gpu/peer.h"
#include "kernels/cuda/runtime/context.h"

namespace matlane::kernels::cuda {
namespace {

// A group as cuBLAS takes it. That is column-major, so `left` is the group's b.
struct BlasGroup {
  int count, m, n, k;
  cublasOperation_t left_op;
  const void* left;
  const void* right;
  void* y;
  int left_leading, right_leading, y_leading;
  int64_t left_stride, right_stride, y_stride;
};

// The plain products of a batch whose groups agree in their dtypes, and have a row-major a.
class BlasBatch {
 public:
  explicit BlasBatch(const PeerOperands& operands)
      : card_(operands.card()), first_(std::get<Gemm>(operands.works()[0].steps[0]).groups[0]) {
    for (size_t i = 0; i < operands.works().size(); ++i) {
      for (const GemmGroup& g : std::get<Gemm>(operands.works()[i].steps[0]).groups) {
        const void* b = operands.Translate(g.b.data, i);
        if (SizeOf(g.b.dtype) != SizeOf(g.a.dtype)) {
          b = card_.CopyToDevice(RandomArray(g.a.dtype, g.count * g.k * g.n).as<const std::byte>());
        }
        const auto narrow = [](int64_t size) { return static_cast<int>(size); };
        groups_.push_back({narrow(g.count), narrow(g.n), narrow(g.m), narrow(g.k),
                           g.b.col_stride == 1 ? CUBLAS_OP_N : CUBLAS_OP_T, b,
                           operands.Translate(g.a.data, i), operands.Translate(g.y.data, i),
                           narrow(std::max(g.b.row_stride, g.b.col_stride)), narrow(g.a.row_stride),
                           narrow(g.y.row_stride), g.b.batch_stride, g.a.batch_stride,
                           g.y.batch_stride});
      }
    }
  }

  // cuBLAS has no epilogue, no uint8 and no mixed operands. It is then timed without them.
  bool same_result() const {
    return first_.a.dtype == input() && first_.b.dtype == input() && first_.bias.data == nullptr &&
           first_.scale.data == nullptr && first_.activation == Activation::kNone;
  }

  // Whether there are several groups, and a call with arrays of pointers may take their members.
  bool CanJoin() const {
    bool aligned = true;
    ForEachMember([&](auto... pointers) {
      aligned = aligned && ((reinterpret_cast<uintptr_t>(pointers) % 16 == 0) && ...);
    });
    return aligned && groups_.size() > 1;
  }

  bool HasOneShape() const {
    return std::all_of(groups_.begin(), groups_.end(), [&](const BlasGroup& g) {
      return g.m == groups_[0].m && g.n == groups_[0].n && g.k == groups_[0].k;
    });
  }

  Enqueue CallPerGroup(cublasGemmAlgo_t algorithm) const {
    return [*this, algorithm]() -> absl::Status {
      const cudaDataType in = LibraryType(input());
      const cudaDataType out = LibraryType(first_.y.dtype);
      for (const BlasGroup& g : groups_) {
        if (g.count == 1) {
          RETURN_IF_CUDA_ERROR(cublasGemmEx, card_.blas(), g.left_op, CUBLAS_OP_N, g.m, g.n, g.k,
                               one_.get(), g.left, in, g.left_leading, g.right, in, g.right_leading,
                               zero_.get(), g.y, out, g.y_leading, compute(), algorithm);
          continue;
        }
        RETURN_IF_CUDA_ERROR(cublasGemmStridedBatchedEx, card_.blas(), g.left_op, CUBLAS_OP_N, g.m,
                             g.n, g.k, one_.get(), g.left, in, g.left_leading, g.left_stride,
                             g.right, in, g.right_leading, g.right_stride, zero_.get(), g.y, out,
                             g.y_leading, g.y_stride, g.count, compute(), algorithm);
      }
      return absl::OkStatus();
    };
  }

  Enqueue PointerArrayCall() const {
    return [*this, members = UploadPointers()] {
      const BlasGroup& g = groups_[0];
      const cudaDataType type = LibraryType(input());
      return Check(
          cublasGemmBatchedEx(card_.blas(), g.left_op, CUBLAS_OP_N, g.m, g.n, g.k, one_.get(),
                              members.lefts, type, g.left_leading, members.rights, type,
                              g.right_leading, zero_.get(), members.ys, type, g.y_leading,
                              members.count, compute(), CUBLAS_GEMM_DEFAULT),
          "cublasGemmBatchedEx");
    };
  }

  // For the dtypes whose scalars are float32.
  Enqueue GroupedCall() const {
    const size_t size = groups_.size();
    return [card = &card_, members = UploadPointers(), type = LibraryType(input()),
            compute = compute(), left_ops = Column(&BlasGroup::left_op),
            right_ops = std::vector(size, CUBLAS_OP_N), m = Column(&BlasGroup::m),
            n = Column(&BlasGroup::n), k = Column(&BlasGroup::k),
            left_leading = Column(&BlasGroup::left_leading),
            right_leading = Column(&BlasGroup::right_leading),
            y_leading = Column(&BlasGroup::y_leading), counts = Column(&BlasGroup::count),
            ones = std::vector<float>(size, 1), zeros = std::vector<float>(size)] {
      return Check(cublasGemmGroupedBatchedEx(
                       card->blas(), left_ops.data(), right_ops.data(), m.data(), n.data(),
                       k.data(), ones.data(), members.lefts, type, left_leading.data(),
                       members.rights, type, right_leading.data(), zeros.data(), members.ys, type,
                       y_leading.data(), static_cast<int>(counts.size()), counts.data(), compute),
                   "cublasGemmGroupedBatchedEx");
    };
  }

 private:
  struct Members {
    const void* const* lefts;
    const void* const* rights;
    void* const* ys;
    int count;
  };

  DType input() const { return IsFloat(first_.a.dtype) ? first_.a.dtype : DType::kInt8; }

  cublasComputeType_t compute() const {
    if (input() == DType::kInt8) return CUBLAS_COMPUTE_32I;
    if (input() == DType::kFloat64) return CUBLAS_COMPUTE_64F;
    return first_.allow_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
  }

  template <typename T>
  std::vector<T> Column(T BlasGroup::*field) const {
    std::vector<T> column;
    column.reserve(groups_.size());
    for (const BlasGroup& g : groups_) column.push_back(g.*field);
    return column;
  }

  template <typename Visit>
  void ForEachMember(Visit visit) const {
    const int64_t size = SizeOf(input());
    for (const BlasGroup& g : groups_) {
      for (int64_t i = 0; i < g.count; ++i) {
        visit(static_cast<const std::byte*>(g.left) + i * g.left_stride * size,
              static_cast<const std::byte*>(g.right) + i * g.right_stride * size,
              static_cast<std::byte*>(g.y) + i * g.y_stride * size);
      }
    }
  }

  Members UploadPointers() const {
    std::vector<const void*> lefts;
    std::vector<const void*> rights;
    std::vector<void*> ys;
    ForEachMember([&](const void* left, const void* right, void* y) {
      lefts.push_back(left);
      rights.push_back(right);
      ys.push_back(y);
    });
    return {card_.Upload(lefts), card_.Upload(rights), card_.Upload(ys),
            static_cast<int>(ys.size())};
  }

  Card& card_;
  GemmGroup first_;
  LibraryScalar one_{input(), 1};
  LibraryScalar zero_{input(), 0};
  std::vector<BlasGroup> groups_;
};

}  // namespace

std::vector<Peer> CublasCallPerGroup(const PeerOperands& operands) {
  return {{"a cuBLAS call each", BlasBatch(operands).CallPerGroup(CUBLAS_GEMM_DEFAULT)}};
}

std::vector<Peer> CublasPeers(const PeerOperands& operands) {
  const BlasBatch batch(operands);
  const bool same = batch.same_result();
  const std::string name = same ? "cuBLAS" : "cuBLAS's plain product";
  std::vector<Peer> peers = {
      {name, batch.CallPerGroup(CUBLAS_GEMM_DEFAULT), same},
      {name + ", autotuned", batch.CallPerGroup(CUBLAS_GEMM_AUTOTUNE), same}};
  if (!batch.CanJoin()) return peers;
  if (batch.HasOneShape()) {
    peers.push_back({name + ", pointer array", batch.PointerArrayCall(), same});
  } else {
    peers.push_back({name + ", grouped", batch.GroupedCall(), same});
  }
  return peers;
}

}  // namespace matlane::kernels::cuda
