// What changes from one training step to the next. It lives on the device, so that every step is a
// replay of one graph and nothing is read back.
#pragma once

#include "pixvox/fields/optimizer_rules.h"

namespace pixvox::radiance {

struct Tally {
  float sum, count;

  PIXVOX_SHARED friend Tally operator+(Tally a, Tally b) {
    return {a.sum + b.sum, a.count + b.count};
  }
};

struct Progress {
  fields::OptimizerClock clock;
  int32_t n_rays;
  float step_length, distortion_weight;
  float threshold;  // the opacity above which a cell is occupied
  // The step's kernels add to the rest.
  int32_t next_ray;
  int32_t n_samples;  // on a GPU, with those that did not fit
  int32_t n_dropped;  // on the CPU, those that did not fit
  Tally squared_error, cell_opacity;
};

struct Recipe {
  int32_t n_steps;
  // The rate rises over `warm_up` steps, and falls to almost nothing over the last `cool_down`.
  float learning_rate, warm_up, cool_down;
  // While space is still full, longer steps let a batch hold more rays.
  float first_coarseness, coarse_steps;
  float huber_limit;
  // The distortion loss rises to its weight over so many steps. Before the views agree on where
  // things are, it would make a screen in front of each camera.
  float distortion_weight, distortion_steps;
  // Gradients fall with the square of the distance to a camera that is nearer than this. That
  // camera samples such space densely, and would otherwise fill it with floaters.
  float full_gradient_distance;
  // A sample with less optical depth that should have more gets the gradient of this much. In
  // mostly clear pictures the density first falls everywhere, and its true gradient would be too
  // small to bring it back. The same in both directions would drive the logits of empty space to
  // overflow.
  float min_gradient_depth;
  // A cell is occupied above the lesser of an opacity, and a share of the mean opacity.
  float max_threshold, threshold_share;
  float cell_decay;  // of a cell's opacity, each time it is measured
};

// Runs on one thread.
struct BeginStep {
  // A step's samples vary by a few percent, and rays that do not fit are lost.
  static constexpr float target_fill = 0.97f;
  static constexpr float least_rate = 0.01f;

  Recipe recipe;
  float step_length;
  int32_t capacity, first_rays, max_rays;
  Progress* progress;

  PIXVOX_SHARED void element(int64_t) const {
    const Progress last = *progress;
    const float done = last.clock.steps;
    Progress next{};
    next.clock.steps = last.clock.steps + 1;
    next.clock.is_stepping = true;
    const float ramp =
        lesser((done + 1) / recipe.warm_up, (recipe.n_steps - done) / recipe.cool_down);
    next.clock.rate = recipe.learning_rate * clamp(ramp, least_rate, 1);

    const int32_t needed = greater(last.n_samples + last.n_dropped, 1);
    const float growth = lesser(target_fill * capacity / needed, 2.f);
    next.n_rays = done ? clamp(ceilf(growth * last.n_rays), 1, max_rays) : first_rays;
    const float coarse = greater(1 - done / recipe.coarse_steps, 0.f);
    next.step_length = step_length * (1 + coarse * (recipe.first_coarseness - 1));
    const float settled = lesser((done + 1) / recipe.distortion_steps, 1.f);
    next.distortion_weight = settled * settled * recipe.distortion_weight;

    const Tally cells = last.cell_opacity;
    next.threshold =
        cells.count ? lesser(recipe.max_threshold, recipe.threshold_share * cells.sum / cells.count)
                    : last.threshold;
    *progress = next;
  }
};
PIXVOX_OPERATION(BeginStep);
void loop(const BeginStep& op, auto loops) { loops.linear(1, op); }

}  // namespace pixvox::radiance
