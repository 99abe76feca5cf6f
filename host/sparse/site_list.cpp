#include "pixvox/sparse/site_list.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <numeric>

#include "pixvox/core/compaction.h"
#include "pixvox/core/matrix.h"
#include "pixvox/core/pool.h"
#include "pixvox/sparse/rows.h"
#include "site_tools.h"

namespace pixvox::sparse {
namespace {

constexpr const char* purpose = "a coordinate map";

bool is_symmetric(const Offsets& offsets, int columns) {
  for (int j = 0; j < offsets.volume; ++j) {
    const int32_t *own = &offsets.values[j * columns],
                  *mirror = &offsets.values[(offsets.volume - 1 - j) * columns];
    if (!std::equal(own, own + columns, mirror, [](int64_t a, int64_t b) { return a == -b; }))
      return false;
  }
  return offsets.volume % 2;
}

bool is_near_cube(const Offsets& offsets, int columns, int shift) {
  if (columns != 4 || offsets.volume != PackedTable::n_offsets ||
      shift > FindNearSites::greatest_shift)
    return false;
  for (int offset = 0; offset < offsets.volume; ++offset) {
    for (int axis = 0; axis < 3; ++axis)
      if (offsets.values[offset * columns + 1 + axis] != FindNearSites::displacement(offset, axis)
                                                             << shift)
        return false;
  }
  return true;
}

DenseGrid grid_of(const Array& dense, const Words& origin, const Words& steps) {
  DenseGrid grid{site_of(origin), site_of(steps), {}, dense.view.ndim - 1, dense.view.shape[1]};
  for (int column = 0; column < grid.columns; ++column) {
    const int64_t extent = dense.view.shape[column ? column + 1 : 0];
    if (!fits_int32(extent))
      fail(ErrorKind::argument, "the dense array has an axis of ", extent,
           "; expected less than 2**31");
    grid.extents[column] = extent;
  }
  return grid;
}

void require_few_enough(int64_t count) {
  if (count > max_sites)
    fail(ErrorKind::argument, "there are ", count, " sites; expected at most ", max_sites);
}

}  // namespace

Site site_of(const Words& values) {
  Site site = {};
  std::ranges::copy(values, site.values);
  return site;
}

Array upload(const Words& words, Scratch scratch) {
  const int64_t count = words.size();
  const Array array = scratch.allocate({count}, DType::i32, purpose);
  for (int64_t first = 0; first < count; first += WriteWords::capacity) {
    WriteWords write{scratch.use<int32_t>(array) + first,
                     static_cast<int>(lesser<int64_t>(WriteWords::capacity, count - first))};
    std::copy_n(words.begin() + first, write.count, write.words);
    scratch.launch(write);
  }
  return array;
}

Words key_bits_of(const Offsets& offsets, int columns) {
  const auto reach = [&](int j) {
    const auto first = offsets.values.begin() + j * columns;
    return std::accumulate(first, first + columns, 0.0,
                           [](double sum, double x) { return sum + x * x; });
  };
  Words by_reach(offsets.volume), bits(offsets.volume);
  std::iota(by_reach.begin(), by_reach.end(), 0);
  std::ranges::stable_sort(by_reach, {}, reach);
  const int used = lesser(offsets.volume, SortIntoTiles::key_bits);
  for (int rank = 0; rank < offsets.volume; ++rank)
    bits[by_reach[rank]] = rank * used / offsets.volume;
  return bits;
}

void require_small_table(int64_t rows, int volume) {
  if (rows * volume > max_table_entries) {
    fail(ErrorKind::argument, rows, " sites times a kernel volume of ", volume,
         " is too many; expected at most ", max_table_entries);
  }
}

struct SiteList::State {
  Array coordinates;
  Array index;   // the slots, the filter, and a word for InsertSites
  Array status;  // whether there was a fault, and whether there are duplicates; absent once read
  std::string fault;
  int shift = 0;
  bool is_distinct = false;
  std::recursive_mutex mutex;

