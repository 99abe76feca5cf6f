// Kernels compiled at run time.
#pragma once

#include <functional>
#include <string>

#include "pixvox/core/device.h"

struct CUkern_st;

namespace pixvox {

// Returns machine code for a compute capability, or nothing once it has logged why it cannot.
// `is_requested` tells whether the user asked for this kernel, and so should hear of a failure.
using Compiler = std::function<std::string(const std::string& source, int compute_capability,
                                           bool is_requested)>;
void set_compiler(Compiler compiler);

// The source's `extern "C"` kernel of this name, or null if it cannot be compiled or loaded. It may
// use all of a block's shared memory, and stays loaded, since graphs may hold it.
CUkern_st* compiled_kernel(const std::string& source, Device device, bool is_requested,
                           const char* name = "pixvox_kernel");

// A C++ literal with exactly this value, for generated source. There is no overload for text.
std::string literal(float value);
std::string literal(bool value);
template <class T>
  requires std::is_integral_v<T>
std::string literal(T value) {
  return std::to_string(value);
}

// "{a, b, c}"
template <class... Parts>
std::string braced(const std::string& first, const Parts&... rest) {
  return (("{" + first) + ... + (", " + rest)) + "}";
}

// "Type{3}"
template <class Enum>
std::string enumerator(const char* type, Enum value) {
  return type + braced(literal(static_cast<int>(value)));
}

}  // namespace pixvox
