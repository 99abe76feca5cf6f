#pragma once

#include "pixvox/fields/features.h"

namespace pixvox::fields {

// Features, and in a second-order pass their slopes, which have the same shape.
struct DualFeatures {
  Features values;
  Features slopes;
};

// Features with their derivatives along up to two directions, as 1, 2 or 4 parts of one layout.
// Part p is differentiated along direction d if bit d of p is set, so the parts of a value make a
// float, a Dual or a HyperDual.
struct Jet {
  static constexpr int max_directions = 2;

  Features values;
  int n_parts = 1;
  void* slopes[(1 << max_directions) - 1] = {};  // the memory of parts 1 to 3

  PIXVOX_SHARED Features operator[](int part) const {
    Features features = values;
    if (part) features.values.data = slopes[part - 1];
    return features;
  }
  // The derivative along all directions, which is a pass's result.
  PIXVOX_SHARED Features last() const { return (*this)[n_parts - 1]; }

  PIXVOX_SHARED Jet row_range(int64_t begin, int64_t count) const {
    Jet range{values.row_range(begin, count), n_parts};
    for (int part = 1; part < n_parts; ++part)
      range.slopes[part - 1] = (*this)[part].row_range(begin, count).values.data;
    return range;
  }

  // `i` is an offset. These do not apply the scale.
  template <class Number>
  PIXVOX_SHARED Number get(int64_t i, int first_part = 0) const {
    if constexpr (parts_in<Number> == 1) {
      return (*this)[first_part].values[i];
    } else {
      using Half = decltype(Number::value);
      return {get<Half>(i, first_part), get<Half>(i, first_part + parts_in<Half>)};
    }
  }
  template <class Number>
  PIXVOX_SHARED void set(int64_t i, Number number, int first_part = 0) const {
    if constexpr (parts_in<Number> == 1) {
      (*this)[first_part].values.set(i, number);
    } else {
      set(i, number.value, first_part);
      set(i, number.slope, first_part + parts_in<Number> / 2);
    }
  }
};

// Calls `visit` with a value of the number type that has so many parts.
#ifndef __CUDACC_RTC__
template <class Visit>
void with_number_type(int n_parts, Visit&& visit) {
  n_parts == 1 ? visit(float{}) : n_parts == 2 ? visit(Dual{}) : visit(HyperDual{});
}
#endif

// How the parameters move along each direction: f32 arrays like them, or null where they do not.
struct ParamDirections {
  Reals along[Jet::max_directions];

  PIXVOX_SHARED ParamDirections from(int64_t first) const {
    return {{along[0].from(first), along[1].from(first)}};
  }
};

// to += from, in any two layouts.
struct AddFeatures {
  Features from;
  Features to;

  PIXVOX_SHARED void element(int64_t row, int column) const {
    to.set(row, column, to.get(row, column) + from.get(row, column));
  }
};
PIXVOX_OPERATION(AddFeatures);

}  // namespace pixvox::fields
