// Marching, the field and compositing in one pass, so that a ray stops where it becomes opaque and
// no hidden sample is evaluated.
//
// These operations are written over the lanes of rays/lanes.h and a back end's Shader, which
// evaluates the field at up to `tile` points at a time:
//   place(row, point)                     gives a row its point in the unit cube
//   find_densities(count)                 then logit(row)
//   find_colours(count, harmonics)        then colour(row)
//   reserve(count)                        the first of `count` slots of the batch, maybe past its
//   end save_features(row, slot, count)       of consecutive rows, to consecutive slots queue,
//   sync()                         `queue_length` integers that the lanes share
#pragma once

#include "pixvox/radiance/cameras.h"
#include "pixvox/radiance/network.h"
#include "pixvox/rays/lanes.h"

namespace pixvox::radiance {

namespace lanes = rays::lanes;

// It holds a tile's steps and 32 more.
inline constexpr int queue_length = 64;

// Bit i tells whether step first + i is in an occupied cell.
PIXVOX_SHARED uint32_t occupied_steps(const FieldView& field, const Course& course, int32_t first) {
  // The cells come first, in a loop that the CPU vectorises.
  uint32_t cells[32 / lanes::count], votes = 0;
  for (int i = 0; i < 32 / lanes::count; ++i) {
    const Point point = course.at(course.distance_at(first + i + lanes::index()));
    cells[i] = field.volume.cell_at(field.volume.contracted(point));
  }
  for (int i = 0; i < 32 / lanes::count; ++i)
    votes |= lanes::ballot(is_occupied(field.occupancy, cells[i])) << i;
  const int32_t left = course.n_steps - first;
  return left < 32 ? votes & ((1u << left) - 1) : votes;
}

// Sums over samples, each times its weight.
struct Light {
  Point colour;
  float opacity;

  PIXVOX_SHARED friend Light operator+(Light a, Light b) {
    return {a.colour + b.colour, a.opacity + b.opacity};
  }
};

struct Sample {
  int row;
  int32_t step;
  float distance;
  Point unit, colour;
  float depth, weight;
  float passing;  // the transmittance behind it
  Light before;
  bool is_visible;  // the visible samples of a tile come first
};

// Calls visit(sample) on all lanes together; those without a sample get one that is not visible.
template <class Shader, class Visit>
PIXVOX_SHARED Light trace(const FieldView& field, const Ray& ray, Shader& shader, Visit&& visit) {
  // Beyond this optical depth a sample is opaque, and its gradient would be only rounding errors.
  constexpr float max_depth = 16;
  const Volume& volume = field.volume;
  const Course course = ray.course;
  Light light{};
  float depth = 0;
  int32_t next_step = 0;
  uint32_t head = 0, tail = 0;
  while (quick_exp(-depth) >= volume.min_transmittance) {
    for (; tail - head < Shader::tile && next_step < course.n_steps; next_step += 32) {
      const uint32_t votes = occupied_steps(field, course, next_step);
      for (int bit = lanes::index(); votes && bit < 32; bit += lanes::count) {
        const bool is_sample = votes >> bit & 1;
        const uint32_t own_votes = lanes::count == 1 ? is_sample : votes;
        if (is_sample)
          shader.queue[(tail + lanes::votes_below(own_votes)) % queue_length] = next_step + bit;
        tail += lanes::count_votes(own_votes);
      }
    }
    const int count = lesser<uint32_t>(tail - head, Shader::tile);
    if (count == 0) break;
    shader.sync();
    const auto sample_of = [&](int row) {
      Sample sample{row, shader.queue[(head + lesser(row, count - 1)) % queue_length]};
      sample.distance = course.distance_at(sample.step);
      sample.unit = volume.contracted(course.at(sample.distance));
      return sample;
    };
    const int rows = round_up(count, lanes::count);
    for (int row = lanes::index(); row < rows; row += lanes::count)
      shader.place(row, sample_of(row).unit);
    shader.find_densities(count);
    shader.find_colours(count, ray.harmonics);

    for (int row = lanes::index(); row < rows; row += lanes::count) {
      Sample sample = sample_of(row);
      const float density = volume.density(shader.logit(row), course.at(sample.distance));
      sample.colour = shader.colour(row);
      sample.depth =
          row < count ? lesser(density * course.length_at(sample.distance), max_depth) : 0;
      const float reaching = quick_exp(-lanes::exclusive_scan(sample.depth, depth, lanes::Add{}));
      sample.is_visible = row < count && !(reaching < volume.min_transmittance);
      sample.weight = sample.is_visible ? -reaching * expm1_of_negative(-sample.depth) : 0;
      sample.passing = reaching - sample.weight;
      const Light own{sample.weight * sample.colour, sample.weight};
      sample.before = lanes::exclusive_scan(own, light, lanes::Add{});
      visit(sample);
    }
    head += count;
    shader.sync();
  }
  return light;
}

// Writes each ray's colour and straight alpha.
// Floor: 64 scattered loads of the table for each sample, mostly from L1.
struct TracePicture {
  // Neighbouring pixels read the same entries.
  static constexpr int items_per_turn = 8;

