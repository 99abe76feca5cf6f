// The space of a radiance field, and the steps along a ray through it. The inner cube is [-1, 1]^3.
#pragma once

#include "pixvox/fields/basis.h"
#include "pixvox/rays/intersection.h"

namespace pixvox::radiance {

struct Point {
  float x, y, z;

  PIXVOX_SHARED friend Point operator+(Point a, Point b) {
    return {a.x + b.x, a.y + b.y, a.z + b.z};
  }
  PIXVOX_SHARED friend Point operator*(float k, Point p) { return {k * p.x, k * p.y, k * p.z}; }
  PIXVOX_SHARED friend float dot(Point a, Point b) { return a.x * b.x + a.y * b.y + a.z * b.z; }
  PIXVOX_SHARED float max_norm() const { return greater(fabsf(x), greater(fabsf(y), fabsf(z))); }
};

// The distance from the centre to a corner of the inner cube.
inline constexpr float corner_distance = 1.7320508f;
inline constexpr int harmonics_degree = 4, n_harmonics = harmonics_degree * harmonics_degree;

struct Volume {
  float extent;  // half the side of the whole scene; at least 1
  float step;    // the length of a step through the inner cube
  float near;    // nothing closer to a camera is seen
  float min_transmittance;
  float density_unit;  // the density at a logit of 0
  int32_t resolution;  // of the occupancy grid; a multiple of 4
  float backdrop[4];   // what a picture shows behind the field: opaque RGBA, or all zeros

  PIXVOX_SHARED float unit_scale() const { return 0.5f / (2 - 1 / extent); }

  // Mip-NeRF 360's contraction in the maximum norm, p * (2 - 1/|p|) / |p| outside the inner cube.
  // The result is scaled to the unit cube, which both the hash grid and the occupancy grid cover.
  PIXVOX_SHARED Point contracted(Point p) const {
    const float inverse = quick_divide(1, greater(p.max_norm(), 1.f));
    return (2 - inverse) * inverse * unit_scale() * p + Point{0.5f, 0.5f, 0.5f};
  }
  PIXVOX_SHARED Point expanded(Point unit) const {
    const Point p = 1 / unit_scale() * (unit + Point{-0.5f, -0.5f, -0.5f});
    const float norm = greater(p.max_norm(), 1.f);
    return 1 / (norm * (2 - norm)) * p;
  }

  // Far away the density falls as the steps grow, so that one logit means about one opacity.
  PIXVOX_SHARED float density(float logit, Point p) const {
    const float stretch = greater(1.f, dot(p, p) * (1 / 3.f));
    return quick_divide(density_unit * quick_exp(lesser(logit, 30.f)), stretch);
  }

  // Cell (x * resolution + y) * resolution + z is bit cell % 32 of word cell / 32.
  PIXVOX_SHARED int32_t n_cells() const { return resolution * resolution * resolution; }
  PIXVOX_SHARED uint32_t cell_at(Point unit) const {
    const auto index = [&](float x) {
      const float scaled = x * resolution;
      return static_cast<int32_t>(lesser<float>(scaled > 0 ? scaled : 0, resolution - 1));
    };
    return (index(unit.x) * resolution + index(unit.y)) * resolution + index(unit.z);
  }
  // `within` is in the unit cube, and so is the result.
  PIXVOX_SHARED Point point_in(uint32_t cell, Point within) const {
    const uint32_t side = resolution;
    const Point corner{float(cell / (side * side)), float(cell / side % side), float(cell % side)};
    return 1.f / side * (corner + within);
  }
};

PIXVOX_SHARED bool is_occupied(const uint32_t* bits, uint32_t cell) {
  return bits[cell / 32] >> cell % 32 & 1;
}

// A ray's distances are signed, and start at its point closest to the centre. Steps are even in the
// warped distance s: up to `reach` that is the distance u, and beyond, 2 * reach - reach^2 / u. So
// steps follow the contraction, and their number is bounded wherever the camera is.
struct Course {
  Point closest, direction;
  float reach;
  float camera;  // the distance of the ray's origin
  float first, spacing;
  int32_t n_steps;

  Course() = default;
  // `jitter` places each sample within its step, from 0 to 1.
  PIXVOX_SHARED Course(const Volume& volume, Point origin, Point unit_direction, float step,
                       float jitter)
      : direction(unit_direction), camera(dot(origin, unit_direction)) {
    closest = origin + -camera * direction;
    reach = greater(corner_distance, sqrtf(dot(closest, closest)));
    spacing = step * reach / corner_distance;
    const float e = volume.extent, from[] = {closest.x, closest.y, closest.z},
                along[] = {direction.x, direction.y, direction.z};
    const rays::Chord chord = rays::Line(from, along, 0).chord({{-e, -e, -e}, {e, e, e}});
    const float enter = greater(chord.enter, camera + volume.near);
    const bool is_hit = enter < chord.leave;
    first = is_hit ? warped(enter) + jitter * spacing : 0;
    n_steps = is_hit ? saturate_to_int(ceilf((warped(chord.leave) - first) / spacing)) : 0;
  }

  PIXVOX_SHARED float warped(float u) const {
    return fabsf(u) <= reach ? u : copysignf(2 * reach, u) - reach * reach / u;
  }
  PIXVOX_SHARED float distance_at(int32_t step) const {
    const float s = first + step * spacing;
    const float beyond = quick_divide(reach * reach, greater(2 * reach - fabsf(s), 1e-6f));
    return fabsf(s) <= reach ? s : copysignf(beyond, s);
  }
  PIXVOX_SHARED Point at(float distance) const { return closest + distance * direction; }
  PIXVOX_SHARED float length_at(float distance) const {
    return spacing * greater(1.f, quick_divide(distance * distance, reach * reach));
  }
};

struct alignas(16) Ray {
  float harmonics[n_harmonics];
  Course course;
  // In training: its pixel and what lies behind, as bytes of red, green, blue and alpha.
  uint32_t pixel, background;

  PIXVOX_SHARED void expand_direction() {
    const Point unit = 0.5f * course.direction + Point{0.5f, 0.5f, 0.5f};
    const fields::Basis basis{fields::BasisType::spherical_harmonics, harmonics_degree};
    basis.expand(
        0, [&](int axis) { return axis == 0   ? unit.x
                                  : axis == 1 ? unit.y
                                              : unit.z; },
        [&](int column, float value) { harmonics[column] = value; });
  }
};

}  // namespace pixvox::radiance
