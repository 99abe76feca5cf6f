#include "pixvox/fields/grid.h"

#include "pixvox/fields/encoding.h"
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
  float padding_value() const override { return 0; }
  int64_t n_params() const override { return layout_.n_entries * layout_.n_features; }

  void initialize(Pcg32& generator, float* params, const Stream& stream) const override {
    launch(Initialize{Initialize::Kind::grid, generator, 1e-4f, n_params(), params}, stream);
    generator.skip(n_params());
  }

  void forward(const float* inputs, const void* params, const Features& out,
               const Stream& stream) const override {
    launch(GridForward{layout_, inputs, params, out}, stream);
  }

  void add_param_gradient(const float* inputs, const Features& gradient, float* param_gradient,
                          const Stream& stream) const override {
    launch(GridBackward{layout_, inputs, gradient, param_gradient}, stream);
  }

  void input_gradient(const float* inputs, const void* params, const Features& gradient, float* out,
                      const Stream& stream) const override {
    launch(GridInputGradient{layout_, inputs, params, gradient, out}, stream);
  }

 private:
  GridLayout layout_;
};

}  // namespace

GridLayout::GridLayout(int n_dims, const GridOptions& options)
    : n_dims(n_dims), n_features(options.n_features_per_level) {
  if (n_dims != 2 && n_dims != 3) {
    fail(ErrorKind::config, "n_input_dims is ", n_dims, "; a grid takes 2 or 3");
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