  FieldView field;
  const Ray* rays;
  int32_t n_rays;
  int32_t* next_ray;
  float* pixels;

  PIXVOX_SHARED int32_t n_items() const { return n_rays; }
  PIXVOX_SHARED int32_t* next_item() const { return next_ray; }

  PIXVOX_SHARED void shade(int32_t index, auto& shader, Tally&) const {
    Light light = trace(field, rays[index], shader, [](const Sample&) {});
    if (lanes::index()) return;
    if (const float* behind = field.volume.backdrop; behind[3] > 0)
      light = {
          light.colour + greater(1 - light.opacity, 0.f) * Point{behind[0], behind[1], behind[2]},
          1};
    const Point colour = (light.opacity < 1e-20f ? 0 : 1 / light.opacity) * light.colour;
    const float values[] = {colour.x, colour.y, colour.z, light.opacity};
    PIXVOX_UNROLL
    for (int i = 0; i < 4; ++i) pixels[4 * int64_t{index} + i] = lesser(values[i], 1.f);
  }
};
PIXVOX_OPERATION(TracePicture);

// Traces a step's rays, saves their visible samples, and differentiates each ray's loss: Huber's of
// its colour, and Mip-NeRF 360's distortion, the sum over pairs of w_i w_j |s_i - s_j|.
// A ray whose samples do not all fit has no gradient.
// Floor: about 40 sectors of L2 for each sample.
struct TraceBatch {
  static constexpr int items_per_turn = 1;

  FieldView field;
  Recipe recipe;
  Batch batch;
  Progress* progress;

  PIXVOX_SHARED int32_t n_items() const { return progress->n_rays; }
  PIXVOX_SHARED int32_t* next_item() const { return &progress->next_ray; }
  PIXVOX_SHARED Tally* total() const { return &progress->squared_error; }

  PIXVOX_SHARED void shade(int32_t index, auto& shader, Tally& squared_error) const {
    const Ray& ray = batch.rays[index];
    float distance = 0, spread = 0;
    bool fits = true;
    const Light light = trace(field, ray, shader, [&](const Sample& sample) {
      const float s = sample.step * ray.course.spacing, w = sample.weight;
      const float distance_before = lanes::exclusive_scan(w * s, distance, lanes::Add{});
      const float own_spread = 4 * (s * sample.before.opacity - distance_before);
      const float spread_before = lanes::exclusive_scan(w * own_spread, spread, lanes::Add{});

      const int count = lanes::count_votes(lanes::ballot(sample.is_visible));
      const int32_t first = shader.reserve(count);
      const int kept = greater(0, lesser(count, batch.capacity - first));
      // ptxas 12.8 gets `kept == count` wrong, when it takes that from the minimum's instruction.
      fits &= first + count <= batch.capacity;
      shader.save_features(sample.row - lanes::index(), first, kept);
      if (lanes::index() >= kept) return;
      const float reaching = sample.passing + w;
      const float nearness =
          quick_divide(sample.distance - ray.course.camera, recipe.full_gradient_distance);
      const float scale = lesser(nearness * nearness, 1.f);
      batch.points[first + lanes::index()] = sample.unit;
      batch.samples[first + lanes::index()] = {
          {sample.before.colour + reaching * sample.colour, distance_before + reaching * s,
           spread_before + reaching * own_spread},
          scale * sample.depth,
          scale * greater(sample.depth, recipe.min_gradient_depth),
          scale * w,
          index};
    });
    if (lanes::index() || ray.pixel == masked_pixel) return;

    const Point background = colour_of(ray.background);
    const float alpha = (ray.pixel >> 24) * (1 / 255.f);
    const Point error =
        light.colour + (alpha - light.opacity) * background + -alpha * colour_of(ray.pixel);
    squared_error = squared_error + Tally{dot(error, error) / 3, 1};
    const auto slope = [&](float e) {
      return 2 / 3.f * clamp(e, -recipe.huber_limit, recipe.huber_limit);
    };
    // The distortion's derivative by w_i is spread_i - 2 s_i * opacity + 2 * distance.
    const float lambda = progress->distortion_weight;
    const Channels gradient{
        {slope(error.x), slope(error.y), slope(error.z)}, -2 * lambda * light.opacity, lambda};
    const float of_opacity = 2 * lambda * distance - dot(gradient.colour, background);
    const float offset =
        of_opacity * (1 - light.opacity) - dot(gradient, {light.colour, distance, spread});
    batch.ray_gradients[index] = fits ? RayGradient{gradient, offset} : RayGradient{};
  }

  PIXVOX_SHARED static Point colour_of(uint32_t bytes) {
    return 1 / 255.f * Point{float(bytes & 255), float(bytes >> 8 & 255), float(bytes >> 16 & 255)};
  }
};
PIXVOX_OPERATION(TraceBatch);

}  // namespace pixvox::radiance
