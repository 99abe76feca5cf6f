#include "pixvox/sparse/row_map.h"

#include <mutex>

#include "pixvox/core/compaction.h"
#include "pixvox/sparse/rows.h"
#include "pixvox/sparse/site_list.h"

namespace pixvox::sparse {
namespace {

constexpr const char* purpose = "a kernel map";

// Work that a graph captures has not run yet, so its results must not be cached as if it had.
void require_eager(const Scratch& scratch) {
  scratch.stream().require_not_capturing("build part of a kernel map (run the step once first)");
}

Table table_in(const Array& array, const Scratch& scratch) {
  return {scratch.use<int32_t>(array), static_cast<int>(array.view.shape[0]), array.view.shape[1]};
}

PackedTable packed_in(const RowMap::Parts& parts, const Scratch& scratch) {
  return {scratch.use<int32_t>(parts.packed), parts.table.view.shape[1]};
}

Array as_table(Array array) {
  array.view = {array.view.data, DType::i32, 2, {1, array.view.size()}, {array.view.size(), 1}};
  return array;
}

// The table's entries are the pairs' input rows, and their positions are the output rows.
Selected list_pairs(const RowMap::Parts& parts, Scratch scratch) {
  const Table table = table_in(parts.table, scratch);
  if (table.n_offsets > Selection::max_segments)
    fail(ErrorKind::argument, "a kernel of ", table.n_offsets,
         " offsets is too large to list its pairs");
  const Selection selection{nullptr, table.data, table.n_offsets, table.length};
  if (!parts.packed) return list_selected(selection, purpose, scratch);

  const Gpu gpu = gpu_of(scratch.stream());
  const PackedTable packed = packed_in(parts, scratch);
  const Compaction compaction(selection, purpose, scratch);
  launch(CountPackedChunks{packed, compaction.chunk_starts()}, gpu);
  const Selected found = compaction.scan();
  launch(ListPackedChunks{packed, compaction.chunk_starts(), scratch.use<int32_t>(found.positions),
                          scratch.use<int32_t>(found.values)},
         gpu);
  return found;
}

}  // namespace

// The derived forms of one direction of the map.
struct RowMap::Side {
  Array entries, starts, counts;
  Array order, masks, tile_rows;
  bool keeps_entries = false;  // something other than the sort into tiles has asked for them
};

struct RowMap::State {
  Parts parts;
  bool can_be_tiled;
  Side sides[2];
  PairLists pairs;
  std::recursive_mutex mutex;

