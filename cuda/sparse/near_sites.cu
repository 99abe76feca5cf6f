// The kernel map of a 3 x 3 x 3 submanifold convolution, as a PackedTable.
#include "../core/launch.cuh"
#include "packed_row.cuh"
#include "pixvox/sparse/site_index.h"

namespace pixvox::sparse {
namespace {

constexpr int threads = 128, n_offsets = PackedTable::n_offsets;

// The 27 cells around a site. They lie in at most eight of the index's 4 x 4 x 4 blocks, which are
// numbered as corners: bit `axis` is 0 for the site's own block along that axis, and 1 for the
// adjacent one.
class Cube {
 public:
  __device__ Cube(const SiteIndex& index, Key<4> site) : index_(index), site_(site) {
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) sides_[axis] = place(axis) == 0 ? -1 : place(axis) == 3;
#pragma unroll
    for (int corner = 0; corner < 8; ++corner) {
      hashes_[corner] =
          index.block_hash(moved([&](int axis) { return corner >> axis & 1 ? sides_[axis] : 0; }));
      // Without this, the compiler recomputes each hash in a branch wherever it is chosen.
      asm("" : "+r"(hashes_[corner]));
    }
  }

  __device__ Key<4> key(uint32_t offset) const {
    return moved([&](int axis) { return FindNearSites::displacement(offset, axis); });
  }

  // The slot of the first probe. `offset` must be a compile-time constant.
  __device__ uint32_t first_slot(int offset) const {
    const auto leaves = [&](int axis) {
      const int displacement = FindNearSites::displacement(offset, axis);
      return displacement && displacement == sides_[axis];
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
      return ((place(axis) + FindNearSites::displacement(offset, axis)) & 3) << 2 * axis;
    };
    const uint32_t hash = choose(0, along_y(0), along_y(1));
    return index_.probe_at(hash, step(0) + step(1) + step(2)).slot;
  }

  // The offsets that the filter lets through, as bits. Each block's 64 filter bits are rotated so
  // that the cube's first cell is bit 0, and masked to the cells that lie in that block.
  __device__ uint32_t candidates() const {
    const auto* filter = reinterpret_cast<const unsigned long long*>(index_.filter);
    uint64_t cells = 0;
#pragma unroll
    for (int corner = 0; corner < 8; ++corner) {
      uint64_t part = 1;
      int rotation = 0;
#pragma unroll
      for (int axis = 0; axis < 3; ++axis) {
        const bool is_next = corner >> axis & 1;
        part *= span(axis, is_next);
        rotation += (place(axis) - 1 - 4 * is_next * sides_[axis]) << 2 * axis;
      }
      const uint64_t word =
          part ? __ldg(filter + index_.probe_at(hashes_[corner], 0).filter_word / 2) : 0;
      cells |= (word >> (rotation & 63) | word << (-rotation & 63)) & part;
    }
    uint32_t mask = 0;
#pragma unroll
    for (int run = 0; run < 9; ++run)
      mask |= (cells >> (run / 3 * 16 + run % 3 * 4) & 7) << 3 * run;
    return mask;
  }

 private:
  __device__ int place(int axis) const { return site_.values[1 + axis] >> index_.shift & 3; }

  template <class Displacement>
  __device__ Key<4> moved(Displacement&& displacement) const {
    Key<4> key = site_;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis)
      key.values[1 + axis] += static_cast<uint32_t>(displacement(axis)) << index_.shift;
    return key;
  }

  // Which of the cube's three cells along an axis lie in the own or the adjacent block, as bits
  // that are 1, 4 or 16 apart for x, y or z. Cells past the range of int32 are left out.
  __device__ uint64_t span(int axis, bool is_next) const {
    const uint64_t middle = uint64_t{1} << (1 << 2 * axis), last = middle * middle;
    const uint64_t beyond = sides_[axis] < 0 ? 1 : sides_[axis] > 0 ? last : 0;
    const int64_t next = site_.values[1 + axis] + int64_t{sides_[axis] << index_.shift};
    const uint64_t in_next = next == static_cast<int32_t>(next) ? beyond : 0;
    return is_next ? in_next : (1 | middle | last) ^ beyond;
  }

  const SiteIndex& index_;
  Key<4> site_;
  int sides_[3];  // the side of the adjacent block, or 0 if the cube stays in the site's
  uint32_t hashes_[8];
};

// The nine offsets on one face of the cube.
constexpr __device__ uint32_t face_mask(int face) {
  uint32_t mask = 0;
  for (int offset = 0; offset < n_offsets; ++offset)
    mask |= uint32_t{FindNearSites::displacement(offset, face / 2) == face % 2 * 2 - 1} << offset;
  return mask;
}

