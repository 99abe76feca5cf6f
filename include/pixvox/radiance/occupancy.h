// Densities without colours, written over a Shader as in tracing.h. An item is 32 points.
#pragma once

#include "pixvox/radiance/tracing.h"

namespace pixvox::radiance {

// Calls use(i, logit, whether there is a point i) on all lanes together, for the points i < 32 of
// the unit cube that point_of(i) gives.
template <class Shader, class PointOf, class Use>
PIXVOX_SHARED void for_each_logit(Shader& shader, PointOf&& point_of, Use&& use) {
  PIXVOX_NO_UNROLL
  for (int first = 0; first < 32; first += Shader::tile) {
    const int count = lesser(32 - first, +Shader::tile), rows = round_up(count, lanes::count);
    for (int row = lanes::index(); row < rows; row += lanes::count)
      shader.place(row, point_of(first + lesser(row, count - 1)));
    shader.find_densities(count);
    for (int row = lanes::index(); row < rows; row += lanes::count)
      use(first + row, shader.logit(row), row < count);
  }
}

// Measures one word of cells in every `period`, each cell at a random point, and sets their bits.
// Taking a few at each step keeps all steps alike.
struct RefreshCells {
  FieldView field;
  float decay;
  int32_t period;
  uint64_t seed;
  Progress* progress;
  float* opacities;  // of one step through each cell; negative if it must stay empty

  PIXVOX_SHARED int32_t n_words() const { return field.volume.n_cells() / 32; }
  PIXVOX_SHARED int32_t n_items() const { return divide_up(n_words(), period); }
  PIXVOX_SHARED Tally* total() const { return &progress->cell_opacity; }

  PIXVOX_SHARED void shade(int32_t index, auto& shader, Tally& tally) const {
    const uint32_t step = progress->clock.steps;
    // The shuffle makes each step's cells a fair sample for the mean.
    const int32_t word = index * period + (step + (random_bits(0, index) >> 48)) % period;
    if (word >= n_words()) return;
    float* const own = opacities + 32 * word;
    uint32_t seen = 0, bits = 0;
    for (int i = 0; i < 32; i += lanes::count)
      seen |= lanes::ballot(!(own[i + lanes::index()] < 0)) << i;
    if (!seen) return;

    const Volume& volume = field.volume;
    const auto point_of = [&](int i) {
      const uint64_t random = random_bits(random_bits(~seed, step), 32 * word + i);
      const Point within{float(random & 0xffff), float(random >> 16 & 0xffff), float(random >> 48)};
      return volume.point_in(32 * word + i, 0x1p-16f * within);
    };
    for_each_logit(shader, point_of, [&](int i, float logit, bool exists) {
      float opacity = -1;
      if (exists && seen >> i & 1) {
        const float measured = lesser(volume.density(logit, {}) * volume.step, 1.f);
        own[i] = opacity = greater(measured, decay * own[i]);
        tally = tally + Tally{opacity, 1};
      }
      // NaN counts as occupied, so that it reaches the loss.
      bits |= lanes::ballot(!(opacity < progress->threshold)) << (i - lanes::index());
    });
    if (lanes::index() == 0) field.occupancy[word] = bits;
  }
};
PIXVOX_OPERATION(RefreshCells);

// The density that rays meet: 0 in empty cells and outside the scene.
struct MeasureDensities {
  FieldView field;
  const Point* points;
  int32_t n_points;
  float* densities;

  PIXVOX_SHARED int32_t n_items() const { return divide_up(n_points, 32); }

  PIXVOX_SHARED void shade(int32_t index, auto& shader, Tally&) const {
    const Volume& volume = field.volume;
    const auto point_at = [&](int i) { return points[lesser(32 * index + i, n_points - 1)]; };
    const auto is_filled = [&](Point p) {
      return dot(p, p) < INFINITY && p.max_norm() <= volume.extent &&
             is_occupied(field.occupancy, volume.cell_at(volume.contracted(p)));
    };
    uint32_t filled = 0;
    for (int i = lanes::index(); i < 32; i += lanes::count) {
      filled |= lanes::ballot(is_filled(point_at(i))) << (i - lanes::index());
      if (32 * index + i < n_points && !(filled >> i & 1)) densities[32 * index + i] = 0;
    }
    if (!filled) return;
    const auto point_of = [&](int i) {
      return volume.contracted(filled >> i & 1 ? point_at(i) : Point{});
    };
    for_each_logit(shader, point_of, [&](int i, float logit, bool exists) {
      if (exists && filled >> i & 1 && 32 * index + i < n_points)
        densities[32 * index + i] = volume.density(logit, point_at(i));
    });
  }
};
PIXVOX_OPERATION(MeasureDensities);

}  // namespace pixvox::radiance
