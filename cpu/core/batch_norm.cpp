// A channel pass on the CPU. The wide rows are cut into bands, and runs of bands into parts, a task
// for each. The number of parts does not depend on the threads, so neither does the result.
#include "pixvox/core/batch_norm.h"

#include <algorithm>

#include "parallel.h"
#include "pixvox/core/carver.h"
#include "pixvox/core/split_batch_norm.h"
#include "simd.h"

namespace pixvox {
namespace {

// Few enough that after one column of a band has been read, the next is still in cache.
constexpr int64_t most_band_rows = 32;

// A band's sums are in f32. The rounding errors of many bands average out, and those of a few would
// not, so few rows get short bands.
int64_t band_rows_for(const Channels& channels) {
  const int64_t wide_rows = channels.whole_packs() / channels.wide_row_packs();
  return std::clamp<int64_t>(wide_rows / 12, 1, most_band_rows);
}

struct Plan {
  int64_t packs, band_rows, bands, parts;
  Totals* partials;  // [parts, wide row values]
  Factors* factors;  // [wide row values]
  int64_t bytes;

  Plan(const Channels& channels, void* scratch)
      : packs(channels.wide_row_packs()),
        band_rows(band_rows_for(channels)),
        bands(divide_up(channels.whole_packs(), band_rows * packs)),
        parts(lesser<int64_t>(lesser<int64_t>(bands, 64),
                              divide_up(channels.values(), cpu::element_grain))) {
    Carver carver(scratch);
    partials = carver.take<Totals>(parts * channels.wide_row_values());
    factors = carver.take<Factors>(channels.wide_row_values());
    bytes = carver.bytes();
  }

  // visit(part, column, first pack, end) for each column of each band.
  template <class Visit>
  void for_each_column(const Channels& channels, Visit visit) const {
    cpu::run_tasks(parts, [&](int64_t part) {
      cpu::vectorised([&](auto) {
        for (int64_t band = part * bands / parts; band < (part + 1) * bands / parts; ++band) {
          const int64_t first = band * band_rows * packs;
          const int64_t end = lesser(first + band_rows * packs, channels.whole_packs());
          for (int64_t column = 0; column < lesser(packs, end - first); ++column)
            visit(part, column, first + column, end);
        }
      });
    });
  }
};

template <class T, class Pass>
void sum(const Pass& pass, const Plan& plan) {
  const Channels& channels = pass.channels;
  std::fill_n(plan.partials, plan.parts * channels.wide_row_values(), Totals{});
  plan.for_each_column(channels, [&](int64_t part, int64_t column, int64_t first, int64_t end) {
    PartialSums<flat_pack> partial = start_sums<flat_pack>(
        pass, pass.template read<T, flat_pack, PlainAccess>(first * flat_pack),
        [&](int i) { return (column * flat_pack + i) % channels.count; });
    int count = 0;
    for (int64_t at = first * flat_pack; at < end * flat_pack;
         at += plan.packs * flat_pack, ++count) {
      pass.add(partial, pass.template read<T, flat_pack, PlainAccess>(at),
               pass.template read_extra<T, flat_pack, PlainAccess>(at));
    }
    Totals* totals = plan.partials + (part * plan.packs + column) * flat_pack;
    for (int i = 0; i < flat_pack; ++i)
      totals[i] += pass.totals(partial.shift[i], partial.first[i], partial.second[i], count);
  });
}

template <class T, class Pass>
void finalize(const Pass& pass, const Plan& plan) {
  const Channels& channels = pass.channels;
  const int64_t partials = pass.sums() ? plan.parts * channels.wide_row_values() : 0;
  for (int64_t channel = 0; channel < channels.count; ++channel) {
    Totals totals = tail_totals<T>(pass, channel);
    for (int64_t at = channel; at < partials; at += channels.count) totals += plan.partials[at];
    const Factors factors = pass.finalize(channel, totals, true);
    for (int64_t at = channel; at < channels.wide_row_values(); at += channels.count)
      plan.factors[at] = factors;
  }
}

template <class T, class Pass>
void apply(const Pass& shared_pass, const Plan& plan) {
  plan.for_each_column(
      shared_pass.channels, [&](int64_t, int64_t column, int64_t first, int64_t end) {
        // Copies cannot alias what is written.
        const Pass pass = shared_pass;
        Factors factors[flat_pack];
        std::copy_n(plan.factors + column * flat_pack, flat_pack, factors);
        for (int64_t at = first * flat_pack; at < end * flat_pack; at += plan.packs * flat_pack) {
          pass.template write<PlainAccess>(at, pass.template read<T, flat_pack, PlainAccess>(at),
                                           pass.template read_extra<T, flat_pack, PlainAccess>(at),
                                           factors);
        }
      });
  write_tail<T>(shared_pass, [&](int64_t channel) { return plan.factors[channel]; });
}

template <class Pass>
void run_pass(const Pass& pass) {
  const Plan plan(pass.channels, pass.scratch);
  with_model_type(pass.channels.dtype, [&]<class T>(T) {
    if (pass.sums()) sum<T>(pass, plan);
    finalize<T>(pass, plan);
    if constexpr (Pass::has_output) apply<T>(pass, plan);
  });
}

}  // namespace

int64_t scratch_bytes(const BatchNorm& op, Cpu) { return Plan(op.channels, nullptr).bytes; }
void run(const BatchNorm& op, Cpu) { run_pass(op); }

int64_t scratch_bytes(const MeasureBatch& op, Cpu) { return Plan(op.channels, nullptr).bytes; }
void run(const MeasureBatch& op, Cpu) { run_pass(op); }

int64_t scratch_bytes(const NormalizeMeasured& op, Cpu) { return Plan(op.channels, nullptr).bytes; }
void run(const NormalizeMeasured& op, Cpu) { run_pass(op); }

int64_t scratch_bytes(const BatchNormBackward& op, Cpu) { return Plan(op.channels, nullptr).bytes; }
void run(const BatchNormBackward& op, Cpu) { run_pass(op); }

int64_t scratch_bytes(const SumChannels& op, Cpu) { return Plan(op.channels, nullptr).bytes; }
void run(const SumChannels& op, Cpu) { run_pass(op); }

}  // namespace pixvox
