// From cameras to rays, and which cells the cameras see.
#pragma once

#include "pixvox/core/random.h"
#include "pixvox/radiance/progress.h"
#include "pixvox/radiance/volume.h"
#include "pixvox/rays/cameras.h"

namespace pixvox::radiance {

// radiance/_layout.py fills these in, in the volume's coordinates.
struct Camera {
  static constexpr int n_coefficients = 8;

  int64_t first_pixel;  // in the scene's list of all pixels
  Point position;
  Point axes[3];       // right, up and backwards
  Point dual_axes[3];  // the rows of their inverse
  float fx, fy, cx, cy;
  float distortion[n_coefficients];
  int32_t width, height;
  int32_t is_fisheye;

  // A unit vector in the camera's axes; NaN where the lens cannot be inverted.
  PIXVOX_SHARED Point local_direction(float column, float row) const {
    const rays::Lenses lens{is_fisheye != 0, distortion, n_coefficients, 0, 10, 1e-6f};
    float forward;
    const rays::Point2 p = lens.look(0, {(column - cx) / fx, (row - cy) / fy}, forward);
    return normalised({p.x, -p.y, -forward});
  }

  PIXVOX_SHARED Point direction(int32_t column, int32_t row) const {
    const Point local = local_direction(column + 0.5f, row + 0.5f);
    return normalised(local.x * axes[0] + local.y * axes[1] + local.z * axes[2]);
  }

  PIXVOX_SHARED static Point normalised(Point p) { return 1 / sqrtf(dot(p, p)) * p; }
};
static_assert(sizeof(Camera) == 152);

// No other pixel of alpha 0 has a colour.
inline constexpr uint32_t masked_pixel = 1;

PIXVOX_SHARED float random_fraction(uint64_t key, uint64_t counter) {
  return static_cast<float>(random_bits(key, counter) >> 40) * 0x1p-24f;
}

// A step's rays: each through a random pixel of a random view, over a random background. That
// background teaches the field to be clear or opaque where the pictures are. Opaque pictures draw
// it from their own borders, so that a plain backdrop need not be painted into space.
struct DrawRays {
  Volume volume;
  const Camera* cameras;
  int32_t n_cameras, max_rays;
  const uint32_t* pixels;
  uint64_t seed;
  const Progress* progress;
  Ray* rays;

  PIXVOX_SHARED void element(int64_t index) const {
    if (index >= progress->n_rays) return;
    const uint64_t key = random_bits(random_bits(seed, progress->clock.steps), index);
    const auto below = [&](int32_t count, int draw) -> int32_t {
      return (random_bits(key, draw) >> 32) * count >> 32;
    };
    const Camera& camera = cameras[below(n_cameras, 0)];
    const int32_t column = below(camera.width, 1), row = below(camera.height, 2);
    Ray& ray = rays[index];
    ray.pixel = pixels[camera.first_pixel + int64_t{row} * camera.width + column];
    ray.background = random_bits(key, 3);
    if (volume.backdrop[3] > 0) {
      const Camera& other = cameras[below(n_cameras, 5)];
      const int32_t width = other.width, height = other.height, at = below(width + height, 6);
      const bool is_far_side = below(2, 7);
      const int64_t border = at < width ? int64_t{is_far_side} * (height - 1) * width + at
                                        : int64_t{at - width} * width + is_far_side * (width - 1);
      if (const uint32_t seen = pixels[other.first_pixel + border]; seen != masked_pixel)
        ray.background = seen;
    }
    ray.course = {volume, camera.position, camera.direction(column, row), progress->step_length,
                  random_fraction(key, 4)};
    if (ray.pixel == masked_pixel) ray.course.n_steps = 0;
    if (ray.course.n_steps > 0) ray.expand_direction();
  }
};
PIXVOX_OPERATION(DrawRays);
void loop(const DrawRays& op, auto loops) { loops.linear(op.max_rays, op); }

// The rays of consecutive pixels of one picture.
struct PictureRays {
  Volume volume;
  Camera camera;
  int64_t first_pixel;
  int32_t n_rays;
  Ray* rays;
  int32_t* next_ray;  // set to 0

