#include "pixvox/fields/grid.h"

#include "pixvox/core/matrix.h"
#include "pixvox/fields/encoding.h"
#include "pixvox/fields/grid_general.h"
#include "pixvox/fields/initialize.h"

namespace pixvox::fields {
namespace {

// Each step rounds to f32, because the ceiling of the result decides the size of a table. Going
// through f64 makes log2 and exp2 correctly rounded whatever the platform's libm does in f32.
float level_scale(const GridOptions& options, int level) {
  const float log2_growth = std::log2(double{options.per_level_scale});
  const float growth = std::exp2(double{rounded_product(level, log2_growth)});
  return rounded_product(growth, options.base_resolution) - 1;
}

class Grid final : public Encoding {
 public:
  Grid(int n_inputs, const GridOptions& options) : layout_(n_inputs, options) {}

  int n_inputs() const override { return layout_.n_dims; }
  int width() const override { return layout_.levels.size() * layout_.n_features; }
  int alignment() const override { return layout_.n_features; }
  int64_t n_params() const override { return layout_.n_entries * layout_.n_features; }

  void initialize(Pcg32& generator, float* params, const Stream& stream) const override {
    launch(Initialize{Initialize::Kind::grid, generator, 1e-4f, n_params(), params}, stream);
    generator.skip(n_params());
  }

  void forward(const EncodingPass& pass, const Stream& stream) const override {
    const GridForward op{layout_, pass.inputs, pass.params, pass.features};
    const bool tuned = has_tuned_kernels(pass.params, info(pass.features.dtype).size);
    tuned ? launch(op, stream) : launch(GeneralGridForward{op}, stream);
    fill_padding(pass.features.part(width(), pass.features.columns - width()), 0, stream);
  }

  void backward(const EncodingPass& pass, float* param_gradient, float* input_gradient,
                const Stream& stream) const override {
    if (param_gradient) {
      const GridBackward op{layout_, pass.inputs, pass.features, param_gradient};
      const bool tuned = has_tuned_kernels(param_gradient, sizeof(float)) && !layout_.stochastic;
      tuned ? launch(op, stream) : launch(GeneralGridBackward{op}, stream);
    }
    if (input_gradient) {
      launch(ZeroBytes{input_gradient, pass.features.rows * n_inputs() * int64_t{sizeof(float)}},
             stream);
      launch(GridInputGradient{layout_, pass.inputs, pass.params, pass.features, input_gradient},
             stream);
    }
  }

 private:
  // In a Composite, an earlier child's parameters can leave the table misaligned.
  bool has_tuned_kernels(const void* table, int value_bytes) const {
    const int alignment = lesser(16, layout_.n_features * value_bytes);
    return (layout_.n_dims == 2 || layout_.n_dims == 3) &&
           layout_.hash == GridHash::coherent_prime &&
           layout_.interpolation == Interpolation::linear &&
           reinterpret_cast<uintptr_t>(table) % alignment == 0;
  }

  GridLayout layout_;
};

}  // namespace

GridLayout::GridLayout(int n_dims, const GridOptions& options)
    : GridRules{n_dims, options.n_features_per_level, options.hash, options.interpolation,
                options.stochastic_interpolation} {
  if (n_dims > most_grid_dims) {
    fail(ErrorKind::config, "a grid is given ", n_dims, " inputs; expected at most ",
         most_grid_dims);
  }
  for (int level = 0; level < options.n_levels; ++level) {
    const float scale = level_scale(options, level);
    const double resolution = double{std::ceil(scale)} + 1;
    if (!(resolution >= 1 && resolution <= INT32_MAX)) {
      fail(ErrorKind::config, "per_level_scale and n_levels give level ", level,
           " a resolution of ", resolution, "; expected 1 to 2^31 - 1");
    }
    const double vertices = std::pow(resolution, n_dims);
    double size = round_up(lesser<double>(vertices, INT32_MAX), 8);
    if (options.type == GridType::tiled) {
      size = lesser(size, std::pow(options.base_resolution, n_dims));
    } else if (options.type == GridType::hash) {
      size = lesser(size, std::exp2(options.log2_hashmap_size));
    }
    levels.push_back({.offset = n_entries,
                      .size = static_cast<uint32_t>(size),
                      .resolution = static_cast<uint32_t>(resolution),
                      .scale = scale,
                      .column = static_cast<uint16_t>(level * n_features),
                      .hashed = options.type == GridType::hash && size < vertices});
    n_entries += levels.back().size;
  }
}

std::shared_ptr<Encoding> make_grid(int n_inputs, const GridOptions& options) {
  return std::make_shared<Grid>(n_inputs, options);
}

}  // namespace pixvox::fields
