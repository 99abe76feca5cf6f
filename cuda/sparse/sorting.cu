// The two operations of tables.h that rest on a stable radix sort.
#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "../core/launch.cuh"
#include "packed_row.cuh"
#include "pixvox/core/carver.h"
#include "resident_sort.cuh"

namespace pixvox::sparse {
namespace {

using namespace gpu;

// Sorts `numbers` by `keys`, both of which the caller fills. The library's storage is what
// remains of the scratch after the arrays.
struct Sorter {
  uint32_t *keys, *sorted_keys;
  int32_t* numbers;
  void* rest;
  int count, bits;

  Sorter(Carver& carver, int count, int bits)
      : keys(carver.take<uint32_t>(count)),
        sorted_keys(carver.take<uint32_t>(count)),
        numbers(carver.take<int32_t>(count)),
        rest(carver.rest()),
        count(count),
        bits(bits) {}

  // Without `storage` it only says how much is needed.
  size_t call(void* storage, size_t bytes, int32_t* sorted_numbers, Gpu gpu) const {
    check(cub::DeviceRadixSort::SortPairs(storage, bytes, keys, sorted_keys, numbers,
                                          sorted_numbers, count, 0, bits, gpu.stream),
          "sort rows");
    return bytes;
  }

  int64_t rest_bytes(Gpu gpu) const { return call(nullptr, 0, nullptr, gpu); }
  void sort_into(int32_t* sorted_numbers, Gpu gpu) const {
    call(rest, rest_bytes(gpu), sorted_numbers, gpu);
  }
};

Sorter sorter_for(const ListEntries& op, Carver& carver) {
  return Sorter(carver, op.table.lines * op.table.length, std::bit_width<uint64_t>(op.n_rows | 1));
}

// Rows are sorted within windows, which keeps what a convolution reads at any moment close
// together. Windows that fit in L2 (2^17 rows) were up to 27% slower, because their tiles hold more
// padding.
int window_bits_for(int64_t rows) {
  constexpr int least = 20;
  constexpr int spare_bits = 32 - SortIntoTiles::key_bits;
  return greater<int>(least, std::bit_width<uint64_t>(rows) - spare_bits);
}

Sorter sorter_for(const SortIntoTiles& op, Carver& carver) {
  const int windows = std::bit_width<uint64_t>(op.table.length >> window_bits_for(op.table.length));
  return Sorter(carver, op.table.length, op.used_bits() + windows);
}

bool is_resident(const SortIntoTiles& op, Gpu gpu) {
  return op.table.length <= ResidentSort::capacity(gpu) &&
         !(op.table.length >> window_bits_for(op.table.length));
}

// A packed table brings its rows' masks and keys with it.
uint32_t* take_unless_packed(const SortIntoTiles& op, int words, Carver& carver) {
  return carver.take<uint32_t>(op.packed.data ? 0 : op.table.length * words);
}

// Also notes which offsets the row has.
__device__ uint32_t key_of(const SortIntoTiles& op, int64_t row, uint32_t* row_masks) {
  if (op.packed.data) return op.packed.keys()[row];
  const Table& table = op.table;
  uint32_t bits = 0;
  for (int word = 0; word < op.tiles.words(); ++word) {
    uint32_t mask = 0;
#pragma unroll 9
    for (int line = 32 * word; line < min(table.lines, 32 * word + 32); ++line) {
      const uint32_t is_present = table.at(line, row) >= 0;
      mask |= is_present << line % 32;
      bits |= is_present << op.key_bit_of_line[line];
    }
    row_masks[word * table.length + row] = mask;
  }
  return op.key_for(bits, op.used_bits());
}

// `numbers` is optional.
__global__ void make_keys(SortIntoTiles op, uint32_t* keys, int32_t* numbers, uint32_t* row_masks,
                          int window_bits) {
  const int64_t row = first_index();
  if (row >= op.table.length) return;
  keys[row] = row >> window_bits << op.used_bits() | key_of(op, row, row_masks);
  if (numbers) numbers[row] = row;
}

__global__ void __launch_bounds__(ResidentSort::threads, 1)
    sort_rows(ResidentSort sort, const uint32_t* keys, int bits, int32_t* order) {
  sort.run(keys, bits, order);
}

// Writes one word's lines of a warp's tile. `own` has a bit for each of them that this row has.
template <class EntryAt>
__device__ void fill_lines(const Tiles& tiles, int word, uint32_t own, EntryAt&& entry_at) {
  const int64_t place = first_index();
  uint32_t mask = own;
  for (int distance = 1; distance < warp_size; distance *= 2)
    mask |= __shfl_xor_sync(whole_warp, mask, distance);
  if (lane() == 0) tiles.mask(word, place / Tiles::tile_rows) = mask;
  // Eight reads are in flight before the first write.
  for (int first = 32 * word; mask; first += 8, mask >>= 8) {
    int32_t found[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) found[i] = entry_at(first + i);
#pragma unroll
    for (int i = 0; i < 8; ++i)
      if (mask >> i & 1) tiles.rows[(first + i) * tiles.length + place] = found[i];
  }
}

template <bool IsPacked>
__global__ void fill_tiles(SortIntoTiles op, const uint32_t* row_masks) {
  const int64_t place = first_index(), length = op.table.length;
  if (place >= length) op.tiles.order[place] = -1;
  const int32_t row = op.tiles.order[place];
  if constexpr (IsPacked) {
    const PackedRow packed = packed_row(op.packed, row);
    fill_lines(op.tiles, 0, packed.mask, [&](int line) { return packed.at(line); });
  } else {
    for (int word = 0; word < op.tiles.words(); ++word) {
      const uint32_t own = row < 0 ? 0 : row_masks[word * length + row];
      fill_lines(op.tiles, word, own,
                 [&](int line) { return own >> line % 32 & 1 ? op.table.at(line, row) : -1; });
    }
  }
}

}  // namespace

int64_t scratch_bytes(const ListEntries& op, Gpu gpu) {
  Carver carver(nullptr);
  const Sorter sorter = sorter_for(op, carver);
  return carver.bytes() + sorter.rest_bytes(gpu);
}

void run(const ListEntries& op, Gpu gpu) {
  Carver carver(op.scratch);
  const Sorter sorter = sorter_for(op, carver);
  launch_linear(sorter.count, gpu, [=] __device__(int64_t entry) {
    sorter.keys[entry] = lesser<uint32_t>(op.table.data[entry], op.n_rows);
    sorter.numbers[entry] = entry;
  });
  sorter.sort_into(op.entries, gpu);
  launch_linear(op.n_rows + 1, gpu, [=] __device__(int64_t row) {
    int32_t low = 0, high = sorter.count;
    while (low < high) {
      const int32_t middle = low + (high - low) / 2;
      sorter.sorted_keys[middle] < row ? low = middle + 1 : high = middle;
    }
    op.starts[row] = low;
  });
}

int64_t scratch_bytes(const SortIntoTiles& op, Gpu gpu) {
  Carver carver(nullptr);
  take_unless_packed(op, op.tiles.words(), carver);
  if (is_resident(op, gpu)) {
    take_unless_packed(op, 1, carver);
    return carver.bytes() + ResidentSort::scratch_bytes(op.table.length, gpu);
  }
  const Sorter sorter = sorter_for(op, carver);
  return carver.bytes() + sorter.rest_bytes(gpu);
}

void run(const SortIntoTiles& op, Gpu gpu) {
  Carver carver(op.scratch);
  uint32_t* row_masks = take_unless_packed(op, op.tiles.words(), carver);
  const LaunchShape shape{static_cast<unsigned>(op.tiles.length / Tiles::padding), Tiles::padding};
  const auto write_keys = [&](uint32_t* keys, int32_t* numbers) {
    launch_kernel(make_keys, shape, gpu, op, keys, numbers, row_masks,
                  window_bits_for(op.table.length));
    return keys;
  };
  if (is_resident(op, gpu)) {
    const uint32_t* keys =
        op.packed.data ? op.packed.keys() : write_keys(take_unless_packed(op, 1, carver), nullptr);
    const ResidentSort sort(carver.rest(), op.table.length, gpu);
    launch_together(sort_rows, sort.shape(), gpu, sort, keys, op.used_bits(), op.tiles.order);
  } else {
    const Sorter sorter = sorter_for(op, carver);
    write_keys(sorter.keys, sorter.numbers);
    sorter.sort_into(op.tiles.order, gpu);
  }
  launch_kernel(op.packed.data ? fill_tiles<true> : fill_tiles<false>, shape, gpu, op, row_masks);
}

}  // namespace pixvox::sparse
