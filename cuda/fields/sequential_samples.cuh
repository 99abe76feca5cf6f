// Moves a warp's tiles between registers and the caller's matrices.
#pragma once

#include "../core/ring.cuh"
#include "sequential_products.cuh"

namespace pixvox::fields::sequential {

// Eight rows of a matrix: the upper or the lower half of a warp's tiles. Past the matrix's last row
// and column, it reads zeros and writes nothing.
template <SampleFormat Format, int Columns>
class EightRows {
 public:
  PIXVOX_INLINE EightRows(const SampleMatrix& matrix, int first, int rows, int buffer)
      : pitch_(matrix.pitch),
        n_rows_(lesser(rows - first, is_given ? 8 : unknown(0))),
        start_(static_cast<char*>(matrix.values.data) + int64_t{first} * row_bytes),
        buffer_(buffer) {}

  PIXVOX_INLINE void prefetch() const {
    if constexpr (is_features) {
      for (int pair = lane(); n_rows_ > 0 && pair < Columns / 2; pair += warp_size)
        gpu::prefetch_to_l2(start_ + pair * pitch_ * 2 * size);
    } else if constexpr (is_given) {
#pragma unroll
      for (int done = 0; done < 8 * row_bytes; done += 128 * warp_size) {
        if (done + 128 * lane() < bytes()) gpu::prefetch_to_l2(start_ + done + 128 * lane());
      }
    }
  }

  PIXVOX_INLINE void start_filling_buffer() const {
    if constexpr (is_buffered) {
      const int bytes = this->bytes(), whole = bytes / 16 * 16;
#pragma unroll 4
      for (int done = 16 * lane(); done < whole; done += 16 * warp_size)
        gpu::copy_16_async(shared_address(buffered(done)), start_ + done);
      if (const int done = whole + 2 * lane(); done < bytes)
        *shared_pointer<uint16_t>(buffered(whole) + 2 * lane()) =
            *reinterpret_cast<uint16_t*>(start_ + done);
    }
  }

  PIXVOX_INLINE void empty_buffer() const {
    if constexpr (is_buffered) {
      const int bytes = this->bytes(), whole = bytes / 16 * 16;
#pragma unroll 4
      for (int done = 16 * lane(); done < whole; done += 16 * warp_size)
        *reinterpret_cast<uint4*>(start_ + done) = *shared_pointer<uint4>(buffered(done));
      if (const int done = whole + 2 * lane(); done < bytes)
        *reinterpret_cast<uint16_t*>(start_ + done) =
            *shared_pointer<uint16_t>(buffered(whole) + 2 * lane());
    }
  }

  // This lane's two values of the quadrant that starts at `column`.
  PIXVOX_INLINE float2 read(int column) const {
    if constexpr (moves_pairs && size == 4) {
      return has(column) ? at<float2>(column) : float2{};
    } else if constexpr (moves_pairs) {
      return unpacked<is_f16>(has(column) ? at<uint32_t>(column) : 0);
    } else if constexpr (size == 4) {
      return {has(column) ? at<float>(column) : 0, has(column + 1) ? at<float>(column + 1) : 0};
    } else {
      const uint32_t first = has(column) ? at<uint16_t>(column) : 0,
                     second = has(column + 1) ? at<uint16_t>(column + 1) : 0;
      return unpacked<is_f16>(first | second << 16);
    }
  }

  PIXVOX_INLINE void write(int column, float first, float second) const {
    if constexpr (!is_given) return;
    if constexpr (moves_pairs && size == 4) {
      if (has(column)) at<float2>(column) = {first, second};
    } else if constexpr (moves_pairs) {
      if (has(column)) at<uint32_t>(column) = packed<is_f16>(first, second);
    } else if constexpr (size == 4) {
      if (has(column)) at<float>(column) = first;
      if (has(column + 1)) at<float>(column + 1) = second;
    } else {
      const uint32_t bits = packed<is_f16>(first, second);
      if (has(column)) at<uint16_t>(column) = bits;
      if (has(column + 1)) at<uint16_t>(column + 1) = bits >> 16;
    }
  }

  static constexpr bool is_buffered = Format.layout == SampleLayout::buffered;

