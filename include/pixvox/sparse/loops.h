// The operations that are a plain loop over their `element`, and the loop for each. A back end
// supplies `Loops`, whose members are named after its launch helpers.
#pragma once

#include "pixvox/core/matrix.h"
#include "pixvox/sparse/bounded.h"
#include "pixvox/sparse/dense.h"
#include "pixvox/sparse/elementwise.h"
#include "pixvox/sparse/normalization.h"
#include "pixvox/sparse/point_groups.h"
#include "pixvox/sparse/site_index.h"
#include "pixvox/sparse/tables.h"

namespace pixvox::sparse {

void loop(const FloorPoints& op, auto loops) { loops.aos(op.count, op.columns, op); }
void loop(const SnapSites& op, auto loops) { loops.aos(op.from.count, op.from.columns, op); }
void loop(const SpreadSites& op, auto loops) { loops.linear(op.from.count * op.volume, op); }
void loop(const BoundSites& op, auto loops) { loops.aos(op.runs(), op.sites.columns, op); }
void loop(const WriteWords& op, auto loops) { loops.linear(op.count, op); }
void loop(const InvertTable& op, auto loops) { loops.soa(op.table.length, op.table.n_offsets, op); }
void loop(const TabulatePairs& op, auto loops) { loops.linear(op.count, op); }
void loop(const LinkToSelves& op, auto loops) { loops.linear(op.starts() + 2, op); }
void loop(const CountLinks& op, auto loops) { loops.linear(op.links.n_rows, op); }
void loop(const TrimToWindows& op, auto loops) { loops.soa(op.rows.count, op.n_offsets, op); }
void loop(const LocateCells& op, auto loops) { loops.linear(op.count, op); }
void loop(const ReverseAxes& op, auto loops) { loops.aos(op.from.count, op.from.columns, op); }
void loop(const ReachSites& op, auto loops) { loops.linear(op.from.count * op.per_site, op); }
void loop(const LinkReached& op, auto loops) { loops.linear(op.count, op); }
void loop(const LinkCentres& op, auto loops) { loops.soa(op.length, op.n_offsets, op); }
void loop(const LocatePoints& op, auto loops) { loops.linear(op.count, op); }
void loop(const FillGroups& op, auto loops) { loops.aos(op.n_voxels, op.width, op); }
void loop(const NumberPoints& op, auto loops) { loops.linear(op.count, op); }

void loop(const WeighCorners& op, auto loops) {
  loops.soa(op.cells.count, 1 << (op.cells.columns - 1), op);
}

void loop(const MarkOccupied& op, auto loops) {
  loops.linear(op.grid.extents[0] * op.grid.cells_per_batch(), op);
}

void loop(const InsertSites& op, auto loops) {
  with_columns(op.index.sites.columns, [&](auto n) { loops.linear(op.index.sites.count, op, n); });
}

void loop(const FindFirsts& op, auto loops) {
  with_columns(op.index.sites.columns, [&](auto n) { loops.linear(op.index.sites.count, op, n); });
}

void loop(const InsertReached& op, auto loops) {
  const SiteRows& sites = op.insert.index.sites;
  with_columns(sites.columns, [&](auto n) { loops.linear(sites.count, op, n); });
}

void loop(const FindFirstReached& op, auto loops) {
  const SiteRows& sites = op.find.index.sites;
  with_columns(sites.columns, [&](auto n) { loops.linear(sites.count, op, n); });
}

void loop(const FindNeighbours& op, auto loops) {
  with_columns(op.queries.columns, [&](auto n) { loops.soa(op.queries.count, op.runs(), op, n); });
}

void loop(const GatherRows& op, auto loops) {
  with_widest_word([&](auto word) { loops.aos(op.count, op.to_bytes / sizeof(word), op, word); },
                   op.from_bytes, op.to_bytes, op.from_pitch, op.to_pitch, op.from, op.to);
}

void loop(const MergeLabels& op, auto loops) {
  with_word_type(op.dtype, [&](auto word) { loops.linear(op.count, op, word); });
}

void loop(const CopyDense& op, auto loops) {
  with_word_type(op.dtype,
                 [&](auto word) { loops.soa(op.sites.count, op.grid.channels, op, word); });
}

void loop(const ReduceRows& op, auto loops) {
  op.with_types([&](auto real, auto width, auto is_max) {
    loops.aos(op.links.n_rows * op.partials.splits, op.channels / width, op, real, width, is_max);
  });
}

void loop(const MergePartials& op, auto loops) {
  const ReduceRows& whole = op.reduction;
  op.with_types([&](auto real, auto is_max) {
    loops.aos(whole.links.n_rows * whole.partials.splits, whole.channels, op, real, is_max);
  });
}

void loop(const ShareMaxima& op, auto loops) {
  with_real_type(op.dtype, [&](auto real) { loops.aos(op.back.n_rows, op.channels, op, real); });
}

void loop(const Combine& op, auto loops) {
  op.with_types(
      [&](auto real, auto width) { loops.aos(op.count, op.channels / width, op, real, width); });
}

void loop(const Activate& op, auto loops) {
  op.with_types([&](auto real, auto width) { loops.linear(op.count / width, op, real, width); });
}

void loop(const SumMoments& op, auto loops) {
  op.with_types([&](auto real, auto width) {
    loops.aos(op.groups.n_rows * op.sums.splits, op.channels / width, op, real, width);
  });
}

void loop(const Normalize& op, auto loops) {
  op.with_types([&](auto real, auto width) {
    loops.aos(op.groups.n_sources, op.channels / width, op, real, width);
  });
}

void loop(const SetStatistics& op, auto loops) {
  with_arithmetic_type(op.dtype,
                       [&](auto real) { loops.aos(op.groups.n_rows, op.channels, op, real); });
}

void loop(const SumNormGradients& op, auto loops) {
  with_arithmetic_type(op.dtype, [&](auto real) { loops.linear(op.channels, op, real); });
}

// clang-format off
#define PIXVOX_SITE_LOOPS(X) \
  X(FloorPoints) X(SnapSites) X(SpreadSites) X(BoundSites) X(WriteWords) X(WeighCorners) \
  X(InsertSites) X(FindFirsts) X(FindNeighbours) X(InvertTable) X(CountLinks) X(LocateCells) \
  X(MarkOccupied) X(CopyDense) X(MergeLabels) X(GatherRows) X(TrimToWindows) X(ReverseAxes) \
  X(ReachSites) X(InsertReached) X(FindFirstReached) X(LinkReached) X(LinkCentres) \
  X(LocatePoints) X(FillGroups) X(NumberPoints) X(TabulatePairs) X(LinkToSelves)
#define PIXVOX_FEATURE_LOOPS(X) \
  X(ReduceRows) X(MergePartials) X(Combine) X(Activate) X(SumMoments) X(Normalize) \
  X(SetStatistics) X(SumNormGradients) X(ShareMaxima)
// clang-format on

}  // namespace pixvox::sparse
