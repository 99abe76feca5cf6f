// Gathering and reducing rows of features. Each result is computed by one thread, which takes its
// inputs in a fixed order, so there are no atomics and results repeat exactly.
#pragma once

#include "pixvox/core/launch.h"
#include "pixvox/core/packed_rows.h"
#include "pixvox/core/view.h"
#include "pixvox/sparse/links.h"

namespace pixvox::sparse {

inline DType arithmetic_dtype(DType dtype) { return dtype == DType::f64 ? dtype : DType::f32; }
inline int arithmetic_size(DType dtype) { return info(arithmetic_dtype(dtype)).size; }

template <class Visit>
void with_arithmetic_type(DType dtype, Visit&& visit) {
  dtype == DType::f64 ? visit(double{}) : visit(float{});
}

// to[i] = from[rows[i]], for any dtype. Where rows[i] is -1, and past `from_bytes`, it is zeros.
// Floor: the bytes read and written.
struct GatherRows {
  const void* from;
  const int32_t* rows;  // null for 0, 1, 2, ...
  void* to;
  int64_t count;
  int64_t from_bytes, to_bytes;  // of a row
  int64_t from_pitch, to_pitch;  // bytes between rows

  template <class Word>
  PIXVOX_SHARED void element(int64_t row, int64_t word) const {
    const int64_t source = rows ? rows[row] : row, at = word * sizeof(Word);
    Word value = {};
    if (source >= 0 && at < from_bytes)
      value =
          *reinterpret_cast<const Word*>(static_cast<const char*>(from) + source * from_pitch + at);
    *reinterpret_cast<Word*>(static_cast<char*>(to) + row * to_pitch + at) = value;
  }
};
PIXVOX_OPERATION(GatherRows);

struct CountLinks {
  Links links;
  int32_t* counts;

  PIXVOX_SHARED void element(int64_t row) const { counts[row] = links.count(row); }
};
PIXVOX_OPERATION(CountLinks);

// Partial sums or maxima, in the arithmetic type. Split s of a long list takes every `splits`-th
// link from s on.
struct Partials {
  void* values;      // [rows, splits, channels]
  int32_t* winners;  // the same, for maxima
  int64_t splits;
};

template <class Real, int N, bool IsMax>
struct Accumulator {
  Pack<Real, N> values;
  int32_t winners[N];

  PIXVOX_SHARED Accumulator() {
    PIXVOX_UNROLL
    for (int i = 0; i < N; ++i) values[i] = 0, winners[i] = -1;
  }

  // NaN beats any number, and ties go to the lower row.
  PIXVOX_SHARED void add(int i, Real value, int32_t row) {
    if constexpr (IsMax) {
      const Real best = values[i];
      const bool is_nan = value != value, was_nan = best != best;
      const bool ties = value == best || (is_nan && was_nan);
      if (winners[i] < 0 || (ties ? row < winners[i] : is_nan || value > best))
        values[i] = value, winners[i] = row;
    } else {
      values[i] += value;
    }
  }

  PIXVOX_SHARED void store(const Partials& partials, int64_t at) const {
    PIXVOX_UNROLL
    for (int i = 0; i < N; ++i) {
      static_cast<Real*>(partials.values)[at + i] = values[i];
      if (IsMax) partials.winners[at + i] = winners[i];
    }
  }
};

// out[row] = the sum or maximum of the linked rows of `in`; 0 if there are none. A thread takes one
// pack of channels of one split of a row. All pointers after `out` are optional.
struct ReduceRows {
  Links links;
  DType dtype;
  int64_t channels;
  const void* in;
  void* out;
  int32_t* winners;       // [rows, channels]; asks for the maximum, and gets the row it came from
  const int32_t* counts;  // of each result row, to divide it by
  const int32_t* source_counts;   // of each input row, to divide it by
  const int32_t* source_winners;  // a value counts only for the result row named here
  // Each term is multiplied by a row of these: factor_rows[i] if given, else in a table the
  // offset's number, and in lists the source's.
  const void* factors;
  const int32_t* factor_rows;
  const void* bias;
  Partials partials;  // where the sums go instead, if there is more than one split

  template <class Visit>
  void with_types(Visit&& visit) const {
    with_packs(
        dtype, channels,
        [&](auto value, auto width) {
          winners ? visit(value, width, std::true_type{}) : visit(value, width, std::false_type{});
        },
        in, out, factors);
  }

  template <class T, class Width, class IsMax>
  PIXVOX_SHARED void element(int64_t row_split, int64_t pack) const {
    constexpr int N = Width::value;
    using Real = Arithmetic<T>;
    const bool is_split = partials.splits > 1;
    const int64_t row = is_split ? row_split / partials.splits : row_split, channel = pack * N;
    Accumulator<Real, N, IsMax::value> total;
    const int64_t end = links.end(row),
                  first = links.begin(row) + row_split - row * partials.splits;
    for (int64_t link = first; link < end; link += partials.splits) {
      const int32_t source = links.source(row, link);
      if (source < 0) continue;
      Pack<Real, N> term = load_widened<N, T>(in, source * channels + channel);
      if constexpr (!IsMax::value) weigh<T>(term, row, link, source, channel);
      PIXVOX_UNROLL
      for (int i = 0; i < N; ++i) total.add(i, term[i], source);
    }
    if (is_split) return total.store(partials, row_split * channels + channel);
    finish<T>(total, row, channel);
  }

