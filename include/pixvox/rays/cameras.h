// Lenses, and the ray through each pixel.
#pragma once

#include "pixvox/core/dual.h"
#include "pixvox/core/operation.h"
#include "pixvox/core/ragged.h"

namespace pixvox::rays {

struct Point2 {
  float x, y;
};

// OpenCV's two models, inverted by Newton's method. Coefficients that are not given are 0.
struct Lenses {
  bool is_fisheye;
  const float* coefficients;  // k1, k2, p1, p2, k3, k4, k5, k6; for a fisheye, k1 to k4
  int count;
  int stride;  // 0 if all lenses are alike
  int iterations;
  float tolerance;

  PIXVOX_SHARED float at(int64_t lens, int i) const {
    return i < count ? coefficients[lens * stride + i] : 0.f;
  }

  PIXVOX_SHARED void distort(int64_t lens, Dual x, Dual y, Dual& u, Dual& v) const {
    const Dual s = x * x + y * y;
    const auto cubic = [&](int a, int b, int c) {
      return Dual(1) + s * (Dual(at(lens, a)) + s * (Dual(at(lens, b)) + at(lens, c) * s));
    };
    const Dual gain = cubic(0, 1, 4) / cubic(5, 6, 7);
    const float p1 = at(lens, 2), p2 = at(lens, 3);
    u = gain * x + 2 * p1 * (x * y) + p2 * (s + 2.f * (x * x));
    v = gain * y + 2 * p2 * (x * y) + p1 * (s + 2.f * (y * y));
  }

  PIXVOX_SHARED Point2 invert_opencv(int64_t lens, Point2 seen) const {
    Point2 p = seen;
    for (int i = 0; i < iterations && count; ++i) {
      Dual u_x, v_x, u_y, v_y;
      distort(lens, {p.x, 1}, p.y, u_x, v_x), distort(lens, p.x, {p.y, 1}, u_y, v_y);
      const float du = u_x.value - seen.x, dv = v_x.value - seen.y;
      const float determinant = u_x.slope * v_y.slope - u_y.slope * v_x.slope;
      if (determinant == 0) break;
      const float dx = (du * v_y.slope - dv * u_y.slope) / determinant;
      const float dy = (dv * u_x.slope - du * v_x.slope) / determinant;
      p = {p.x - dx, p.y - dy};
      if (fabsf(dx) < tolerance && fabsf(dy) < tolerance) break;
    }
    return p;
  }

  // The angle from the axis that a fisheye sends to this radius.
  PIXVOX_SHARED float invert_fisheye(int64_t lens, float radius) const {
    float angle = radius;
    for (int i = 0; i < iterations; ++i) {
      const Dual theta{angle, 1};
      Dual series = 0;
      for (int k = 3; k >= 0; --k) series = (series + Dual(at(lens, k))) * theta * theta;
      const Dual seen = theta + theta * series;
      if (seen.slope == 0) break;
      const float change = (seen.value - radius) / seen.slope;
      angle -= change;
      if (fabsf(change) < tolerance) break;
    }
    return angle;
  }

  // The direction that is seen at a point, as (x, y, forward). A fisheye can see behind itself.
  PIXVOX_SHARED Point2 look(int64_t lens, Point2 seen, float& forward) const {
    forward = 1;
    if (!is_fisheye) return invert_opencv(lens, seen);
    const float radius = sqrtf(seen.x * seen.x + seen.y * seen.y);
    if (radius == 0) return seen;
    float sine;
    sin_cos_pi(invert_fisheye(lens, radius) / pi, sine, forward);
    return {seen.x * (sine / radius), seen.y * (sine / radius)};
  }
};

struct Undistort {
  Lenses lenses;
  const Point2* points;
  int64_t n_points;
  Point2* undistorted;

  PIXVOX_SHARED void element(int64_t i) const {
    float forward;
    const Point2 p = lenses.look(i, points[i], forward);
    undistorted[i] = {p.x / forward, p.y / forward};
  }
};
PIXVOX_OPERATION(Undistort);
void loop(const Undistort& op, auto loops) { loops.linear(op.n_points, op); }

// Cameras look along -z with +y up, and rows of pixels count downwards.
struct CameraRays {
  Lenses lenses;
  const Point2* pixels;
  Integers cameras;         // optional; an index that names no camera gives NaN
  const float* intrinsics;  // [n_cameras, 4]: fx, fy, cx, cy
  const float* poses;       // [n_cameras, pose_rows, 4]
  int64_t n_rays, n_cameras;
  int pose_rows;
  float *origins, *directions;

  PIXVOX_SHARED void element(int64_t ray) const {
    const int64_t camera = cameras.data ? cameras[ray] : 0;
    float *origin = origins + 3 * ray, *direction = directions + 3 * ray;
    if (camera < 0 || camera >= n_cameras) {
      for (int axis = 0; axis < 3; ++axis) origin[axis] = direction[axis] = NAN;
      return;
    }
    const float *k = intrinsics + 4 * camera, *pose = poses + 4 * pose_rows * camera;
    const Point2 seen{(pixels[ray].x - k[2]) / k[0], (pixels[ray].y - k[3]) / k[1]};
    float forward, world[3], square = 0;
    const Point2 p = lenses.look(camera, seen, forward);
    PIXVOX_UNROLL
    for (int axis = 0; axis < 3; ++axis) {
      const float* row = pose + 4 * axis;
      world[axis] = row[0] * p.x - row[1] * p.y - row[2] * forward;
      square += world[axis] * world[axis], origin[axis] = row[3];
    }
    PIXVOX_UNROLL
    for (int axis = 0; axis < 3; ++axis) direction[axis] = world[axis] / sqrtf(square);
  }
};
PIXVOX_OPERATION(CameraRays);
void loop(const CameraRays& op, auto loops) { loops.linear(op.n_rays, op); }

}  // namespace pixvox::rays
