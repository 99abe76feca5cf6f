// A thread takes a site. Its 3 x 3 x 3 cube meets at most eight blocks of the index, so eight
// hashes and filter words serve all offsets. The first probes are unrolled, and all in flight
// together; only offsets that met another site go on, one at a time.
// Floor: a slot and a site read for each pair, and the pair written.
#include "../core/launch.cuh"
#include "packed_row.cuh"
#include "pixvox/sparse/site_index.h"

namespace pixvox::sparse {
namespace {

constexpr int threads = 128, lines = PackedTable::lines;

// Bit `axis` of a corner tells the block next to the anchor's from the anchor's own.
class Cube {
 public:
  __device__ Cube(const SiteIndex& index, Key<4> anchor) : index_(index), anchor_(anchor) {
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) sides_[axis] = place(axis) == 0 ? -1 : place(axis) == 3;
#pragma unroll
    for (int corner = 0; corner < 8; ++corner) {
      hashes_[corner] =
          index.block_hash(moved([&](int axis) { return corner >> axis & 1 ? sides_[axis] : 0; }));
      // Or else the compiler works each hash out again, in a branch wherever it is chosen.
      asm("" : "+r"(hashes_[corner]));
    }
  }

  __device__ Key<4> key(uint32_t line) const {
    return moved([&](int axis) { return FindNearSites::offset(line, axis); });
  }

  // `line` must be a constant.
  __device__ uint32_t first_slot(int line) const {
    const auto leaves = [&](int axis) {
      const int offset = FindNearSites::offset(line, axis);
      return offset && offset == sides_[axis];
    };
    const auto choose = [&](int axis, uint32_t own, uint32_t next) {
      return leaves(axis) ? next : own;
    };
    const auto along_z = [&](int corner) {
      return choose(2, hashes_[corner], hashes_[corner + 4]);
    };
    const auto along_y = [&](int corner) {
      return choose(1, along_z(corner), along_z(corner + 2));
    };
    const auto step = [&](int axis) {
      return ((place(axis) + FindNearSites::offset(line, axis)) & 3) << 2 * axis;
    };
    const uint32_t hash = choose(0, along_y(0), along_y(1));
    return index_.probe_at(hash, step(0) + step(1) + step(2)).slot;
  }

  // The lines that the filter lets through, as bits. Each block's word is turned so that the cube's
  // first cell is bit 0, and masked to the cells that lie in that block.
  __device__ uint32_t candidates() const {
    const auto* filter = reinterpret_cast<const unsigned long long*>(index_.filter);
    uint64_t cells = 0;
#pragma unroll
    for (int corner = 0; corner < 8; ++corner) {
      uint64_t part = 1;
      int turn = 0;
#pragma unroll
      for (int axis = 0; axis < 3; ++axis) {
        const bool is_next = corner >> axis & 1;
        part *= span(axis, is_next);
        turn += (place(axis) - 1 - 4 * is_next * sides_[axis]) << 2 * axis;
      }
      const uint64_t word =
          part ? __ldg(filter + index_.probe_at(hashes_[corner], 0).filter_word / 2) : 0;
      cells |= (word >> (turn & 63) | word << (-turn & 63)) & part;
    }
    uint32_t mask = 0;
#pragma unroll
    for (int run = 0; run < 9; ++run)
      mask |= (cells >> (run / 3 * 16 + run % 3 * 4) & 7) << 3 * run;
    return mask;
  }

 private:
  __device__ int place(int axis) const { return anchor_.values[1 + axis] >> index_.shift & 3; }

  template <class Offset>
  __device__ Key<4> moved(Offset&& offset) const {
    Key<4> key = anchor_;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis)
      key.values[1 + axis] += static_cast<uint32_t>(offset(axis)) << index_.shift;
    return key;
  }

  // Which of the cube's three cells along an axis lie in a block, at their places in its word. None
  // lies past int32.
  __device__ uint64_t span(int axis, bool is_next) const {
    const uint64_t middle = uint64_t{1} << (1 << 2 * axis), last = middle * middle;
    const uint64_t beyond = sides_[axis] < 0 ? 1 : sides_[axis] > 0 ? last : 0;
    const int64_t next = anchor_.values[1 + axis] + int64_t{sides_[axis] << index_.shift};
    const uint64_t in_next = next == static_cast<int32_t>(next) ? beyond : 0;
    return is_next ? in_next : (1 | middle | last) ^ beyond;
  }

  const SiteIndex& index_;
  Key<4> anchor_;
  int sides_[3];  // where the next block is, or 0 if the cube stays in the anchor's
  uint32_t hashes_[8];
};

