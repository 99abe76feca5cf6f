// Applies a sequential network's activations, and keeps their derivatives for the backward pass.
#pragma once

#include "sequential_weights.cuh"

namespace pixvox::fields::sequential {

// Slots of 16 bytes that only their own thread uses. In registers, indices must be constants.
template <bool InRegisters>
class PrivateSlots {
 public:
  PIXVOX_INLINE PrivateSlots(uint4* all)
      : memory_(all +
                (blockIdx.x * blockDim.x + threadIdx.x) / warp_size *
                    int64_t{plan.private_slots * warp_size} +
                lane()) {}

  PIXVOX_INLINE uint4& operator[](int slot) {
    return InRegisters ? registers_[slot] : memory_[slot * warp_size];
  }

  PIXVOX_INLINE void put(int slot, const FloatTile& tile) {
    const float* v = tile.values;
    (*this)[slot] = {bits_of(v[0]), bits_of(v[1]), bits_of(v[2]), bits_of(v[3])};
    (*this)[slot + 1] = {bits_of(v[4]), bits_of(v[5]), bits_of(v[6]), bits_of(v[7])};
  }

  PIXVOX_INLINE FloatTile get(int slot) {
    const uint4 a = (*this)[slot], b = (*this)[slot + 1];
    return {float_of(a.x), float_of(a.y), float_of(a.z), float_of(a.w),
            float_of(b.x), float_of(b.y), float_of(b.z), float_of(b.w)};
  }

 private:
  uint4* const memory_;
  uint4 registers_[InRegisters ? plan.held_offset + 1 : 1];
};

using Derivatives = PrivateSlots<plan.derivatives_in_registers>;

// The activations or deltas between two layers.
template <int Tiles>
class Held {
 public:
  static constexpr bool in_registers = plan.holds_in_registers;

  PIXVOX_INLINE Held(uint4* private_slots) : memory_(private_slots) {}

  template <bool Rectifies = false>
  PIXVOX_INLINE void set(int tile, const FloatTile& values) {
    if constexpr (parts == 1) {
      rounded_[tile] = operand_of<Rectifies>(values);
    } else if constexpr (in_registers) {
      exact_[tile] = values;
    } else {
      memory_.put(plan.held_offset + 2 * tile, values);
    }
  }

  PIXVOX_INLINE Operand operator()(int tile) {
    if constexpr (parts == 1) return rounded_[tile];
    return operand_of(in_registers ? exact_[tile] : memory_.get(plan.held_offset + 2 * tile));
  }

 private:
  Operand rounded_[parts == 1 ? Tiles : 1];
  FloatTile exact_[parts > 1 && in_registers ? Tiles : 1];
  PrivateSlots<false> memory_;
};

// Whether a tile's value i is in its lower eight rows.
PIXVOX_INLINE constexpr bool is_lower(int i) { return i & 2; }

// Softplus to 1 part in 10,000, for 16-bit results. It takes half the instructions of the exact
// form, which for 256 neurons would outlast the layer's product.
PIXVOX_INLINE ActivationTerms rough_softplus(float z, float sharpness) {
  float t, larger;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(t) : "f"(fabsf(z) * (-1.44269504f * sharpness)));
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(larger) : "f"(1 + t));
  // log(1 + t) / (t * sharpness), by a minimax polynomial.
  const float unit = quick_divide(1, sharpness), smaller = t * larger;
  const float ratio =
      0.9999433f * unit +
      t * (-0.4969779f * unit +
           t * (0.3063005f * unit + t * (-0.1574258f * unit + t * (0.0413463f * unit))));
  return {fmaxf(z, 0) + t * ratio, z > 0 ? larger : smaller, sharpness * larger * smaller};
}

// A layer's activation f, a tile at a time, for pre-activations z. A rectifier keeps a bit for each
// value. Any other keeps f'(z), and in the rows of the slopes f''(z) * the slope of z.
template <int Run>
class LayerActivations {
  static constexpr LayerPlan layer = layers[Run];
  static constexpr bool is_last = Run == last_run, is_relu = layer.activation == Activation::relu;
  static constexpr bool is_mask =
      !is_last && (is_relu || layer.activation == Activation::leaky_relu);
  static constexpr bool is_identity =
      layer.activation == Activation::none && layer.extra == ExtraActivation::none;
  static constexpr bool is_softplus = layer.activation == Activation::softplus;
  static constexpr bool keeps_f32 = is_last || parts > 1;

 public:
  // Whether `apply` leaves ReLU to the conversion to 16 bits, which does it for free.
  static constexpr bool leaves_relu = is_mask && is_relu && parts == 1 && !plan.is_dual();
  // Whether ReLU's derivative is read from its outputs, which are at hand in shared memory.
  static constexpr bool reads_outputs = is_mask && is_relu && plan.sums == WeightSums::on_chip;

