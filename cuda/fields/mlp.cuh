// The layers of the fused network. A warp takes a slab of 32 samples, and one layer's sums become
// the next layer's left operand without leaving its registers.
#pragma once

#include "../core/wgmma.cuh"
#include "mlp_io.cuh"
#include "mlp_weights.cuh"

namespace pixvox::fields {

// A Model is what a kernel knows when it is compiled. The built-in kernels know little.
template <int Strips, bool Relu, bool OnChip>
struct AnyModel {
  static constexpr bool is_fixed = false, relu = Relu, encodes = false, warpgroups = false;
  static constexpr bool weights_on_chip = OnChip, stash_on_chip = OnChip;
  static constexpr bool streams = false, relays = false, spills_tiles = false, sums_last = false,
                        copies = false, is_unpacked = false;
  static constexpr int strips = Strips, kept_tiles = 0;

  __device__ static MlpShape shape(const MlpPass& op) {
    MlpShape known = op.shape;
    known.n_neurons = Strips * tile_size;
    if (Relu) known.activation = Activation::relu;
    return known;
  }
  __device__ static const MlpPlan& plan(const MlpPass& op) { return op.kernel.plan; }
  __device__ static LossType loss(const Objective& objective) { return objective.type; }
};

// For MlpForward::unpacked.
template <int Strips, bool Relu>
struct UnpackedModel : AnyModel<Strips, Relu, true> {
  static constexpr bool is_unpacked = true;
};

// It knows enough to keep the weight gradient in registers.
struct CommonModel : AnyModel<common_shape().n_neurons / tile_size, true, true> {
  static constexpr int kept_tiles =
      Pieces::tiles_before(common_shape(), common_shape().n_hidden_layers + 1, false);

  __device__ static constexpr MlpShape shape() { return common_shape(); }
  __device__ static MlpShape shape(const MlpPass& op) {
    MlpShape known = shape();
    known.output_activation = op.shape.output_activation;
    known.n_outputs = op.shape.n_outputs;
    __builtin_assume(known.padded_outputs() == tile_size);
    return known;
  }
};

template <MlpShape Shape, MlpPlan Plan, class SampleEncoder, LossType Loss, bool TrainsEncoding,
          bool WantsInputGradient>
struct FixedModel {
  using Encoder = SampleEncoder;
  static constexpr bool is_fixed = true, is_unpacked = false,
                        relu = Shape.activation == Activation::relu;
  static constexpr bool encodes = Plan.encodes, warpgroups = Plan.warpgroups;
  static constexpr bool weights_on_chip = Plan.weights_on_chip, stash_on_chip = Plan.stash_on_chip;
  static constexpr bool streams = warpgroups && !weights_on_chip;
  static constexpr bool relays = Plan.relays, spills_tiles = Plan.spill != Spill::features;
  static constexpr bool sums_last = Plan.sums_last();
  // From the relay to memory, in bulk. Other activations keep their slopes where those would land.
  static constexpr bool copies = relays && spills_tiles && relu;
  static constexpr bool trains_encoding = TrainsEncoding, wants_input_gradient = WantsInputGradient;
  static constexpr int strips = Shape.n_neurons / tile_size,
                       input_strips = Shape.n_inputs / tile_size;
  static constexpr int kept_tiles =
      Plan.stash_on_chip && Plan.sums == Place::registers
          ? Pieces::tiles_before(Shape, Shape.n_hidden_layers + 1, warpgroups)
          : 0;

  __device__ static constexpr MlpShape shape() { return Shape; }
  __device__ static constexpr MlpShape shape(const MlpPass&) { return Shape; }
  __device__ static constexpr MlpPlan plan() { return Plan; }
  __device__ static constexpr MlpPlan plan(const MlpPass&) { return Plan; }
  __device__ static constexpr LossType loss(const Objective&) { return Loss; }
};

__device__ inline HalfStrip relu_to_half(const FloatStrip& sums) {
  HalfStrip result;
#pragma unroll
  for (int i = 0; i < 8; ++i) {
    const float* pair = sums.tiles[i / 4].values + i % 4 * 2;
    uint32_t& packed = result.tiles[i / 4].quadrants[i % 4];
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.relu.f16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(pair[1]), "f"(pair[0]));
#else
    packed = gpu::bits_of(__floats2half2_rn(relu(pair[0]), relu(pair[1])));
#endif
  }
  return result;
}

