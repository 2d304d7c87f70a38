#include "tensor/io/stored_array.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "base/status.h"
#include "tensor/sizes.h"

namespace matlane::io {
namespace {

// What is read between two chances to stop.
constexpr int64_t kPieceBytes = 1 << 20;

absl::Status ReadRowMajor(const Input& input, const StoredArray& array, std::byte* data,
                          const Reserve& reserve) {
  for (int64_t done = 0; done < array.length; done += kPieceBytes) {
    RETURN_IF_ERROR(reserve(0));
    const std::span piece(reinterpret_cast<char*>(data + done),
                          std::min(kPieceBytes, array.length - done));
    RETURN_IF_ERROR(input.Read(array.offset + done, piece));
  }
  return absl::OkStatus();
}

// Reads a piece at a time, and puts each element in its row-major place.
template <typename T>
absl::Status ReadFortranOrder(const Input& input, const StoredArray& array, std::byte* data,
                              const Reserve& reserve) {
  // Axes of length 1 are left out: they would only be stepped over.
  struct Axis {
    int64_t length;
    int64_t stride;
    int64_t index = 0;
  };
  std::vector<Axis> axes;
  int64_t stride = array.length / sizeof(T);
  for (int64_t length : array.shape) {
    if (length > 1) axes.push_back({length, stride /= length});
  }
  RETURN_IF_ERROR(reserve(std::min(kPieceBytes, array.length)));
  std::vector<T> piece;
  int64_t place = 0;
  for (int64_t done = 0; done < array.length; done += kPieceBytes) {
    RETURN_IF_ERROR(reserve(0));
    piece.resize(std::min(kPieceBytes, array.length - done) / sizeof(T));
    RETURN_IF_ERROR(input.Read(array.offset + done,
                               {reinterpret_cast<char*>(piece.data()), piece.size() * sizeof(T)}));
    for (T element : piece) {
      reinterpret_cast<T*>(data)[place] = element;
      for (Axis& axis : axes) {
        place += axis.stride;
        if (++axis.index < axis.length) break;
        place -= axis.stride * std::exchange(axis.index, 0);
      }
    }
  }
  return absl::OkStatus();
}

// The buffer starts with its elements as Narrow. Going backwards overwrites none that is unread.
template <typename Narrow, typename Wide>
absl::Status Widen(const Buffer& buffer, Pacer& pacer) {
  const int64_t count = buffer.size() / sizeof(Wide);
  return pacer.For(count, [&](int64_t step) {
    const int64_t i = count - 1 - step;
    Narrow narrow = 0;
    std::memcpy(&narrow, buffer.data() + i * sizeof(Narrow), sizeof(Narrow));
    const Wide wide = narrow;
    std::memcpy(buffer.data() + i * sizeof(Wide), &wide, sizeof(Wide));
  });
}

absl::Status CheckFitsInt64(std::span<const int64_t> elements) {
  const auto large = std::find_if(elements.begin(), elements.end(), [](auto n) { return n < 0; });
  if (large == elements.end()) return absl::OkStatus();
  return absl::UnimplementedError(
      absl::StrCat("element ", large - elements.begin(), " is ", static_cast<uint64_t>(*large),
                   ", but uint64 is read as int64, which ends at ", kTooLarge));
}

absl::Status ToOwnType(absl::string_view stored, const Buffer& buffer, Pacer& pacer) {
  if (stored == "int16") return Widen<int16_t, int32_t>(buffer, pacer);
  if (stored == "uint16") return Widen<uint16_t, int32_t>(buffer, pacer);
  if (stored == "uint32") return Widen<uint32_t, int64_t>(buffer, pacer);
  if (stored == "uint64") return CheckFitsInt64(buffer.as<const int64_t>());
  return absl::OkStatus();
}

}  // namespace

Description StoredArray::Describe() const {
  if (type == nullptr) return {.dtype = foreign_type, .shape = shape};
  return {.dtype = type->name, .shape = shape, .read_as = type->read_as};
}

absl::StatusOr<DenseTensor> StoredArray::Read(const Input& input, const Reserve& reserve) const {
  if (type == nullptr) {
    return absl::UnimplementedError(absl::StrCat(
        "dtype ", foreign_type,
        " is not supported; save the array as float64, float32, float16, an integer type or bool"));
  }
  const int64_t count = SatProduct(shape);
  const int64_t size = type->size;
  if (SatMul(count, size) != length) {
    return Invalid(type->name, " ", FormatShape(shape), " needs ", SatMul(count, size),
                   " bytes, but the data has ", length);
  }
  ASSIGN_OR_RETURN(const DenseTensor array, ReserveArray(type->read_as, shape, reserve));
  std::byte* data = array.buffer().data();
  RETURN_IF_ERROR((!fortran_order ? ReadRowMajor
                   : size == 1    ? ReadFortranOrder<uint8_t>
                   : size == 2    ? ReadFortranOrder<uint16_t>
                   : size == 4    ? ReadFortranOrder<uint32_t>
                                  : ReadFortranOrder<uint64_t>)(input, *this, data, reserve));
  Pacer pacer(reserve);
  if (big_endian) {
    RETURN_IF_ERROR(
        pacer.For(count, [&](int64_t i) { std::reverse(data + i * size, data + (i + 1) * size); }));
  }
  RETURN_IF_ERROR(ToOwnType(type->name, array.buffer(), pacer));
  // Create checks the bools.
  return DenseTensor::Create(type->read_as, shape, array.buffer());
}

}  // namespace matlane::io
