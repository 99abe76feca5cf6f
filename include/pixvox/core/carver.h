#pragma once

#include "pixvox/core/scalar.h"

namespace pixvox {

// Cuts an operation's scratch into arrays. On a null pointer, it only measures them.
class Carver {
 public:
  explicit Carver(void* scratch) : start_(reinterpret_cast<uintptr_t>(scratch)) {}

  template <class T>
  T* take(int64_t count) {
    T* taken = static_cast<T*>(rest());
    bytes_ += round_up(count * sizeof(T), 256);
    return taken;
  }
  // What follows the arrays taken so far.
  void* rest() const { return reinterpret_cast<void*>(start_ + bytes_); }
  int64_t bytes() const { return bytes_; }

 private:
  uintptr_t start_;
  int64_t bytes_ = 0;
};

}  // namespace pixvox