struct ActivatedStrip {
  HalfStrip values;
  HalfStrip slopes;
};

__device__ __forceinline__ ActivatedStrip activate(Activation activation, FloatStrip strip) {
  FloatStrip slopes;
#pragma unroll
  for (int i = 0; i < 16; ++i) {
    const Dual result = activate(activation, strip.tiles[i / 8].values[i % 8]);
    strip.tiles[i / 8].values[i % 8] = result.value;
    slopes.tiles[i / 8].values[i % 8] = result.slope;
  }
  return {to_half(strip), to_half(slopes)};
}

// For an activation that is not a constant. One copy serves all the unrolled layers.
static __device__ __noinline__ ActivatedStrip activate_any(Activation activation,
                                                           FloatStrip strip) {
  ActivatedStrip result;
#pragma unroll
  for (int kind = 0; kind <= static_cast<int>(Activation::silu); ++kind) {
    if (activation == Activation{kind}) result = activate(Activation{kind}, strip);
  }
  return result;
}

// One slab's way through the layers. `Stash` keeps strips under the numbers of `Slots`.
template <class Model, class Weights, class Stash>
class Layers {
 public:
  static constexpr int N = Model::strips;
  struct Hidden {
    HalfStrip strips[N];
  };

  __device__ Layers(const MlpShape& shape, const Slots& slots, const Weights& weights,
                    const Stash& stash)
      : shape_(shape), slots_(slots), weights_(weights), stash_(stash) {}

  // Returns the last hidden layer. for_each_input(visit) calls visit(number, strip) for the input.
  template <class ForEachInput>
  __device__ Hidden forward(ForEachInput&& for_each_input) const {
    Hidden hidden = layer<lesser(N, 4)>(
        slots_.input(1),
        [&](auto& sums, int first) { multiply_input(sums, first, for_each_input); },
        [&](int n, const FloatStrip& sums) { return activated(0, n, sums); });
    if (slots_.keeps_input(1)) keep(slots_.input(1), hidden);
#pragma unroll(depth_unroll)
    for (int matrix = 1; matrix < shape_.n_hidden_layers; ++matrix) {
      hidden = layer<group>(
          slots_.input(matrix + 1),
          [&](auto& sums, int first) { multiply<false>(sums, first, hidden.strips, matrix); },
          [&](int n, const FloatStrip& sums) { return activated(matrix, n, sums); });
      if (slots_.keeps_input(matrix + 1)) keep(slots_.input(matrix + 1), hidden);
    }
    return hidden;
  }

  // One strip of the output, before its activation.
  __device__ FloatStrip output(const Hidden& last, int strip) const {
    FloatStrip sums[1] = {};
    multiply<false>(sums, strip, last.strips, shape_.n_hidden_layers);
    return sums[0];
  }

  // The gradient of the last hidden layer's sums. delta(strip) gives that of the output's.
  template <class Delta>
  __device__ Hidden from_output(Delta&& delta) const {
    const int matrix = shape_.n_hidden_layers;
    const HalfStrip leading = delta(0);
    const auto weights = weights_.matrix(shape_, matrix);
    // A wide layer's loop is not unrolled, so it takes several strips to have loads in flight.
    constexpr int strips = is_wide(N) ? 4 : 1;
    return layer<strips>(
        slots_.delta(matrix - 1),
        [&](FloatStrip(&sums)[strips], int first) {
          const auto add = [&](int k, const HalfStrip& above) {
#pragma unroll
            for (int i = 0; i < strips; ++i)
              multiply_add(sums[i], above,
                           weights.template load<Operand::right, true>(k, first + i));
          };
          add(0, leading);
#pragma unroll 1
          for (int k = 1; k < slots_.outputs; ++k) add(k, delta(k));
        },
        [&](int n, const FloatStrip& sums) { return through_activation(matrix, n, sums); });
  }

