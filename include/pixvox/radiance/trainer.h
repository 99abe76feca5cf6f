#pragma once

#include <optional>

#include "pixvox/core/graph.h"
#include "pixvox/fields/adam.h"
#include "pixvox/radiance/model.h"

namespace pixvox::radiance {

struct TrainingOptions {
  Recipe recipe;
  fields::AdamOptions adam;
  int32_t batch_size;      // in samples; a multiple of Batch::granularity
  int32_t refresh_period;  // the steps that it takes to measure every cell
  uint64_t seed;
};

// Trains a model on posed pictures. It is not thread-safe.
class Trainer {
 public:
  // `cameras` holds Cameras and `pixels` RGBA, both as contiguous bytes on the model's device.
  Trainer(const Model& model, const Array& cameras, const Array& pixels,
          const TrainingOptions& options, const Stream& stream);

  // Draws rays, and adds the gradient of their loss to `gradient()`.
  void backward(const Stream& stream);
  // `backward`, Adam and the occupancy grid's refresh: on a GPU, one graph.
  void step(const Stream& stream);

  const Array& gradient() const { return gradient_; }
  // These hold a Progress, and the last step's Rays.
  const Array& progress() const { return progress_; }
  const Array& rays() const { return rays_; }

 private:
  void launch_step(const Stream& stream);
  int32_t n_cameras() const { return cameras_.bytes() / sizeof(Camera); }
  int32_t max_rays() const { return options_.batch_size / 2; }

  const Model model_;
  const Array cameras_, pixels_;
  const TrainingOptions options_;
  Array progress_, rays_, points_, opacities_;
  Array gradient_, first_moments_, second_moments_, step_counts_;
  Workspace workspace_;
  std::optional<Graph> graph_;
};

}  // namespace pixvox::radiance
