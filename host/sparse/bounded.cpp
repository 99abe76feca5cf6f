// The members of SiteList that serve grids of a given shape.
#include <bit>
#include <numeric>
#include <string>

#include "pixvox/sparse/site_list.h"
#include "site_tools.h"

namespace pixvox::sparse {
namespace {

constexpr const char* purpose = "a kernel map";

ReachSites plan_reach(SiteRows from, const PaddedWindow& window) {
  ReachSites op{.from = from, .window = window, .per_site = 1};
  for (int axis = 1; axis < from.columns; ++axis) {
    const int32_t stride = window.stride[axis];
    op.period[axis] = window.is_transposed ? 1 : stride / std::gcd(stride, window.dilation[axis]);
    op.tries[axis] = divide_up(int64_t{window.size[axis]}, op.period[axis]);
    op.per_site *= op.tries[axis];
  }
  return op;
}

SiteIndex empty_index(SiteRows sites, Scratch& scratch) {
  const int64_t slots = std::bit_ceil<uint64_t>(greater<int64_t>(2 * sites.count, 64));
  const Array array = scratch.take_array({slots + slots / 2}, DType::i32, purpose);
  int32_t* words = scratch.use<int32_t>(array);
  scratch.launch(FillBytes{words, array.bytes()});
  return {sites, words, reinterpret_cast<uint32_t*>(words + slots),
          static_cast<uint32_t>(slots - 1), 0};
}

}  // namespace

SiteList SiteList::from_bounded(const Array& coordinates, const Words& extents,
                                const std::string& name, Scratch scratch) {
  SiteList made(coordinates.view.shape[0], coordinates.view.shape[1], scratch);
  std::string fault = name + " has a row outside the grid; expected values from 0 up to (";
  for (const int32_t extent : extents) fault += std::to_string(extent) + ", ";
  fault.replace(fault.size() - 2, 2, "), exclusive, with the batch index first");
  scratch.launch(ReverseAxes{{scratch.use<int32_t>(coordinates), made.count(), made.columns()},
                             made.data(scratch),
                             site_of(extents),
                             made.watch_for(fault, scratch)});
  return made;
}

SiteList SiteList::with_axes_reversed(Scratch scratch) const {
  SiteList made(count(), columns(), scratch);
  scratch.launch(ReverseAxes{rows(scratch), made.data(scratch)});
  return made;
}

Subset SiteList::reached(const PaddedWindow& window, const Offsets& offsets,
                         Scratch scratch) const {
  require_small_table(count(), offsets.volume);
  ReachSites reach = plan_reach(rows(scratch), window);
  const SiteList candidates(count() * reach.per_site, columns(), scratch);
  const auto take = [&](DType dtype) {
    return scratch.take_array({candidates.count()}, dtype, purpose);
  };
  reach.to = candidates.data(scratch), reach.offsets = scratch.use<int32_t>(take(DType::i32));
  scratch.launch(reach);

  const SiteIndex index = empty_index(candidates.rows(scratch), scratch);
  int32_t* firsts = scratch.use<int32_t>(take(DType::i32));
  const Array is_first = take(DType::u8);
  scratch.launch(InsertReached{{index}, reach.offsets});
  scratch.launch(FindFirstReached{{index, firsts, scratch.use<uint8_t>(is_first)}, reach.offsets});
  const Array key_bits = upload(key_bits_of(offsets, columns()), scratch);
  const Subset found = candidates.selected(is_first, scratch);

  const int64_t n_found = found.sites.count();
  require_small_table(n_found, offsets.volume);
  const bool is_by_input = !is_distinct();
  const int64_t length = is_by_input ? count() : n_found;
  const Array table = scratch.allocate({offsets.volume, length}, DType::i32, purpose);
  int32_t* entries = scratch.use<int32_t>(table);
  scratch.launch(clear_table(entries, table.view.size()));
  scratch.launch(LinkReached{candidates.count(), reach.per_site, reach.offsets, firsts,
                             found.kept.reversed().table(scratch).data, is_by_input, entries,
                             length});
  const RowMap links({.table = table,
                      .n_in = is_by_input ? n_found : count(),
                      .kind = is_by_input ? RowMap::Kind::many_to_one : RowMap::Kind::one_to_one,
                      .key_bit_of_offset = key_bits});
  return {SiteList(found.sites.coordinates(), 0, true), is_by_input ? links.reversed() : links};
}

SplitKernel SiteList::find_around(const SiteList& sites, const Offsets& offsets,
                                  Scratch scratch) const {
  const RowMap::Parts around = look_up(sites, offsets, scratch);
  scratch.launch(clear_table(
      scratch.use<int32_t>(around.table) + offsets.volume / 2 * sites.count(), sites.count()));
  RowMap::Parts centre = around;
  centre.table = scratch.allocate({offsets.volume, count()}, DType::i32, purpose);
  centre.kind = RowMap::Kind::symmetric;
  scratch.launch(LinkCentres{count(), offsets.volume, scratch.use<int32_t>(centre.table)});
  return {RowMap(around), RowMap(centre)};
}

}  // namespace pixvox::sparse
