// The two operations of tables.h that rest on a stable radix sort.
#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "../core/launch.cuh"
#include "pixvox/core/carver.h"
#include "pixvox/sparse/tables.h"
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

uint32_t* take_row_masks(const SortIntoTiles& op, Carver& carver) {
  return carver.take<uint32_t>(op.table.length * op.tiles.words());
}

// Also notes which offsets the row has.
__device__ uint32_t key_of(const SortIntoTiles& op, int64_t row, uint32_t* row_masks) {
  const Table& table = op.table;
  uint32_t key = 0;
  for (int word = 0; word < op.tiles.words(); ++word) {
    uint32_t mask = op.known_masks ? op.known_masks[row] : 0;
#pragma unroll 9
    for (int line = 32 * word; line < min(table.lines, 32 * word + 32); ++line) {
      const uint32_t is_present = op.known_masks ? mask >> line & 1 : table.at(line, row) >= 0;
      mask |= is_present << line % 32;
      key |= is_present << op.key_bit_of_line[line];
    }
    row_masks[word * table.length + row] = mask;
  }
  // Its rank in the Gray code, where a step changes one offset. The fullest rows go first, so that
  // the last blocks of a convolution are short ones.
  for (int shift = 1; shift < 32; shift *= 2) key ^= key >> shift;
  return ~key & ((1u << op.used_bits()) - 1);
}

__global__ void make_keys(SortIntoTiles op, Sorter sorter, uint32_t* row_masks, int window_bits) {
  const int64_t row = first_index();
  if (row >= op.table.length) return;
  sorter.keys[row] = row >> window_bits << op.used_bits() | key_of(op, row, row_masks);
  sorter.numbers[row] = row;
}

__global__ void __launch_bounds__(ResidentSort::threads, 1)
    sort_rows(SortIntoTiles op, ResidentSort sort, uint32_t* row_masks) {
  sort.run([&](int row) { return key_of(op, row, row_masks); }, op.used_bits(), op.tiles.order);
}

// A warp takes a tile.
__global__ void fill_tiles(Table table, Tiles tiles, const uint32_t* row_masks) {
  const int64_t place = first_index();
  if (place >= table.length) tiles.order[place] = -1;
  const int32_t row = tiles.order[place];
  for (int word = 0; word < tiles.words(); ++word) {
    const uint32_t own = row < 0 ? 0 : row_masks[word * table.length + row];
    uint32_t mask = own;
    for (int distance = 1; distance < warp_size; distance *= 2)
      mask |= __shfl_xor_sync(whole_warp, mask, distance);
    if (lane() == 0) tiles.mask(word, place / Tiles::tile_rows) = mask;
    // Eight reads are in flight before the first write.
    for (int first = 32 * word; mask; first += 8, mask >>= 8) {
      int32_t found[8];
#pragma unroll
      for (int i = 0; i < 8; ++i)
        found[i] = own >> (first + i) % 32 & 1 ? table.at(first + i, row) : -1;
#pragma unroll
      for (int i = 0; i < 8; ++i)
        if (mask >> i & 1) tiles.rows[(first + i) * tiles.length + place] = found[i];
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
  take_row_masks(op, carver);
  const int64_t rest = is_resident(op, gpu) ? ResidentSort::scratch_bytes(op.table.length, gpu)
                                            : sorter_for(op, carver).rest_bytes(gpu);
  return carver.bytes() + rest;
}

void run(const SortIntoTiles& op, Gpu gpu) {
  Carver carver(op.scratch);
  uint32_t* row_masks = take_row_masks(op, carver);
  const LaunchShape shape{static_cast<unsigned>(op.tiles.length / Tiles::padding), Tiles::padding};
  if (is_resident(op, gpu)) {
    const ResidentSort sort(carver.rest(), op.table.length, gpu);
    launch_together(sort_rows, sort.shape(), gpu, op, sort, row_masks);
  } else {
    const Sorter sorter = sorter_for(op, carver);
    launch_kernel(make_keys, shape, gpu, op, sorter, row_masks, window_bits_for(op.table.length));
    sorter.sort_into(op.tiles.order, gpu);
  }
  launch_kernel(fill_tiles, shape, gpu, op.table, op.tiles, row_masks);
}

}  // namespace pixvox::sparse
