#ifndef MATLANE_BASE_DESCRIPTOR_H_
#define MATLANE_BASE_DESCRIPTOR_H_

#include <unistd.h>

#include <utility>

namespace matlane {

// Owns a file descriptor, or none if it is negative.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.Release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (valid()) close(fd_);
  }

  bool valid() const { return fd_ >= 0; }
  int get() const { return fd_; }
  int Release() { return std::exchange(fd_, -1); }

 private:
  int fd_;
};

}  // namespace matlane

#endif  // MATLANE_BASE_DESCRIPTOR_H_