  // Returns whether there are duplicates.
  bool read_status(Scratch scratch) {
    const Words words = read_back(status, scratch);
    if (words[0]) fail(ErrorKind::argument, fault);
    status = {};
    return words[1];
  }
};

SiteList::SiteList(int64_t count, int columns, Scratch scratch)
    : state_(std::make_shared<State>()) {
  scratch.stream().require_not_capturing("build a coordinate map");
  require_few_enough(count);
  state_->coordinates = scratch.allocate({count, columns}, DType::i32, purpose);
}

SiteList::SiteList(const Array& coordinates, int shift, bool is_distinct)
    : state_(std::make_shared<State>()) {
  state_->coordinates = coordinates;
  state_->shift = shift;
  state_->is_distinct = is_distinct;
}

const Array& SiteList::coordinates() const { return state_->coordinates; }

bool SiteList::is_distinct() const { return state_->is_distinct; }

int32_t* SiteList::data(Scratch scratch) const { return scratch.use<int32_t>(coordinates()); }

SiteRows SiteList::rows(Scratch scratch) const {
  check(scratch);
  return {data(scratch), count(), columns()};
}

int32_t* SiteList::watch_for(std::string fault, Scratch scratch) {
  state_->fault = std::move(fault);
  state_->status = scratch.allocate({2}, DType::i32, purpose);
  int32_t* status = scratch.use<int32_t>(state_->status);
  scratch.launch(FillBytes{status, state_->status.bytes()});
  return status;
}

void SiteList::check(Scratch scratch) const {
  std::lock_guard lock(state_->mutex);
  if (state_->status) state_->read_status(scratch);
}

SiteList SiteList::from_points(const Array& points, const std::string& name,
                               const std::vector<double>& sizes, BatchColumn batch_column,
                               const Array& batch_indices, Scratch scratch) {
  const int added = batch_column == BatchColumn::prepended;
  SiteList made(points.view.shape[0], points.view.shape[1] + added, scratch);
  const std::string fault =
      name + " holds NaN or a value whose voxel is past int32; expected finite values within it";
  FloorPoints op{{scratch.use(points), points.view.dtype},
                 {scratch.use(batch_indices), batch_indices.view.dtype},
                 batch_column,
                 {},
                 made.count(),
                 made.columns(),
                 made.data(scratch),
                 made.watch_for(fault, scratch)};
  std::ranges::copy(sizes, op.sizes + added);
  scratch.launch(op);
  return made;
}

SiteList SiteList::from_int32(const Array& coordinates, Scratch scratch) {
  SiteList made(coordinates.view.shape[0], coordinates.view.shape[1], scratch);
  // A kernel costs the host less than cudaMemcpyAsync does.
  const int64_t row = made.columns() * sizeof(int32_t);
  scratch.launch(GatherRows{scratch.use(coordinates), nullptr, made.data(scratch), made.count(),
                            row, row, row, row});
  return made;
}

SiteList SiteList::joined(const std::vector<SiteList>& lists, Scratch scratch) {
  int64_t total = 0;
  for (const SiteList& list : lists) total += list.count();
  SiteList made(total, lists[0].columns(), scratch);
  int64_t first = 0;
  for (const SiteList& list : lists) {
    list.check(scratch);
    copy(list.coordinates(), made.coordinates().slice(first, list.count()), scratch.stream());
    first += list.count();
  }
  return made;
}

SiteList SiteList::from_dense(const Array& dense, bool keeps_zeros, Scratch scratch) {
  const DenseGrid grid = grid_of(dense, {}, {});
  int64_t count = grid.extents[0] * grid.cells_per_batch();
  require_few_enough(count);
  Array cells;
  if (!keeps_zeros) {
    uint8_t* mask = static_cast<uint8_t*>(scratch.take(count + 1));
    scratch.launch(MarkOccupied{grid, {scratch.use(dense), dense.view.dtype}, mask});
    cells = list_selected({mask, nullptr, 1, count}, purpose, scratch).positions;
    count = cells.view.size();
  }
  SiteList made(count, grid.columns, scratch);
  scratch.launch(LocateCells{grid, scratch.use<int32_t>(cells), count, made.data(scratch)});
  return made;
}

SiteList SiteList::snapped(const Words& strides, Scratch scratch) const {
  SiteList made(count(), columns(), scratch);
  // A power of two divides the least int32, so no cell can start below it.
  const bool is_safe =
      std::ranges::all_of(strides, [](uint32_t stride) { return std::popcount(stride) <= 1; });
  constexpr auto overflow =
      "a coordinate's cell starts below -2**31 at this stride; expected it within int32";
  int32_t* fault = is_safe ? nullptr : made.watch_for(overflow, scratch);
  scratch.launch(SnapSites{rows(scratch), site_of(strides), made.data(scratch), fault});
  return made;
}

SiteList SiteList::spread(const Offsets& offsets, const Words& lattice, Scratch scratch) const {
  SiteList made(count() * offsets.volume, columns(), scratch);
  const Array mask =
      lattice.empty() ? Array{} : scratch.take_array({made.count()}, DType::u8, purpose);
  int32_t* fault = made.watch_for(
      "a coordinate plus a kernel offset is past int32; expected it within int32", scratch);
  scratch.launch(SpreadSites{rows(scratch), scratch.use<int32_t>(upload(offsets.values, scratch)),
                             offsets.volume, site_of(lattice), made.data(scratch),
                             scratch.use<uint8_t>(mask), fault});
  return mask ? made.selected(mask, scratch).sites : made;
}

Subset SiteList::selected(const Array& mask, Scratch scratch) const {
  check(scratch);
  // An empty mask may have no address, and a selection without one means a table.
  const auto* bytes =
      count() ? scratch.use<uint8_t>(mask) : reinterpret_cast<uint8_t*>(data(scratch));
  const Selected found =
      list_selected({bytes, nullptr, 1, count()}, purpose, scratch, coordinates());
  const RowMap kept({found.positions, count(), RowMap::Kind::one_to_one, found.ranks});
  return {SiteList(found.rows, state_->shift, state_->is_distinct), kept};
}

SiteIndex SiteList::index(Scratch scratch, int32_t* has_duplicates) const {
  std::lock_guard lock(state_->mutex);
  const int64_t slots = std::bit_ceil<uint64_t>(greater<int64_t>(2 * count(), 64));
  const auto view_of = [&](const Array& array) {
    int32_t* words = scratch.use<int32_t>(array);
    return SiteIndex{{data(scratch), count(), columns()},
                     words,
                     reinterpret_cast<uint32_t*>(words + slots),
                     static_cast<uint32_t>(slots - 1),
                     state_->shift};
  };
  if (state_->index) return view_of(state_->index);
  scratch.stream().require_not_capturing("build a coordinate map's index");
  const Array array = scratch.allocate({slots + slots / 2 + 4}, DType::i32, purpose);
  const SiteIndex index = view_of(array);
  scratch.launch(FillBytes{index.slots, array.bytes()});
  scratch.launch(InsertSites{index, has_duplicates, index.slots + slots + slots / 2});
  state_->index = array;
  return index;
}

Subset SiteList::distinct(int shift, bool expects_repeats, Scratch scratch) const {
  // The index is built on a second list over the same coordinates, which is the result if nothing
  // repeats.
  const SiteList twin(coordinates(), shift, true);
  {
    std::lock_guard lock(state_->mutex);
    twin.state_->status = state_->status, twin.state_->fault = state_->fault;
  }
  if (twin.state_->status) {
    twin.index(scratch, scratch.use<int32_t>(twin.state_->status) + 1);
    if (!twin.state_->read_status(scratch)) return {twin};
    // There was no fault, so this list need not read the status again.
    std::lock_guard lock(state_->mutex);
    state_->status = {};
  } else if (!expects_repeats) {
    int32_t on_cpu;
    int32_t* has_duplicates =
        scratch.stream().device.is_gpu() ? static_cast<int32_t*>(mailbox()) : &on_cpu;
    *has_duplicates = 0;
    twin.index(scratch, has_duplicates);
    scratch.stream().synchronize();
    if (!*has_duplicates) return {twin};
  }

  const SiteIndex index = twin.index(scratch);
  const Array firsts = scratch.take_array({count()}, DType::i32, purpose);
  const Array is_first = scratch.take_array({count()}, DType::u8, purpose);
  scratch.launch(FindFirsts{index, scratch.use<int32_t>(firsts), scratch.use<uint8_t>(is_first)});
  Subset subset = twin.selected(is_first, scratch);
  const Array owners = scratch.allocate({count()}, DType::i32, purpose);
  constexpr int64_t word = sizeof(int32_t);
  scratch.launch(GatherRows{subset.kept.reversed().table(scratch).data,
                            scratch.use<int32_t>(firsts), scratch.use(owners), count(), word, word,
                            word, word});
  subset.owners = RowMap({owners, subset.sites.count(), RowMap::Kind::many_to_one});
  return subset;
}

RowMap::Parts SiteList::look_up(const SiteList& queries, const Offsets& offsets,
                                Scratch scratch) const {
  scratch.stream().require_not_capturing("build a kernel map (run the step once first)");
  const int volume = offsets.volume;
  require_small_table(greater(count(), queries.count()), volume);
  const bool mirrors = queries.state_ == state_ && is_symmetric(offsets, columns());
  const Stream& stream = scratch.stream();
  const Shape shape = {volume, queries.count()};
  constexpr const char* name = "a kernel map";
  using enum RowMap::Kind;
  if (mirrors && stream.device.is_gpu() && is_near_cube(offsets, columns(), state_->shift)) {
    const Array packed = scratch.allocate({count() * PackedTable::words_per_row}, DType::i32, name);
    launch(FindNearSites{index(scratch), {scratch.use<int32_t>(packed), count()}}, gpu_of(stream));
    return {.table = Array::described(shape, DType::i32, stream.device, name),
            .n_in = count(),
            .kind = symmetric,
            .packed = packed};
  }

  RowMap::Parts parts{scratch.allocate(shape, DType::i32, name), count(),
                      mirrors                       ? symmetric
                      : queries.state_->is_distinct ? one_to_one
                                                    : many_to_one};
  int32_t* table = scratch.use<int32_t>(parts.table);
  // One upload carries both. The offsets go first, since they are read as aligned packs.
  Words words = offsets.values;
  std::ranges::copy(key_bits_of(offsets, columns()), std::back_inserter(words));
  const Array uploaded = upload(words, scratch);
  parts.key_bit_of_offset = uploaded.slice(offsets.values.size(), volume);
  if (mirrors)
    scratch.launch(clear_table(table + (volume / 2 + 1) * count(), volume / 2 * count()));
  scratch.launch(FindNeighbours{index(scratch), queries.rows(scratch),
                                scratch.use<int32_t>(uploaded), volume, mirrors, table});
  return parts;
}

RowMap SiteList::find(const SiteList& queries, const Offsets& offsets, Scratch scratch) const {
  return RowMap(look_up(queries, offsets, scratch));
}

RowMap SiteList::find_corners(const Array& points, const SiteList& cells, const Offsets& corners,
                              const Words& strides, Scratch scratch) const {
  RowMap::Parts parts = look_up(cells, corners, scratch);
  parts.kind = RowMap::Kind::many_to_one;
  parts.weights = scratch.allocate(parts.table.shape(), DType::f64, "interpolation weights");
  scratch.launch(WeighCorners{{scratch.use(points), points.view.dtype},
                              cells.rows(scratch),
                              site_of(strides),
                              scratch.use<double>(parts.weights)});
  return RowMap(std::move(parts));
}

RowMap SiteList::find_windows(const SiteList& rows, const SiteList& cells,
                              const Offsets& candidates, const Words& low, const Words& high,
                              const Words& step, Scratch scratch) const {
  RowMap::Parts parts = look_up(cells, candidates, scratch);
  scratch.launch(TrimToWindows{rows.rows(scratch), this->rows(scratch), site_of(low), site_of(high),
                               site_of(step), candidates.volume,
                               scratch.use<int32_t>(parts.table)});
  return RowMap(std::move(parts));
}

Words SiteList::bounds(Scratch scratch) const {
  const Array bounds = upload(Words(2 * columns(), INT32_MAX), scratch);
  scratch.launch(BoundSites{rows(scratch), scratch.use<int32_t>(bounds)});
  Words values = read_back(bounds, scratch);
  for (int column = 0; column < columns(); ++column) values[columns() + column] ^= -1;
  return values;
}

void copy_dense(const SiteList& sites, const Array& features, const Array& dense,
                const Words& origin, const Words& steps, bool to_dense, Scratch scratch) {
  const DenseGrid grid = grid_of(dense, origin, steps);
  if (to_dense) clear(dense, scratch.stream());
  scratch.launch(CopyDense{grid, sites.rows(scratch), features.view.dtype, scratch.use(features),
                           scratch.use(dense), to_dense});
}

}  // namespace pixvox::sparse