  // A convolution in training needs only tiles and pairs, and the pairs can give the tables again.
  void drop_unused_tables() {
    if (!pairs.starts) return;
    for (Side& side : sides)
      if (side.order && !side.keeps_entries) side.entries = {};
    if (sides[0].order) parts.packed = {}, parts.table.storage = {};
  }
};

RowMap::RowMap(Parts parts) : state_(std::make_shared<State>()) {
  if (parts.table.view.ndim == 1) parts.table = as_table(parts.table);
  state_->sides[0].entries = parts.table;
  if (parts.inverse) state_->sides[1].entries = as_table(parts.inverse);
  state_->can_be_tiled = parts.key_bit_of_offset || parts.packed;
  state_->parts = std::move(parts);
}

RowMap RowMap::identity(int64_t count, Scratch scratch) {
  require_eager(scratch);
  if (count > max_sites)
    fail(ErrorKind::argument, "there are ", count, " rows; expected at most ", max_sites);
  const int64_t length = round_up(count, Tiles::padding), tiles = length / Tiles::tile_rows;
  const Array words = scratch.allocate({length + tiles + 2}, DType::i32, purpose);
  scratch.launch(LinkToSelves{scratch.use<int32_t>(words), count, length});
  const Array rows = words.slice(0, count);
  RowMap map({rows, count, Kind::symmetric});
  State& state = *map.state_;
  state.can_be_tiled = true;
  state.sides[0].order = state.sides[0].tile_rows = rows;
  state.sides[0].masks = words.slice(length, tiles);
  state.pairs = {words.slice(length + tiles, 2), rows, rows, {0, static_cast<int32_t>(count)}};
  return map;
}

int64_t RowMap::n_in() const { return reversed().n_out(); }

int64_t RowMap::n_out() const {
  return is_reversed_ ? state_->parts.n_in : state_->parts.table.view.shape[1];
}

int RowMap::n_offsets() const { return state_->parts.table.view.shape[0]; }

RowMap RowMap::reversed() const {
  RowMap other = *this;
  other.is_reversed_ = !is_reversed_;
  return other;
}

bool RowMap::is_table() const { return !is_reversed_ || state_->parts.kind != Kind::many_to_one; }

bool RowMap::is_mirrored() const { return is_reversed_ && state_->parts.kind == Kind::symmetric; }

bool RowMap::is_kernel_map() const {
  return state_->parts.kind != Kind::many_to_one && state_->can_be_tiled;
}

const Array& RowMap::weights() const { return state_->parts.weights; }

RowMap::Side& RowMap::side(Scratch scratch, bool keeps_entries) const {
  std::lock_guard lock(state_->mutex);
  Side& side = state_->sides[is_reversed_ && !is_mirrored()];
  side.keeps_entries |= keeps_entries;
  if (side.entries) return side;
  require_eager(scratch);
  const Table given = table_in(state_->parts.table, scratch);
  const Array entries =
      scratch.allocate({n_offsets(), is_table() ? n_out() : n_in()}, DType::i32, purpose);
  int32_t* data = scratch.use<int32_t>(entries);
  if (state_->parts.packed) {
    launch(UnpackTable{packed_in(state_->parts, scratch), data}, gpu_of(scratch.stream()));
  } else if (is_table()) {
    scratch.launch(clear_table(data, entries.view.size()));
    if (state_->pairs.starts) {
      const Pairs own = (is_mirrored() ? reversed() : *this).pairs(scratch);
      scratch.launch(TabulatePairs{own, own.starts_on_host[own.n_offsets], data, n_out()});
    } else {
      scratch.launch(InvertTable{given, data, n_out()});
    }
  } else {
    side.starts = scratch.allocate({n_out() + 1}, DType::i32, purpose);
    scratch.launch(ListEntries{given, n_out(), scratch.use<int32_t>(side.starts), data});
  }
  side.entries = entries;
  return side;
}

Array RowMap::entries(Scratch scratch) const { return side(scratch).entries; }

Array RowMap::list_starts(Scratch scratch) const { return side(scratch).starts; }

Links RowMap::links(Scratch scratch) const {
  const Side& own = side(scratch);
  return {n_out(),
          n_in(),
          scratch.use<int32_t>(own.entries),
          scratch.use<int32_t>(own.starts),
          n_offsets(),
          is_mirrored(),
          scratch.use<double>(weights())};
}

const int32_t* RowMap::counts(Scratch scratch) const {
  std::lock_guard lock(state_->mutex);
  Side& own = side(scratch);
  if (!own.counts) {
    require_eager(scratch);
    const Array counts = scratch.allocate({n_out()}, DType::i32, purpose);
    scratch.launch(CountLinks{links(scratch), scratch.use<int32_t>(counts)});
    own.counts = counts;
  }
  return scratch.use<int32_t>(own.counts);
}

Table RowMap::table(Scratch scratch) const { return table_in(side(scratch).entries, scratch); }

Tiles RowMap::tiles(Scratch scratch) const {
  if (!scratch.stream().device.is_gpu() || n_out() == 0) return {};
  std::lock_guard lock(state_->mutex);
  const Parts& parts = state_->parts;
  Side& own = state_->sides[is_reversed_ && !is_mirrored()];
  Tiles tiles{.n_offsets = n_offsets(), .length = round_up(n_out(), Tiles::padding)};
  const auto point_at = [&](const Array& order) {
    tiles.order = scratch.use<int32_t>(order);
    tiles.masks = scratch.use<uint32_t>(own.masks);
    tiles.rows = scratch.use<int32_t>(own.tile_rows);
    return tiles;
  };
  if (own.order) return point_at(own.order);

  require_eager(scratch);
  const Array order = scratch.allocate({tiles.length}, DType::i32, purpose);
  own.masks =
      scratch.allocate({tiles.words(), tiles.length / Tiles::tile_rows}, DType::u32, purpose);
  own.tile_rows = scratch.allocate({n_offsets(), tiles.length}, DType::i32, purpose);
  SortIntoTiles sort{table_in(parts.packed ? parts.table : side(scratch, false).entries, scratch),
                     scratch.use<int32_t>(parts.key_bit_of_offset), packed_in(parts, scratch),
                     point_at(order)};
  const Gpu gpu = gpu_of(scratch.stream());
  sort.scratch = scratch.take(scratch_bytes(sort, gpu));
  launch(sort, gpu);
  own.order = order;
  state_->drop_unused_tables();
  return tiles;
}

RowMap::PairLists RowMap::pair_lists(Scratch scratch) const {
  std::lock_guard lock(state_->mutex);
  PairLists& lists = state_->pairs;
  if (!lists.starts) {
    const Selected found = list_pairs(state_->parts, scratch);
    lists = {found.segment_starts, found.values, found.positions, found.segment_starts_on_host};
    state_->drop_unused_tables();
  }
  return is_reversed_ ? PairLists{lists.starts, lists.outputs, lists.inputs, lists.starts_on_host}
                      : lists;
}

Pairs RowMap::pairs(Scratch scratch) const {
  const PairLists lists = pair_lists(scratch);
  return {scratch.use<int32_t>(lists.starts), scratch.use<int32_t>(lists.inputs),
          scratch.use<int32_t>(lists.outputs), state_->pairs.starts_on_host.data(), n_offsets()};
}

std::vector<int32_t> read_back(const Array& words, Scratch scratch) {
  std::vector<int32_t> values(words.view.size());
  copy_bytes(values.data(), Device{}, scratch.use(words), words.device(), words.bytes(),
             scratch.stream());
  return values;
}

}  // namespace pixvox::sparse
