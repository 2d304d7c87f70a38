#include "tensor/reserve.h"

#include <utility>
#include <vector>

#include "base/spare_threads.h"
#include "base/status.h"
#include "tensor/sizes.h"

namespace matlane {

namespace {

// Threads are woken and waited for in each round, and so it is longer than between other asks. A
// piece of parts may be three times as large, and go through several passes.
constexpr int64_t kPiecesPerRound = 8;
constexpr int64_t kPiecesOfPartsPerRound = 3;

}  // namespace

absl::StatusOr<DenseTensor> ReserveArray(DType dtype, Shape shape, const Reserve& reserve) {
  RETURN_IF_ERROR(reserve(SatMul(SatProduct(shape), SizeOf(dtype))));
  return DenseTensor::Allocate(dtype, std::move(shape));
}

absl::Status Pacer::Share(int64_t pieces, int64_t own_per_round,
                          absl::FunctionRef<void(int64_t)> body) {
  for (int64_t next = 0; next < pieces;) {
    RETURN_IF_ERROR(Count(kElementsPerAsk));
    next = RunWithSpareThreads(next, pieces, own_per_round, body);
  }
  return absl::OkStatus();
}

absl::Status Pacer::ForPieces(int64_t count, absl::FunctionRef<void(int64_t, int64_t)> body) {
  const auto run = [&](int64_t piece) {
    body(piece * kElementsPerPiece, std::min(count, (piece + 1) * kElementsPerPiece));
  };
  if (count > kElementsPerPiece) {
    return Share(CeilDiv(count, kElementsPerPiece), kPiecesPerRound, run);
  }
  RETURN_IF_ERROR(Count(count));
  if (count > 0) run(0);
  return absl::OkStatus();
}

absl::Status Pacer::ForParts(int64_t count, absl::FunctionRef<int64_t(int64_t)> size,
                             absl::FunctionRef<absl::Status(int64_t, Pacer&)> body) {
  struct Piece {
    std::vector<int64_t> parts;
    int64_t size = 0;
    absl::Status status;
  };
  std::vector<Piece> pieces(1);
  for (int64_t part = 0; part < count; ++part) {
    const int64_t elements = size(part);
    if (elements > kLargestSharedPart) {
      RETURN_IF_ERROR(body(part, *this));
      continue;
    }
    if (pieces.back().size >= kElementsPerPiece) pieces.emplace_back();
    pieces.back().parts.push_back(part);
    pieces.back().size += elements;
  }
  const auto run = [&](Piece& piece, Pacer& pacer) {
    for (const int64_t part : piece.parts) {
      if (piece.status.ok()) piece.status = body(part, pacer);
    }
  };
  if (pieces.size() == 1) {
    run(pieces[0], *this);
  } else {
    const Reserve never_stops = NoLimit;
    RETURN_IF_ERROR(Share(std::ssize(pieces), kPiecesOfPartsPerRound, [&](int64_t i) {
      Pacer unpaced(never_stops);
      run(pieces[i], unpaced);
    }));
  }
  for (const Piece& piece : pieces) RETURN_IF_ERROR(piece.status);
  return absl::OkStatus();
}

}  // namespace matlane