  PIXVOX_SHARED void element(int64_t index) const {
    if (index == 0) *next_ray = 0;
    const int64_t pixel = first_pixel + index;
    const Point direction = camera.direction(pixel % camera.width, pixel / camera.width);
    Ray& ray = rays[index];
    ray.course = {volume, camera.position, direction, volume.step, 0.5f};
    if (ray.course.n_steps > 0) ray.expand_direction();
  }
};
PIXVOX_OPERATION(PictureRays);
void loop(const PictureRays& op, auto loops) { loops.linear(op.n_rays, op); }

// A box around each camera's unit directions, in its own axes. It serves any lens.
struct BoundDirections {
  static constexpr int intervals = 16;
  // Covers what lies between the directions that are tried.
  static constexpr float margin = 0.01f;

  const Camera* cameras;
  int32_t n_cameras;
  rays::Box* boxes;

  PIXVOX_SHARED void element(int64_t index) const {
    const Camera& camera = cameras[index];
    rays::Box box{{1, 1, 1}, {-1, -1, -1}};
    for (int i = 0; i < (intervals + 1) * (intervals + 1); ++i) {
      const Point d =
          camera.local_direction(float(i % (intervals + 1)) / intervals * camera.width,
                                 float(i / (intervals + 1)) / intervals * camera.height);
      const float values[] = {d.x, d.y, d.z};
      PIXVOX_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        box.low[axis] = lesser(box.low[axis], values[axis] - margin);
        box.high[axis] = greater(box.high[axis], values[axis] + margin);
      }
    }
    boxes[index] = box;
  }
};
PIXVOX_OPERATION(BoundDirections);
void loop(const BoundDirections& op, auto loops) { loops.linear(op.n_cameras, op); }

// A cell that no camera sees would keep whatever the network puts there, so it stays empty. Such a
// cell's opacity becomes -1. The others start as occupied, with an opacity of 0.
struct MarkSeenCells {
  Volume volume;
  const Camera* cameras;
  const rays::Box* directions;
  int32_t n_cameras;
  float* opacities;
  uint32_t* occupancy;

  PIXVOX_SHARED bool is_seen(uint32_t cell) const {
    const Point centre = volume.expanded(volume.point_in(cell, {0.5f, 0.5f, 0.5f}));
    float radius = 0;
    for (int corner = 0; corner < 8; ++corner) {
      const Point within{float(corner & 1), float(corner >> 1 & 1), float(corner >> 2)};
      const Point apart = volume.expanded(volume.point_in(cell, within)) + -1 * centre;
      radius = greater(radius, sqrtf(dot(apart, apart)));
    }
    for (int32_t index = 0; index < n_cameras; ++index) {
      const Camera& camera = cameras[index];
      const Point apart = centre + -1 * camera.position;
      const Point d =
          Camera::normalised({dot(camera.dual_axes[0], apart), dot(camera.dual_axes[1], apart),
                              dot(camera.dual_axes[2], apart)});
      const float values[] = {d.x, d.y, d.z}, slack = radius / sqrtf(dot(apart, apart));
      bool is_outside = false;
      PIXVOX_UNROLL
      for (int axis = 0; axis < 3; ++axis) {
        is_outside |= values[axis] < directions[index].low[axis] - slack ||
                      values[axis] > directions[index].high[axis] + slack;
      }
      if (!is_outside || slack >= 1) return true;
    }
    return false;
  }

  PIXVOX_SHARED void element(int64_t word) const {
    uint32_t bits = 0;
    for (int bit = 0; bit < 32; ++bit) {
      const bool seen = is_seen(32 * word + bit);
      opacities[32 * word + bit] = seen ? 0 : -1;
      bits |= uint32_t{seen} << bit;
    }
    occupancy[word] = bits;
  }
};
PIXVOX_OPERATION(MarkSeenCells);
void loop(const MarkSeenCells& op, auto loops) { loops.linear(op.volume.n_cells() / 32, op); }

// clang-format off
#define PIXVOX_RADIANCE_LOOPS(X) \
  X(BeginStep) X(DrawRays) X(PictureRays) X(BoundDirections) X(MarkSeenCells)
// clang-format on

}  // namespace pixvox::radiance
