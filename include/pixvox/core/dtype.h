#pragma once

#include <type_traits>

#include "pixvox/core/error.h"
#include "pixvox/core/real.h"

namespace pixvox {

struct DTypeInfo {
  const char* name;
  char kind;  // NumPy's letter, or 'V' where NumPy lacks the type
  int size;
  const char* buffer_format;
};

inline constexpr DTypeInfo dtype_table[] = {
    {"float16", 'f', 2, "e"}, {"bfloat16", 'V', 2, nullptr}, {"float32", 'f', 4, "f"},
    {"float64", 'f', 8, "d"}, {"int8", 'i', 1, "b"},         {"int16", 'i', 2, "h"},
    {"int32", 'i', 4, "i"},   {"int64", 'i', 8, "q"},        {"uint8", 'u', 1, "B"},
    {"uint16", 'u', 2, "H"},  {"uint32", 'u', 4, "I"},       {"uint64", 'u', 8, "Q"},
    {"bool", 'b', 1, "?"}};
inline constexpr int dtype_count = sizeof(dtype_table) / sizeof(DTypeInfo);

constexpr const DTypeInfo& info(DType dtype) { return dtype_table[static_cast<int>(dtype)]; }

// Calls `visit` with a value of the C++ type that a floating-point dtype stands for.
template <class Visit>
void with_real_type(DType dtype, Visit&& visit) {
  switch (dtype) {
    case DType::f16: return visit(__half{});
    case DType::bf16: return visit(__nv_bfloat16{});
    case DType::f32: return visit(float{});
    case DType::f64: return visit(double{});
    default:
      fail(ErrorKind::argument_type, "dtype is ", info(dtype).name,
           "; expected a floating-point type");
  }
}

// The same for the three types that models compute in.
template <class Visit>
void with_model_type(DType dtype, Visit&& visit) {
  dtype == DType::f16    ? visit(__half{})
  : dtype == DType::bf16 ? visit(__nv_bfloat16{})
                         : visit(float{});
}

// Calls `visit` with std::integral_constant of the listed value that equals `value`.
template <int... Values, class Visit>
void with_constant(int value, Visit&& visit) {
  const bool found =
      ((value == Values ? (visit(std::integral_constant<int, Values>{}), true) : false) || ...);
  if (!found) fail(ErrorKind::argument, "no kernel was built for the size ", value);
}

}  // namespace pixvox
