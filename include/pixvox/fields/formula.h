// A user's encoding or loss, as a straight-line program on a few slots, which are its registers.
// The interpreter takes any number type, so it runs on every back end, and dual numbers give its
// derivatives.
#pragma once

#include "pixvox/core/dual.h"
#include "pixvox/core/operation.h"

namespace pixvox::fields {

enum class FormulaOp : uint8_t {
  input,
  constant,
  output,
  add,
  subtract,
  multiply,
  divide,
  less,
  where,
  floor,
  sqrt,
  exp,
  log,
  sin,
  cos,
  tanh
};

struct FormulaStep {
  FormulaOp op;
  uint8_t out, a, b;  // slots
  float constant;     // or the number of an input or output, or the slot of `where`'s condition
};

template <FormulaOp Op>
PIXVOX_SHARED float elementary(float x) {
  return Op == FormulaOp::sqrt  ? sqrtf(x)
         : Op == FormulaOp::exp ? expf(x)
         : Op == FormulaOp::log ? logf(x)
                                : tanhf(x);
}

template <FormulaOp Op, class T>
PIXVOX_SHARED DualOf<T> elementary(DualOf<T> x) {
  const T y = elementary<Op>(x.value);
  // A zero slope stays zero, even where the derivative is infinite.
  const bool is_still = is_zero(x.slope);
  const T rate = Op == FormulaOp::sqrt  ? T(0.5f) / y
                 : Op == FormulaOp::exp ? y
                 : Op == FormulaOp::log ? T(1.f) / x.value
                                        : 1.f - y * y;
  return {y, is_still ? x.slope : rate * x.slope};
}

inline constexpr int formula_slots = 32;

// The interpreter. It has the interface of Basis, with all inputs in one group.
template <class Steps>
struct FormulaIn {
  int n_steps;
  Steps steps;

  PIXVOX_SHARED int n_groups(int) const { return 1; }
  PIXVOX_SHARED int group_of(int) const { return 0; }
  PIXVOX_SHARED bool is_sparse() const { return false; }

  template <class Input, class Emit>
  PIXVOX_SHARED void expand(int, Input&& input, Emit&& emit) const {
    using Number = decltype(input(0));
    Number slots[formula_slots] = {};
    PIXVOX_UNROLL_IF_FIXED
    for (int i = 0; i < n_steps; ++i) {
      const FormulaStep step = steps[i];
      const int index = saturate_to_int(step.constant);
      const Number a = slots[step.a], b = slots[step.b];
      Number& out = slots[step.out];
      Number unused;
      switch (step.op) {
        case FormulaOp::input: out = input(index); break;
        case FormulaOp::constant: out = step.constant; break;
        case FormulaOp::output: emit(index, a); break;
        case FormulaOp::add: out = a + b; break;
        case FormulaOp::subtract: out = a - b; break;
        case FormulaOp::multiply: out = a * b; break;
        case FormulaOp::divide: out = a / b; break;
        case FormulaOp::less: out = value_of(a) < value_of(b) ? 1.f : 0.f; break;
        case FormulaOp::where: out = value_of(slots[index]) != 0 ? a : b; break;
        case FormulaOp::floor: out = floorf(value_of(a)); break;
        case FormulaOp::sqrt: out = elementary<FormulaOp::sqrt>(a); break;
        case FormulaOp::exp: out = elementary<FormulaOp::exp>(a); break;
        case FormulaOp::log: out = elementary<FormulaOp::log>(a); break;
        case FormulaOp::sin: sin_cos_pi(1 / pi * a, out, unused); break;
        case FormulaOp::cos: sin_cos_pi(1 / pi * a, unused, out); break;
        case FormulaOp::tanh: out = elementary<FormulaOp::tanh>(a); break;
      }
    }
  }
};

template <int Capacity>
using FormulaOf = FormulaIn<FormulaStep[Capacity]>;

inline constexpr int max_formula_steps = 2048;
using Formula = FormulaOf<max_formula_steps>;
// With its steps in the memory of the device that runs it.
using PlacedFormula = FormulaIn<const FormulaStep*>;

// Copies steps to device memory. They travel as kernel arguments, so that a CUDA graph records
// their values.
struct PlaceSteps {
  static constexpr int capacity = 256;
  FormulaOf<capacity> part;
  FormulaStep* out;

  PIXVOX_SHARED void element(int64_t i) const { out[i] = part.steps[i]; }
};
PIXVOX_OPERATION(PlaceSteps);

}  // namespace pixvox::fields
