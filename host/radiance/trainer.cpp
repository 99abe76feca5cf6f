#include "pixvox/radiance/trainer.h"

#include "pixvox/fields/initialize.h"
#include "pixvox/radiance/occupancy.h"

namespace pixvox::radiance {
namespace {

template <class T>
T* take(Scratch& scratch, int64_t count) {
  return static_cast<T*>(scratch.take(count * sizeof(T)));
}

}  // namespace

Trainer::Trainer(const Model& model, const Array& cameras, const Array& pixels,
                 const TrainingOptions& options, const Stream& stream)
    : model_(model), cameras_(cameras), pixels_(pixels), options_(options) {
  const Volume& volume = model.volume();
  progress_ = Array::zeros({sizeof(Progress)}, DType::u8, stream);
  rays_ = Array::zeros({max_rays(), sizeof(Ray)}, DType::u8, stream, "a batch's rays");
  points_ = Array::empty({options.batch_size, 3}, DType::f32, stream, "a batch's samples");
  opacities_ = Array::empty({volume.n_cells()}, DType::f32, stream, "the occupancy grid");
  for (Array* array : {&gradient_, &first_moments_, &second_moments_, &step_counts_})
    *array = Array::zeros(model.params().shape(), DType::f32, stream, "the optimizer's state");

  Workspace workspace;
  Call call(stream);
  Scratch scratch(workspace, call, stream);
  // Slots that no sample fills still add zeros to the table's gradient, so they are spread out.
  scratch.launch(fields::Initialize{fields::Initialize::Kind::grid, Pcg32(0), 1,
                                    points_.view.size(), points_.use<float>(call)});
  rays::Box* directions = take<rays::Box>(scratch, n_cameras());
  scratch.launch(BoundDirections{cameras_.use<Camera>(call), n_cameras(), directions});
  scratch.launch(MarkSeenCells{volume, cameras_.use<Camera>(call), directions, n_cameras(),
                               opacities_.use<float>(call), model.view(call).occupancy});
}

void Trainer::backward(const Stream& stream) {
  Call call(stream);
  Scratch scratch(workspace_, call, stream);
  const FieldView field = model_.view(call);
  const Recipe& recipe = options_.recipe;
  const int32_t capacity = options_.batch_size;
  const DType dtype = stream.device.is_gpu() ? DType::f16 : DType::f32;
  Progress* progress = progress_.use<Progress>(call);
  const Batch batch{capacity,
                    points_.use<Point>(call),
                    take<SavedSample>(scratch, capacity),
                    scratch.take(int64_t{capacity} * n_features * info(dtype).size),
                    rays_.use<Ray>(call),
                    take<RayGradient>(scratch, max_rays())};

  // At first every step of a ray is a sample, and the contracted scene is up to twice as wide.
  const float steps_per_ray =
      1 / (field.volume.unit_scale() * field.volume.step * recipe.first_coarseness);
  const int32_t first_rays = clamp(capacity / steps_per_ray, 1, max_rays());
  scratch.launch(BeginStep{recipe, field.volume.step, capacity, first_rays, max_rays(), progress});
  scratch.launch(DrawRays{field.volume, cameras_.use<Camera>(call), n_cameras(), max_rays(),
                          pixels_.use<uint32_t>(call), options_.seed, progress, batch.rays});
  scratch.launch(TraceBatch{field, recipe, batch, progress});

  float* gradient = gradient_.use<float>(call);
  fields::Features of_features = fields::take_features(scratch, dtype, capacity, n_features);
  if (dtype == DType::f16)
    of_features.warp_tile_scales = scratch.take_floats(of_features.n_warp_tiles());
  scratch.launch(NetworkBackward{field.params, batch, &progress->n_samples, &progress->n_rays,
                                 of_features, gradient});
  const fields::Samples samples{3, points_.use<float>(call), nullptr, {}, of_features};
  const Reals table = Reals{const_cast<void*>(field.params), dtype}.from(n_weights);
  model_.grid().backward({samples, table}, {gradient + n_weights}, scratch);
}

void Trainer::launch_step(const Stream& stream) {
  backward(stream);
  Call call(stream);
  Progress* progress = progress_.use<Progress>(call);
  const fields::AdamOptions& adam = options_.adam;
  launch(fields::AdamStep{adam, std::log(adam.beta1), std::log(adam.beta2), gradient_.view.size(),
                          n_weights, &progress->clock, false, true, gradient_.use<float>(call),
                          model_.weights(call), first_moments_.use<float>(call),
                          second_moments_.use<float>(call), step_counts_.use<uint32_t>(call)},
         stream);
  launch(RefreshCells{model_.view(call), options_.recipe.cell_decay, options_.refresh_period,
                      options_.seed, progress, opacities_.use<float>(call)},
         stream);
}

void Trainer::step(const Stream& stream) {
  if (!stream.device.is_gpu() || stream.is_capturing()) return launch_step(stream);
  if (!graph_) {
    try {
      graph_.emplace(stream.device).capture([&](const Stream& into) { launch_step(into); });
    } catch (...) {
      graph_.reset();
      throw;
    }
  }
  graph_->replay(stream);
}

}  // namespace pixvox::radiance
