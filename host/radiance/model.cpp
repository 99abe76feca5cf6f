#include "pixvox/radiance/model.h"

#include "pixvox/fields/initialize.h"
#include "pixvox/radiance/occupancy.h"

namespace pixvox::radiance {
namespace {

// A picture goes through in pieces of this many rays, which bounds the scratch at 64 MiB.
constexpr int64_t rays_at_once = 1 << 19;
constexpr int64_t points_at_once = 1 << 28;

}  // namespace

Model::Model(std::shared_ptr<fields::Encoding> grid, const Volume& volume, const Stream& stream)
    : grid_(std::move(grid)), volume_(volume) {
  if (grid_->n_inputs() != 3 || grid_->levels().size() != n_levels || grid_->width() != n_features)
    fail(ErrorKind::config, "a radiance field's grid has 8 levels of 4 features");
  const Shape shape{n_weights + grid_->n_params()};
  params_ = Array::zeros(shape, DType::f32, stream, "the parameters");
  rounded_params_ =
      stream.device.is_gpu() ? Array::zeros(shape, DType::f16, stream, "the parameters") : params_;
  occupancy_ = Array::zeros({volume.n_cells() / 8}, DType::u8, stream, "the occupancy grid");
}

void Model::initialize(uint64_t seed, const Stream& stream) const {
  Call call(stream);
  float* params = params_.use<float>(call);
  Pcg32 generator(seed);
  for (int matrix = 0; matrix < n_matrices; ++matrix) {
    const int rows = rows_of(matrix), columns = columns_of(matrix);
    launch(fields::Initialize{fields::Initialize::Kind::matrix, generator,
                              std::sqrt(6.f / (rows + columns)), rows * columns,
                              params + offset_of(matrix)},
           stream);
    generator.skip(rows * columns);
  }
  grid_->initialize(generator, 1, params + n_weights, stream);
  round_params(stream);
}

void Model::round_params(const Stream& stream) const {
  if (!stream.device.is_gpu()) return;
  Call call(stream);
  launch(fields::CopyWeights{params_.use<float>(call), weights(call), params_.view.size()}, stream);
}

fields::Weights Model::weights(Call& call) const {
  return {params_.use<float>(call),
          params_.device().is_gpu() ? rounded_params_.use_reals(call) : Reals{}};
}

FieldView Model::view(Call& call) const {
  FieldView view{volume_, {}, rounded_params_.use(call), occupancy_.use<uint32_t>(call)};
  std::ranges::copy(grid_->levels(), view.levels);
  return view;
}

void Model::render(const Camera& camera, const Array& pixels, Scratch scratch) const {
  const FieldView field = view(scratch.call());
  const int64_t n_pixels = int64_t{camera.width} * camera.height;
  const int64_t piece = divide_up(n_pixels, divide_up(n_pixels, rays_at_once));
  Ray* rays = static_cast<Ray*>(scratch.take(piece * sizeof(Ray)));
  int32_t* next_ray = static_cast<int32_t*>(scratch.take(sizeof(int32_t)));
  for (int64_t first = 0; first < n_pixels; first += piece) {
    const int32_t count = lesser(piece, n_pixels - first);
    scratch.launch(PictureRays{volume_, camera, first, count, rays, next_ray});
    scratch.launch(
        TracePicture{field, rays, count, next_ray, scratch.use<float>(pixels) + 4 * first});
  }
}

void Model::measure(const Array& points, const Array& densities, Scratch scratch) const {
  const int64_t n_points = densities.view.size();
  for (int64_t first = 0; first < n_points; first += points_at_once) {
    scratch.launch(MeasureDensities{view(scratch.call()), scratch.use<Point>(points) + first,
                                    static_cast<int32_t>(lesser(points_at_once, n_points - first)),
                                    scratch.use<float>(densities) + first});
  }
}

}  // namespace pixvox::radiance
