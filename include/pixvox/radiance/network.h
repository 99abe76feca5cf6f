// The field itself, after Instant NGP. A hash grid feeds the density network, whose 16 outputs are
// the density's logarithm and 15 features. With the direction's harmonics they feed the colour
// network. The shape is fixed, so that the kernels hold all of it on chip and need no compiler.
#pragma once

#include "pixvox/fields/grid_cell.h"
#include "pixvox/radiance/volume.h"

namespace pixvox::radiance {

inline constexpr int n_levels = 8, features_per_level = 4;
inline constexpr int n_features = n_levels * features_per_level;
inline constexpr int n_neurons = 64, n_outputs = 16;

// Five matrices without biases lie back to back, each row-major with a row for each output.
// The density network is matrices 0 and 1. Of the last one's outputs, three are used.
inline constexpr int n_matrices = 5;
PIXVOX_SHARED constexpr bool has_relu(int matrix) { return matrix != 1 && matrix != 4; }
PIXVOX_SHARED constexpr int rows_of(int matrix) { return has_relu(matrix) ? n_neurons : n_outputs; }
PIXVOX_SHARED constexpr int columns_of(int matrix) {
  return matrix == 0 ? n_features : matrix == 2 ? n_outputs + n_harmonics : n_neurons;
}
PIXVOX_SHARED constexpr int offset_of(int matrix) {
  int offset = 0;
  for (int before = 0; before < matrix; ++before) offset += rows_of(before) * columns_of(before);
  return offset;
}
inline constexpr int n_weights = offset_of(n_matrices);

PIXVOX_SHARED float sigmoid(float x) { return quick_divide(1, 1 + quick_exp(greater(-x, -30.f))); }

// What the kernels read of a model.
struct FieldView {
  Volume volume;
  fields::GridLevel levels[n_levels];
  const void* params;  // the matrices and then the table: f16 on a GPU, f32 on the CPU
  uint32_t* occupancy;
};

// What a ray sums over its samples, each times the sample's weight.
struct Channels {
  Point colour;
  float distance;  // warped, from the ray's first step
  float spread;    // 4 * the sum over earlier samples of their weight times their distance from it

  PIXVOX_SHARED friend float dot(const Channels& a, const Channels& b) {
    return dot(a.colour, b.colour) + a.distance * b.distance + a.spread * b.spread;
  }
};

// Let a sample have channels c and optical depth tau, let T be the light that passes it, and C the
// weighted sum of the channels up to and including it. Then d(the ray's sum)/d tau is
// T c + C - (the ray's sum). Tracing saves T c + C, so the backward pass needs no scan along rays.
struct alignas(16) RayGradient {
  Channels channels;  // the loss's derivatives by the ray's sums
  float offset;       // the part of dL/d tau that all its samples share
};

struct alignas(16) SavedSample {
  // Mostly white or black pictures first saturate the sigmoid everywhere, and its true slope would
  // be too small to bring a colour back.
  static constexpr float min_slope_to_grey = 0.03f;

  Channels reached;  // T c + C
  float depth, depth_to_grow, weight;
  int32_t ray;

  PIXVOX_SHARED float logit_gradient(const RayGradient& of_ray) const {
    const float of_depth = dot(of_ray.channels, reached) + of_ray.offset;
    return of_depth * (of_depth < 0 ? depth_to_grow : depth);
  }
  PIXVOX_SHARED float colour_gradient(float of_ray, float logit) const {
    const float colour = sigmoid(logit), slope = colour * (1 - colour);
    return weight * of_ray * (of_ray * logit > 0 ? greater(slope, min_slope_to_grey) : slope);
  }
};

// The samples that tracing has kept for the backward pass, in no particular order.
struct Batch {
  int32_t capacity;  // a multiple of `granularity`
  Point* points;     // in the unit cube
  SavedSample* samples;
  void* features;  // `n_features` for each sample, in the back end's own order and type
  Ray* rays;
  RayGradient* ray_gradients;

  static constexpr int granularity = 64;
};

// Repeats both networks from the saved features, and goes back through them. The loss is the mean
// over `n_rays`. Slots beyond the samples get a gradient of zero.
struct NetworkBackward {
  const void* weights;
  Batch batch;
  const int32_t *n_samples, *n_rays;  // the first may exceed the capacity
  fields::Features feature_gradient;
  float* weight_gradient;  // added to
  void* scratch;
};
PIXVOX_OPERATION_WITH_SCRATCH(NetworkBackward);

}  // namespace pixvox::radiance
