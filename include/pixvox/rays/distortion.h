// Mip-NeRF 360's distortion loss: sum_ij w[i] w[j] |m[i] - m[j]| + sum_i w[i]^2 length[i] / 3.
// Midpoints m rise along a ray, so running sums of w and w * m give it in linear time.
#pragma once

#include "pixvox/rays/layout.h"

namespace pixvox::rays {

struct Moments {
  float weight, moment;

  PIXVOX_SHARED friend Moments operator+(Moments a, Moments b) {
    return {a.weight + b.weight, a.moment + b.moment};
  }
};

struct Distorted : AlongRays {
  const float *weights, *starts, *ends;

  struct Sample {
    float weight, middle, length;

    PIXVOX_SHARED Moments moments() const { return {weight, weight * middle}; }
  };

  // Midpoints count from the ray's first sample, so that less cancels on a distant ray.
  PIXVOX_SHARED Sample sample(int64_t i, RowRange rows) const {
    if (i >= rows.end) return {};
    const float length = ends[i] - starts[i];
    return {weights[i], starts[i] - starts[rows.begin] + 0.5f * length, length};
  }
};

struct DistortionLoss : Distorted {
  float* losses;

  PIXVOX_SHARED void along(int64_t ray) const {
    const RowRange rows = layout.samples_of(ray);
    Moments carried{};
    float loss = 0;
    for (int64_t base = rows.begin; base < rows.end; base += lanes::count) {
      const Sample s = sample(base + lanes::index(), rows);
      const Moments before = lanes::exclusive_scan(s.moments(), carried, lanes::Add{});
      loss += s.weight * (2 * (s.middle * before.weight - before.moment) + s.weight * s.length / 3);
    }
    loss = lanes::sum(loss);
    if (lanes::index() == 0) losses[ray] = loss;
  }
};
PIXVOX_OPERATION(DistortionLoss);

struct DistortionBackward : Distorted {
  const float* of_losses;
  float *of_weights, *of_starts, *of_ends;  // each is optional

  PIXVOX_SHARED void put(int64_t i, float of_weight, float of_middle, float of_length) const {
    if (of_weights) of_weights[i] = of_weight;
    if (of_starts) of_starts[i] = 0.5f * of_middle - of_length;
    if (of_ends) of_ends[i] = 0.5f * of_middle + of_length;
  }

  PIXVOX_SHARED void along(int64_t ray) const {
    const RowRange rows = layout.samples_of(ray);
    const float scale = of_losses[ray];
    Moments total{}, carried{};
    for (int64_t i = rows.begin + lanes::index(); i < rows.end; i += lanes::count)
      total = total + sample(i, rows).moments();
    total = lanes::sum(total);
    for (int64_t base = rows.begin; base < rows.end; base += lanes::count) {
      const int64_t i = base + lanes::index();
      const Sample s = sample(i, rows);
      const Moments before = lanes::exclusive_scan(s.moments(), carried, lanes::Add{});
      // The sums over the nearer samples, less those over the farther ones.
      const float weight = 2 * before.weight + s.weight - total.weight;
      const float moment = 2 * before.moment + s.moments().moment - total.moment;
      if (i < rows.end) {
        put(i, 2 * scale * (s.middle * weight - moment + s.weight * s.length / 3),
            2 * scale * s.weight * weight, scale * s.weight * s.weight / 3);
      }
    }
  }
  PIXVOX_SHARED void pad(int64_t first, int64_t stride) const {
    layout.for_padding(first, stride, [&](int64_t i) { put(i, 0, 0, 0); });
  }
};
PIXVOX_OPERATION(DistortionBackward);

}  // namespace pixvox::rays