  // From the gradient of a hidden matrix's sums to that of the matrix before.
  __device__ Hidden backward(const Hidden& delta, int matrix) const {
    return layer<group>(
        slots_.delta(matrix - 1),
        [&](auto& sums, int first) { multiply<true>(sums, first, delta.strips, matrix); },
        [&](int n, const FloatStrip& sums) { return through_activation(matrix, n, sums); });
  }

  __device__ HalfStrip input_gradient(const Hidden& delta, int strip) const {
    FloatStrip sums[1] = {};
    multiply<true>(sums, strip, delta.strips, 0);
    return to_half(sums[0]);
  }

  // A wide layer is in the stash already.
  __device__ void keep(int first_slot, const Hidden& hidden) const {
    if constexpr (!is_wide(N)) {
      if (!slots_.trains) return;
#pragma unroll
      for (int n = 0; n < N; ++n) stash_.store(first_slot + n, hidden.strips[n]);
    }
  }

 private:
  // Strips of sums that one product makes.
  static constexpr int group = Model::warpgroups ? 4 : 1;
  static constexpr int depth_unroll = Model::is_fixed && !is_wide(N) ? 8 : 1;

  // sum(sums, first strip) adds to a group of strips, and finish(strip, its sums) rounds one.
  template <int Group, class Sum, class Finish>
  __device__ Hidden layer(int first_slot, Sum&& sum, Finish&& finish) const {
    Hidden out;
#pragma unroll(is_wide(N) ? 1 : N)
    for (int first = 0; first < N; first += Group) {
      FloatStrip sums[Group] = {};
      sum(sums, first);
      if constexpr (Model::copies) Stash::template wait_for_copies<N / Group - 1>();
#pragma unroll
      for (int i = 0; i < Group; ++i) {
        if constexpr (is_wide(N)) {
          const HalfStrip strip = finish(first + i, sums[i]);
          if constexpr (!Model::copies) stash_.store(first_slot + first + i, strip);
          if constexpr (Model::relays) stash_.relay.store(first + i, strip);
        } else {
          out.strips[first + i] = finish(first + i, sums[i]);
        }
      }
      if constexpr (Model::copies) stash_.copy_from(stash_.relay, first, Group, first_slot + first);
    }
    if constexpr (is_wide(N)) {
      __syncwarp();
#pragma unroll
      for (int n = 0; n < N; ++n) {
        if constexpr (Model::relays) {
          out.strips[n] = stash_.relay.load(n);
        } else {
          out.strips[n] = stash_.load(first_slot + n);
        }
      }
      __syncwarp();
    }
    return out;
  }

  // Strips from `first` on of in * transpose(matrix), or of in * matrix if `Backwards`.
  template <bool Backwards, int Group, int Depth>
  __device__ void multiply(FloatStrip (&sums)[Group], int first, const HalfStrip (&in)[Depth],
                           int matrix) const {
    if constexpr (Model::warpgroups && Group == 4) {
      gpu::SharedMatrix weights;
      if constexpr (Model::streams) {
        weights = weights_.template take<Backwards>(first);
      } else {
        weights = weights_.matrix(shape_, matrix);
      }
      const int strip = Model::streams ? 0 : first;
      gpu::warpgroup::begin();
#pragma unroll
      for (int i = 0; i < 2 * Depth; ++i) {
        const int k = i / 2, m = i % 2;
        gpu::warpgroup::multiply<Backwards>(
            sums[0].tiles[m], sums[1].tiles[m], sums[2].tiles[m], sums[3].tiles[m], in[k].tiles[m],
            gpu::warpgroup::describe<Backwards>(weights, Backwards ? k : strip,
                                                Backwards ? strip : k),
            k > 0);
      }
      if constexpr (Model::streams)
        weights_.template request_next<Backwards>(shape_, matrix, first);
      gpu::warpgroup::wait();
#pragma unroll
      for (int i = 0; i < 8; ++i) gpu::warpgroup::collect(sums[i / 2].tiles[i % 2]);
    } else {
      const auto weights = weights_.matrix(shape_, matrix);
#pragma unroll
      for (int i = 0; i < Group; ++i) {
#pragma unroll
        for (int k = 0; k < Depth; ++k) {
          const int n = first + i;
          multiply_add(sums[i], in[k],
                       weights.template load<Operand::right, Backwards>(Backwards ? k : n,
                                                                        Backwards ? n : k));
        }
      }
    }
  }