  template <class T, class Real, int N>
  PIXVOX_SHARED void weigh(Pack<Real, N>& term, int64_t row, int64_t link, int32_t source,
                           int64_t channel) const {
    if (links.weights || source_counts) {
      const Real weight =
          links.weights ? Real(links.weight(row, link)) : 1 / Real(source_counts[source]);
      PIXVOX_UNROLL
      for (int i = 0; i < N; ++i) term[i] *= weight;
    }
    if (factors) {
      const int64_t factor_row = factor_rows ? factor_rows[link] : links.is_table() ? link : source;
      const Pack<Real, N> factor = load_widened<N, T>(factors, factor_row * channels + channel);
      PIXVOX_UNROLL
      for (int i = 0; i < N; ++i) term[i] *= factor[i];
    }
    if (source_winners) {
      PIXVOX_UNROLL
      for (int i = 0; i < N; ++i)
        if (source_winners[source * channels + channel + i] != row) term[i] = 0;
    }
  }

  template <class T, class Real, int N, bool IsMax>
  PIXVOX_SHARED void finish(Accumulator<Real, N, IsMax>& total, int64_t row,
                            int64_t channel) const {
    const int64_t at = row * channels + channel;
    PIXVOX_UNROLL
    for (int i = 0; i < N; ++i) {
      if (IsMax) winners[at + i] = total.winners[i];
      if (!IsMax && counts) total.values[i] /= greater(counts[row], 1);
      if (!IsMax && bias) total.values[i] += widened(static_cast<const T*>(bias)[channel + i]);
    }
    store_rounded<T>(out, at, total.values);
  }
};
PIXVOX_OPERATION(ReduceRows);

// Merges the splits of `from` into the fewer of `reduction.partials`, or if that has only one, into
// the reduction's result.
struct MergePartials {
  ReduceRows reduction;
  Partials from;

  template <class Visit>
  void with_types(Visit&& visit) const {
    with_real_type(reduction.dtype, [&](auto value) {
      reduction.winners ? visit(value, std::true_type{}) : visit(value, std::false_type{});
    });
  }

  template <class T, class IsMax>
  PIXVOX_SHARED void element(int64_t row_split, int64_t channel) const {
    using Real = Arithmetic<T>;
    const Partials& to = reduction.partials;
    const int64_t row = row_split / to.splits;
    Accumulator<Real, 1, IsMax::value> total;
    for (int64_t split = row_split % to.splits; split < from.splits; split += to.splits) {
      const int64_t at = (row * from.splits + split) * reduction.channels + channel;
      const int32_t winner = IsMax::value ? from.winners[at] : 0;
      if (winner >= 0) total.add(0, static_cast<const Real*>(from.values)[at], winner);
    }
    if (to.splits > 1) return total.store(to, row_split * reduction.channels + channel);
    reduction.finish<T>(total, row, channel);
  }
};
PIXVOX_OPERATION(MergePartials);

// The gradient of a maximum, given whole to every input that attains it. NaN attains NaN.
struct ShareMaxima {
  Links back;  // from each input row to the results that read it
  DType dtype;
  int64_t channels;
  const void *in, *out, *out_gradient;
  void* in_gradient;

  template <class T>
  PIXVOX_SHARED void element(int64_t row, int64_t channel) const {
    const auto at = [&](const void* values, int64_t i) {
      return widened(static_cast<const T*>(values)[i * channels + channel]);
    };
    const Arithmetic<T> own = at(in, row);
    Arithmetic<T> sum = 0;
    for (int64_t link = back.begin(row); link < back.end(row); ++link) {
      const int32_t result = back.source(row, link);
      if (result >= 0 && (own != own || own == at(out, result))) sum += at(out_gradient, result);
    }
    static_cast<T*>(in_gradient)[row * channels + channel] = convert<T>(sum);
  }
};
PIXVOX_OPERATION(ShareMaxima);

// `merged` starts as each voxel's first label, and becomes `mixed` where another differs.
struct MergeLabels {
  DType dtype;
  int64_t count;
  const void* labels;
  const int32_t* voxel_of_point;
  const int32_t* first_of_voxel;
  uint64_t mixed;  // its bits
  void* merged;

  template <class Word>
  PIXVOX_SHARED void element(int64_t point) const {
    const Word* words = static_cast<const Word*>(labels);
    const int32_t voxel = voxel_of_point[point];
    if (words[point] != words[first_of_voxel[voxel]]) static_cast<Word*>(merged)[voxel] = mixed;
  }
};
PIXVOX_OPERATION(MergeLabels);

}  // namespace pixvox::sparse
