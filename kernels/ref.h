#ifndef MATLANE_KERNELS_REF_H_
#define MATLANE_KERNELS_REF_H_

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace matlane::kernels {

// One of a Work's buffers.
struct ValueId {
  enum class Role : uint8_t { kNone, kInput, kScratch, kOutput };

  Role role = Role::kNone;
  int32_t index = 0;

  bool operator==(const ValueId&) const = default;
};

// What a step holds in place of a pointer: a value, and a place in it. Passes and devices with
// memory of their own go by those two. Once it is bound to host memory, it serves as a T*.
template <typename T>
struct Ref {
  // An operand that is absent or empty.
  Ref() = default;
  Ref(std::nullptr_t) {}
  explicit Ref(ValueId value, int64_t offset = 0) : value(value), offset(offset) {}
  template <typename Other>
  Ref(const Ref<Other>& other) : value(other.value), offset(other.offset), address(other.address) {}

  // For a kernel's own use: it names no value.
  static Ref BoundTo(T* host) {
    Ref ref;
    ref.address = reinterpret_cast<std::byte*>(const_cast<std::remove_const_t<T>*>(host));
    return ref;
  }

  bool present() const { return value.role != ValueId::Role::kNone; }

  // An absent one stays so.
  Ref Advanced(int64_t bytes) const {
    Ref moved = *this;
    if (present()) moved.offset += bytes;
    if (address != nullptr) moved.address += bytes;
    return moved;
  }

  operator T*() const {
    assert(address != nullptr || !present());
    return reinterpret_cast<T*>(address);
  }
  template <typename Element>
  explicit operator Element*() const {
    return static_cast<Element*>(operator T*());
  }

  ValueId value;
  // In bytes.
  int64_t offset = 0;
  // Null until it is bound, and after that if the value is not on the host.
  std::byte* address = nullptr;
};

using InputRef = Ref<const void>;
using OutputRef = Ref<void>;

}  // namespace matlane::kernels

#endif  // MATLANE_KERNELS_REF_H_