  template <int Group, class ForEachInput>
  __device__ void multiply_input(FloatStrip (&sums)[Group], int first,
                                 ForEachInput&& for_each_input) const {
    const auto keep_once = [&](int k, const HalfStrip& strip) {
      if (first == 0 && slots_.trains && !(Model::encodes && Model::stash_on_chip))
        stash_.store(k, strip);
    };
    if constexpr (holds_input()) {
      HalfStrip in[Model::input_strips];
      for_each_input([&](int k, const HalfStrip& strip) { keep_once(k, in[k] = strip); });
      multiply<false>(sums, first, in, 0);
    } else {
      const auto weights = weights_.matrix(shape_, 0);

      for_each_input([&](int k, const HalfStrip& strip) {
        keep_once(k, strip);
#pragma unroll
        for (int i = 0; i < Group; ++i)
          multiply_add(sums[i], strip, weights.template load<Operand::right>(first + i, k));
      });
    }
  }

  __device__ static constexpr bool holds_input() {
    if constexpr (Model::warpgroups && !Model::streams) return Model::input_strips <= 8;
    return false;
  }

  __device__ HalfStrip activated(int matrix, int n, const FloatStrip& sums) const {
    if constexpr (Model::relu) {
      const HalfStrip values = relu_to_half(sums);
      if constexpr (Stash::keeps_signs) stash_.store_signs(matrix * N + n, values);
      return values;
    } else {
      const ActivatedStrip result = Model::is_fixed ? activate(shape_.activation, sums)
                                                    : activate_any(shape_.activation, sums);
      if (slots_.trains) stash_.store(slots_.delta(matrix) + n, result.slopes);
      return result.values;
    }
  }

  // The gradient of the sums that, once activated, are strip n of a matrix's input.
  __device__ HalfStrip through_activation(int matrix, int n, FloatStrip gradient) const {
    if constexpr (Model::relu && Stash::keeps_signs) {
      return stash_.where_positive((matrix - 1) * N + n, to_half(gradient));
    } else {
      return through_kept(matrix, n, gradient);
    }
  }

  __device__ HalfStrip through_kept(int matrix, int n, const FloatStrip& gradient) const {
    const HalfStrip kept =
        stash_.load((Model::relu ? slots_.input(matrix) : slots_.delta(matrix - 1)) + n);
    HalfStrip result;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const __half2 pair = gpu::pair_of(kept.tiles[i / 4].quadrants[i % 4]);
      const float* above = gradient.tiles[i / 4].values + i % 4 * 2;
      result.tiles[i / 4].quadrants[i % 4] =
          Model::relu
              ? gpu::bits_of(__floats2half2_rn(above[0], above[1])) & __hgt2_mask(pair, __half2{})
              : gpu::bits_of(
                    __floats2half2_rn(above[0] * __low2float(pair), above[1] * __high2float(pair)));
    }
    return result;
  }

  const MlpShape shape_;
  const Slots slots_;
  const Weights weights_;
  const Stash stash_;
};

template <class Model, class Weights, class Stash>
__device__ Layers<Model, Weights, Stash> layers_of(const MlpShape& shape, const Slots& slots,
                                                   const Weights& weights, const Stash& stash) {
  return {shape, slots, weights, stash};
}

// Every thread of the block calls this, and a barrier follows. `staged` serves if they do not fit.
template <class Model>
__device__ auto place_weights(const MlpPass& op, const MlpShape& shape, char* shared,
                              const void* staged, bool trains) {
  if constexpr (Model::weights_on_chip) {
    char* const place = shared + reduction_bytes;
    if (Model::is_unpacked && op.weights.dtype == DType::f32)
      return SharedWeights(shape, static_cast<const float*>(op.weights.data), place);
    const SharedWeights weights(shape, static_cast<const __half*>(op.weights.data), place);
    if constexpr (Model::warpgroups) gpu::warpgroup::publish_stores();
    return weights;
  } else if constexpr (Model::streams) {
    return StreamedWeights(shape, op.weights.data, staged, shared + reduction_bytes, trains);
  } else {
    return StagedWeights{static_cast<const uint4*>(staged)};
  }
}

}  // namespace pixvox::fields