// Rows sort first by how many faces of the cube hold a neighbour, the most first, and then by
// which. Against keys of the offsets alone, that spares a LiDAR sweep's tiles 6 to 12% of their
// products. Then come the offsets that those faces allow: 26, or at most 17. The further one
// reaches, the fewer rows have it, and the higher its bit.
__device__ uint32_t sort_key_of(uint32_t mask) {
  uint32_t faces = 0, excluded = 0, bits = 0;
#pragma unroll
  for (int face = 0; face < 6; ++face) {
    const bool is_held = (mask & face_mask(face)) != 0;
    faces |= is_held << face, excluded |= is_held ? 0 : face_mask(face);
  }
#pragma unroll
  for (int reach = 3; reach > 0; --reach) {
#pragma unroll
    for (int offset = n_offsets - 1; offset >= 0; --offset) {
      const auto moves = [&](int axis) { return FindNearSites::displacement(offset, axis) != 0; };
      if (moves(0) + moves(1) + moves(2) == reach && !(excluded >> offset & 1))
        bits = 2 * bits + (mask >> offset & 1);
    }
  }
  if (!excluded) return SortIntoTiles::key_for(bits, 26);
  return 1 << 26 | (5 - __popc(faces)) << 23 | SortIntoTiles::key_for(faces << 17 | bits, 23);
}

// Whether a probe collided: its slot holds some other site than the one sought.
__device__ bool is_collision(const SiteIndex& index, int32_t found, const Key<4>& key) {
  const uint32_t row = max(found, 0);
  const int4 site = __ldg(reinterpret_cast<const int4*>(index.sites.data) + row);
  return !key.equals({site.x, site.y, site.z, site.w}) & (found >= 0);
}

__device__ int32_t row_in(const SiteIndex& index, uint32_t slot, bool is_wanted = true) {
  return read_if(is_wanted, index.slots + (slot & index.slot_mask), 0) - 1;
}

// The row found for each [offset, thread], in shared memory.
using Found = int32_t (*)[threads];

// Returns the mask of the offsets that were found, other than the centre.
__device__ uint32_t look_up(const SiteIndex& index, const Cube& cube, Found found) {
  const uint32_t candidates = cube.candidates();
  int32_t rows[n_offsets];
#pragma unroll
  for (int offset = 0; offset < n_offsets; ++offset) {
    if (offset != PackedTable::centre)
      rows[offset] = row_in(index, cube.first_slot(offset), candidates >> offset & 1);
  }
  uint32_t mask = 0, colliding = 0;
#pragma unroll
  for (int offset = 0; offset < n_offsets; ++offset) {
    if (offset == PackedTable::centre) continue;
    found[offset][threadIdx.x] = rows[offset];
    mask |= uint32_t{rows[offset] >= 0} << offset;
    colliding |= uint32_t{is_collision(index, rows[offset], cube.key(offset))} << offset;
  }

  // Two probes in each iteration are up to 10% faster than one. Three gain nothing.
  for (uint32_t tries = 1; colliding;) {
    const uint32_t offset = 31 - __clz(colliding);
    const Key<4> key = cube.key(offset);
    const auto probe = index.probe_for(key);
    const int32_t first = row_in(index, probe.slot + tries++ * probe.step);
    const int32_t second = row_in(index, probe.slot + tries++ * probe.step);
    const bool first_misses = is_collision(index, first, key);
    if (first_misses & is_collision(index, second, key)) continue;
    const int32_t row = first_misses ? second : first;
    found[offset][threadIdx.x] = row;
    if (row < 0) mask ^= 1u << offset;
    colliding ^= 1u << offset, tries = 1;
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
        words[i] = found[__ffs(others | 1u << (n_offsets - 1)) - 1][threadIdx.x];
        others &= others - 1;
      }
    }
    pack_at<width>(table.word(row, first)) = words;
  }
}

// For each site, the rows of its 26 neighbours and its sort key. A thread takes a site. Eight
// hashes and filter words serve all its offsets. The first probes are unrolled and all in flight
// together; only the offsets that collided probe further, one at a time.
// Floor: a slot and a site read for each pair, and the pair written.
// On a dense cloud, eight blocks to a multiprocessor are about 5% faster than six or ten.
__global__ void __launch_bounds__(threads, 8)
    find_near_sites(const __grid_constant__ FindNearSites op) {
  __shared__ int32_t found[n_offsets][threads];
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
    int32_t entries[n_offsets];
#pragma unroll
    for (int offset = 0; offset < n_offsets; ++offset) entries[offset] = packed.at(offset);
#pragma unroll
    for (int offset = 0; offset < n_offsets; ++offset)
      op.table[offset * op.packed.length + row] = entries[offset];
  });
}

}  // namespace pixvox::sparse