  PIXVOX_INLINE static void differentiate_relu(const HalfTile& outputs, FloatTile& gradient) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const uint32_t pair = outputs.quadrants[plan.is_dual() ? i / 4 * 2 : i / 2];
      if (!(pair & 0x7fffu << i % 2 * 16)) gradient.values[i] = 0;
    }
  }

  PIXVOX_INLINE LayerActivations(Derivatives& kept, const float* constants, int repeat)
      : kept_(kept),
        slot_(layer.derivative_offset + repeat * layer.derivative_slots),
        constant_(constants[layer.first + repeat]) {}

  PIXVOX_INLINE void apply(int tile, FloatTile& z) {
    if constexpr (is_mask) {
      rectify(tile, z);
    } else if constexpr (!is_identity) {
      apply_smooth(tile, z);
    }
    // Padding must stay zero even beside infinite inputs.
    if (!is_last && 16 * (tile + 1) > layer.outputs) clear_padding(tile, z);
    if (is_mask && !reads_outputs && plan.runs_backward() && tile + 1 == layer.output_tiles)
      kept_[slot_] = {mask_[0], mask_[1], mask_[2], mask_[3]};
  }

  // Turns the gradient of the layer's outputs into its deltas. Tiles come in order.
  PIXVOX_INLINE void differentiate(int tile, FloatTile& gradient) {
    float* g = gradient.values;
    if constexpr (is_mask) {
      if (tile == 0) {
        const uint4 words = kept_[slot_];
        mask_[0] = words.x, mask_[1] = words.y, mask_[2] = words.z, mask_[3] = words.w;
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (!(mask_[tile / 4] >> bit_of(tile, i) & 1)) g[i] = is_relu ? 0 : constant_ * g[i];
      }
    } else if constexpr (!is_identity) {
      const FloatTile kept = load(tile);
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (!plan.is_dual()) {
          g[i] *= kept.values[i];
        } else if (!is_lower(i)) {
          g[i] = kept.values[i] * g[i] + kept.values[i + 2] * g[i + 2];
          g[i + 2] *= kept.values[i];
        }
      }
    }
    if (!is_last && 16 * (tile + 1) > layer.outputs) clear_padding(tile, gradient);
  }

 private:
  // Bits are shifted in from the right, so a word's last value is bit 0.
  PIXVOX_INLINE static constexpr int bit_of(int tile, int i) {
    const int tiles_in_word = lesser(layer.output_tiles - tile / 4 * 4, 4);
    return 8 * (tiles_in_word - tile % 4) - 1 - i;
  }

  PIXVOX_INLINE static void clear_padding(int tile, FloatTile& values) {
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (16 * tile + gpu::quadrant_column(i / 2) + i % 2 >= unknown(layer.outputs))
        values.values[i] = 0;
    }
  }

  PIXVOX_INLINE void rectify(int tile, FloatTile& tile_values) {
    const FloatTile z = tile_values;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float decider = z.values[plan.is_dual() ? i & ~2 : i];
      // The sign of 0 - z says whether z > 0, at zero too.
      mask_[tile / 4] = __funnelshift_l(bits_of(__fsub_rn(0, decider)), mask_[tile / 4], 1);
      if (!leaves_relu && decider <= 0)
        tile_values.values[i] = is_relu ? 0 : constant_ * z.values[i];
    }
  }

  PIXVOX_INLINE void apply_smooth(int tile, FloatTile& z) {
    const LayerActivation activation{{layer.activation, constant_}, layer.extra};
    FloatTile kept;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (plan.is_dual() && is_lower(i)) continue;
      const ActivationTerms terms = is_softplus && parts == 1
                                        ? rough_softplus(z.values[i], constant_)
                                        : activation.at(z.values[i]);
      z.values[i] = terms.value, kept.values[i] = terms.slope;
      if (!plan.is_dual()) continue;
      kept.values[i + 2] = terms.curvature * z.values[i + 2];
      z.values[i + 2] *= terms.slope;
    }
    if (!plan.runs_backward()) return;
    if constexpr (keeps_f32) {
      kept_.put(slot_ + 2 * tile, kept);
    } else {
      const HalfTile rounded = operand_of(kept).part[0];
      const uint32_t* q = rounded.quadrants;
      kept_[slot_ + tile] = {q[0], q[1], q[2], q[3]};
    }
  }

  PIXVOX_INLINE FloatTile load(int tile) {
    if constexpr (keeps_f32) return kept_.get(slot_ + 2 * tile);
    const uint4 bits = kept_[slot_ + tile];
    const float2 a = unpacked<is_half>(bits.x), b = unpacked<is_half>(bits.y),
                 c = unpacked<is_half>(bits.z), d = unpacked<is_half>(bits.w);
    return {a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y};
  }

  Derivatives& kept_;
  const int slot_;
  const float constant_;
  uint32_t mask_[4] = {};
};

}  // namespace pixvox::fields::sequential