 private:
  static constexpr bool is_given = Format.layout != SampleLayout::absent,
                        is_features = Format.layout == SampleLayout::features,
                        moves_pairs =
                            is_features || !is_given || Format.layout == SampleLayout::pairs,
                        is_f16 = Format.dtype == DType::f16;
  static constexpr int size = Format.dtype == DType::f32 ? 4 : 2,
                       row_bytes = (is_features ? 2 : Columns) * size;

  PIXVOX_INLINE int bytes() const { return greater(n_rows_, 0) * row_bytes; }

  PIXVOX_INLINE bool has(int column) const {
    return lane() / 4 < n_rows_ &&
           (column + 7 <= Columns || column + lane() % 4 * 2 < unknown(Columns));
  }

  // In the buffer, rows are moved apart by a multiple of 16 bytes, which spreads them over the
  // banks. A piece of 16 bytes moves with the row that it starts in.
  static constexpr int row_gap = (8 * size + 8 - row_bytes) & max_row_gap;

  PIXVOX_INLINE int buffered(uint32_t piece) const {
    return buffer_ + piece + piece / row_bytes * row_gap;
  }

  template <class T>
  PIXVOX_INLINE T& at(int column) const {
    const int row = lane() / 4, own = lane() % 4 * 2;
    if constexpr (is_buffered) {
      const bool is_in_earlier_piece =
          column < 8 && (own + column) * size < (-row * row_bytes & 15);
      return *shared_pointer<T>(buffer_ + row * (row_bytes + row_gap) + own * size + column * size -
                                (is_in_earlier_piece ? row_gap : 0));
    }
    char* first = start_ + row * row_bytes;
    return *reinterpret_cast<T*>(is_features ? first + (column + own) / 2 * pitch_ * 2 * size
                                             : first + own * size + column * size);
  }

  const int64_t pitch_;
  const int n_rows_;  // negative past the end
  char* const start_;
  const int buffer_;
};

// A warp's 16 rows. In a second-order pass they are the same 8 samples of a pair of matrices: going
// forward the values are on top, and going backward the slopes. The sum over all 16 rows of
// delta * input is then the slope of the weight gradient.
template <SampleFormat Values, SampleFormat Slopes, int Columns, bool IsGradient>
class WarpRows {
 public:
  PIXVOX_INLINE WarpRows(const SampleMatrix (&matrices)[2], int first, int rows, int buffer)
      : upper_(matrices[slopes_above], first, rows, buffer),
        lower_(matrices[slopes_below], plan.is_dual() ? first : first + 8, rows,
               buffer + plan.buffer_bytes / 2) {}

  PIXVOX_INLINE void prefetch() const { upper_.prefetch(), lower_.prefetch(); }

  PIXVOX_INLINE void begin_reading() const {
    if constexpr (is_buffered) {
      __syncwarp();
      upper_.start_filling_buffer(), lower_.start_filling_buffer();
      gpu::wait_for_async_copies();
      __syncwarp();
    }
  }

  PIXVOX_INLINE FloatTile read(int tile) const {
    FloatTile result;
#pragma unroll
    for (int q = 0; q < 4; ++q) {
      const int column = 16 * tile + q / 2 * 8;
      const float2 pair = q % 2 ? lower_.read(column) : upper_.read(column);
      result.values[2 * q] = pair.x, result.values[2 * q + 1] = pair.y;
    }
    return result;
  }

  PIXVOX_INLINE void begin_writing() const {
    if constexpr (is_buffered) __syncwarp();
  }

  PIXVOX_INLINE void write(int tile, const FloatTile& from) const {
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const float* values = from.values + 4 * side;
      upper_.write(16 * tile + 8 * side, values[0], values[1]);
      lower_.write(16 * tile + 8 * side, values[2], values[3]);
    }
  }

  PIXVOX_INLINE void end_writing() const {
    if constexpr (is_buffered) {
      __syncwarp();
      upper_.empty_buffer(), lower_.empty_buffer();
    }
  }

 private:
  static constexpr bool slopes_above = plan.is_dual() && IsGradient,
                        slopes_below = plan.is_dual() && !IsGradient;
  using Upper = EightRows<slopes_above ? Slopes : Values, Columns>;
  using Lower = EightRows<slopes_below ? Slopes : Values, Columns>;
  static constexpr bool is_buffered = Upper::is_buffered || Lower::is_buffered;

  const Upper upper_;
  const Lower lower_;
};

}  // namespace pixvox::fields::sequential