// The further an offset reaches, the fewer rows have it, and the higher its bit in the sort key.
__device__ uint32_t sort_key_of(uint32_t mask) {
  uint32_t bits = 0;
  int next = 0;
#pragma unroll
  for (int reach = 0; reach <= 3; ++reach) {
#pragma unroll
    for (int line = 0; line < lines; ++line) {
      const auto moves = [&](int axis) { return FindNearSites::offset(line, axis) != 0; };
      if (moves(0) + moves(1) + moves(2) == reach) bits |= (mask >> line & 1) << next++;
    }
  }
  return SortIntoTiles::key_for(bits, lines);
}

// Whether the slot's row is some other site than the one sought. An empty slot's is not.
__device__ bool is_another(const SiteIndex& index, int32_t found, const Key<4>& key) {
  const uint32_t row = max(found, 0);
  const int4 site = __ldg(reinterpret_cast<const int4*>(index.sites.data) + row);
  return !key.equals({site.x, site.y, site.z, site.w}) & (found >= 0);
}

__device__ int32_t row_in(const SiteIndex& index, uint32_t slot, bool is_wanted = true) {
  return read_if(is_wanted, index.slots + (slot & index.slot_mask), 0) - 1;
}

// A row for each line and thread.
using Found = int32_t (*)[threads];

// Returns the lines that were found, other than the centre.
__device__ uint32_t look_up(const SiteIndex& index, const Cube& cube, Found found) {
  const uint32_t candidates = cube.candidates();
  int32_t rows[lines];
#pragma unroll
  for (int line = 0; line < lines; ++line) {
    if (line != PackedTable::centre)
      rows[line] = row_in(index, cube.first_slot(line), candidates >> line & 1);
  }
  uint32_t mask = 0, unsettled = 0;
#pragma unroll
  for (int line = 0; line < lines; ++line) {
    if (line == PackedTable::centre) continue;
    found[line][threadIdx.x] = rows[line];
    mask |= uint32_t{rows[line] >= 0} << line;
    unsettled |= uint32_t{is_another(index, rows[line], cube.key(line))} << line;
  }

  // With two slots a turn the kernel is up to 10% faster than with one. Three gain nothing.
  for (uint32_t tries = 1; unsettled;) {
    const uint32_t line = 31 - __clz(unsettled);
    const Key<4> key = cube.key(line);
    const auto probe = index.probe_for(key);
    const int32_t first = row_in(index, probe.slot + tries++ * probe.step);
    const int32_t second = row_in(index, probe.slot + tries++ * probe.step);
    const bool first_misses = is_another(index, first, key);
    if (first_misses & is_another(index, second, key)) continue;
    const int32_t row = first_misses ? second : first;
    found[line][threadIdx.x] = row;
    if (row < 0) mask ^= 1u << line;
    unsettled ^= 1u << line, tries = 1;
  }
  return mask;
}

// Whole sectors are written, so that none has to be read first.
__device__ void write_row(const PackedTable& table, uint32_t row, uint32_t others, Found found) {
  constexpr int width = PackedTable::plane_width;
  const uint32_t mask = others | 1u << PackedTable::centre;
  table.keys()[row] = sort_key_of(mask);
  for (int first = 0; first < __popc(mask); first += width) {
    Pack<int32_t, width> words;
#pragma unroll
    for (int i = 0; i < width; ++i) {
      if (i == 0 && first == 0) {
        words[i] = mask;
      } else {
        words[i] = found[__ffs(others | 1u << (lines - 1)) - 1][threadIdx.x];
        others &= others - 1;
      }
    }
    pack_at<width>(table.word(row, first)) = words;
  }
}

// On a dense cloud, eight blocks are about 5% faster than six or ten.
__global__ void __launch_bounds__(threads, 8)
    find_near_sites(const __grid_constant__ FindNearSites op) {
  __shared__ int32_t found[lines][threads];
  const uint32_t row = gpu::first_index();
  if (row >= op.table.length) return;
  const Cube cube(op.index, Key<4>::at(op.index.sites.data, row, 4));
  write_row(op.table, row, look_up(op.index, cube, found), found);
}

}  // namespace

void run(const FindNearSites& op, Gpu gpu) {
  gpu::launch_kernel(find_near_sites, {dim3(divide_up(op.table.length, threads)), threads}, gpu,
                     op);
}

void run(const UnpackTable& op, Gpu gpu) {
  gpu::launch_linear(op.packed.length, gpu, [=] __device__(int64_t row) {
    const PackedRow packed = packed_row(op.packed, row);
    int32_t entries[lines];
#pragma unroll
    for (int line = 0; line < lines; ++line) entries[line] = packed.at(line);
#pragma unroll
    for (int line = 0; line < lines; ++line)
      op.table[line * op.packed.length + row] = entries[line];
  });
}

}  // namespace pixvox::sparse
