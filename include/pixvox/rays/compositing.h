// Volume rendering. With p the fraction that a sample lets pass, T[i] = prod_{j<i} p[j] and
// w[i] = T[i] * alpha[i]. On dual numbers, the same two passes give the second derivatives.
#pragma once

#include "pixvox/rays/layout.h"
#include "pixvox/rays/medium.h"

namespace pixvox::rays {

inline constexpr int n_channels = 3;

// What both passes read.
struct Compositing : AlongRays {
  Medium medium;
  Varying colors;           // [slots, 3]
  const float* background;  // optional
  int background_stride;    // 3 if each ray has its own, or else 0
  bool gives_slopes;

  PIXVOX_SHARED float background_of(int64_t ray, int channel) const {
    return background ? background[ray * background_stride + channel] : 0.f;
  }
};

// Each ray's sum of w * colour over the background, of w, and of w * midpoint.
// Floor: 24 bytes read and 12 written for each sample.
struct Composite : Compositing {
  float *ray_colors, *opacities, *depths;
  float *weights, *transmittances, *alphas;

  template <class Number>
  PIXVOX_SHARED void along_as(int64_t ray) const {
    const auto [begin, end] = layout.samples_of(ray);
    Number carried = 1.f, opacity = 0.f, depth = 0.f, sums[n_channels] = {};
    for (int64_t base = begin; base < end; base += lanes::count) {
      const int64_t i = base + lanes::index();
      Slab<Number> slab;
      Number color[n_channels] = {};
      if (i < end) {
        PIXVOX_UNROLL
        for (int c = 0; c < n_channels; ++c) color[c] = colors.at<Number>(i * n_channels + c);
        slab = medium.slab<Number>(i);
      }
      const Number reaching = lanes::exclusive_scan(slab.passed, carried, lanes::Multiply{});
      if (i < end) {
        const Number weight = reaching * slab.alpha;
        store(weights, i, weight), store(transmittances, i, reaching), store(alphas, i, slab.alpha);
        opacity = opacity + weight, depth = depth + weight * slab.middle;
        PIXVOX_UNROLL
        for (int c = 0; c < n_channels; ++c) sums[c] = sums[c] + weight * color[c];
      }
    }
    opacity = lanes::sum(opacity), depth = lanes::sum(depth);
    PIXVOX_UNROLL
    for (int c = 0; c < n_channels; ++c) sums[c] = lanes::sum(sums[c]);
    if (lanes::index()) return;
    store(opacities, ray, opacity), store(depths, ray, depth);
    PIXVOX_UNROLL
    for (int c = 0; c < n_channels; ++c) {
      const Number behind = background_of(ray, c) * (Number(1.f) - opacity);
      store(ray_colors, ray * n_channels + c, sums[c] + behind);
    }
  }

  PIXVOX_SHARED void pad(int64_t first, int64_t stride) const {
    layout.for_padding(first, stride, [&](int64_t i) {
      store(weights, i, 0.f), store(transmittances, i, 0.f), store(alphas, i, 0.f);
    });
  }
};
PIXVOX_OPERATION(Composite);

// The map s -> scale * s + shift.
template <class Number>
struct Affine {
  Number scale, shift;
};

struct Compose {
  template <class Number>
  PIXVOX_SHARED Affine<Number> operator()(Affine<Number> first, Affine<Number> then) const {
    return {then.scale * first.scale, then.scale * first.shift + then.shift};
  }
};

// With e[i] the direct gradient of T[i], that of p[i] is T[i] * s[i], where s is 0 at the far end
// and s[i - 1] = e[i] + p[i] * s[i]. Nothing is divided by p, so it is right at alpha = 1.
// Floor: 28 bytes read and 16 written for each sample.
struct CompositeBackward : Compositing {
  Varying transmittances;
  // The gradients of Composite's results. Any may be absent.
  const float *of_ray_colors, *of_opacities, *of_depths;
  const float *of_weights, *of_transmittances, *of_alphas;
  float *of_values, *of_colors, *of_starts, *of_ends;

  PIXVOX_SHARED static float given(const float* gradient, int64_t i) {
    return gradient ? gradient[i] : 0.f;
  }

  template <class Number>
  PIXVOX_SHARED void along_as(int64_t ray) const {
    const auto [begin, end] = layout.samples_of(ray);
    const float of_depth = given(of_depths, ray);
    float of_opacity = given(of_opacities, ray), of_color[n_channels];
    PIXVOX_UNROLL
    for (int c = 0; c < n_channels; ++c) {
      of_color[c] = given(of_ray_colors, ray * n_channels + c);
      of_opacity -= of_color[c] * background_of(ray, c);
    }
    Affine<Number> carried{1.f, 0.f};
    for (int64_t top = end; top > begin; top -= lanes::count) {
      const int64_t i = top - 1 - lanes::index();
      Slab<Number> slab;
      Number reaching = 0.f, of_weight = 0.f, of_reaching = 0.f;
      if (i >= begin) {
        reaching = transmittances.at<Number>(i);
        of_weight = given(of_weights, i) + of_opacity;
        PIXVOX_UNROLL
        for (int c = 0; c < n_channels; ++c)
          of_weight = of_weight + of_color[c] * colors.at<Number>(i * n_channels + c);
        slab = medium.slab<Number>(i);
        if (of_depths) of_weight = of_weight + of_depth * slab.middle;
        of_reaching = Number(given(of_transmittances, i)) + of_weight * slab.alpha;
      }
      const Number behind =
          lanes::exclusive_scan(Affine<Number>{slab.passed, of_reaching}, carried, Compose{}).shift;
      if (i >= begin) {
        const Number weight = reaching * slab.alpha;
        PIXVOX_UNROLL
        for (int c = 0; c < n_channels; ++c)
          store(of_colors, i * n_channels + c, of_color[c] * weight);
        store_slab(i, slab, Number(given(of_alphas, i)) + of_weight * reaching, reaching * behind,
                   of_depth * weight);
      }
    }
  }

  template <class Number>
  PIXVOX_SHARED void store_slab(int64_t i, const Slab<Number>& slab, Number of_alpha,
                                Number of_passed, Number of_middle) const {
    Number of_value = medium.kind == Kind::factor ? of_alpha + of_passed : of_alpha - of_passed;
    Number of_length = 0.f;
    if (medium.kind == Kind::density) {
      const Number of_thickness = of_value * slab.passed;
      of_value = of_thickness * slab.length, of_length = of_thickness * slab.value;
    }
    store(of_values, i, of_value);
    store(of_starts, i, 0.5f * of_middle - of_length);
    store(of_ends, i, 0.5f * of_middle + of_length);
  }

  PIXVOX_SHARED void pad(int64_t first, int64_t stride) const {
    layout.for_padding(first, stride, [&](int64_t i) {
      store(of_values, i, 0.f), store(of_starts, i, 0.f), store(of_ends, i, 0.f);
      for (int c = 0; c < n_channels; ++c) store(of_colors, i * n_channels + c, 0.f);
    });
  }
};
PIXVOX_OPERATION(CompositeBackward);

// Either pass on one type of number. Each type is a kernel, so floats keep their few registers.
template <class Pass, class Number>
struct PassOn : Pass {
  PIXVOX_SHARED void along(int64_t ray) const { this->template along_as<Number>(ray); }
};

}  // namespace pixvox::rays
