#include "pixvox/fields/grid.h"

#include "pixvox/core/kernel.h"
#include "pixvox/core/matrix.h"
#include "pixvox/fields/encoding.h"
#include "pixvox/fields/initialize.h"

namespace pixvox::fields {
namespace {

// Each step rounds to f32, because the ceiling of the result decides the size of a table. Going
// through f64 makes log2 and exp2 correctly rounded whatever the platform's libm does in f32.
float level_scale(const GridOptions& options, int level) {
  const float log2_growth = std::log2(double{options.per_level_scale});
  const float growth = std::exp2(double{rounded_product(level, log2_growth)});
  const float scale = rounded_product(growth, options.base_resolution) - 1;
  // Each level multiplies the growth's own rounding error once more.
  const bool is_nearly_whole =
      std::abs(scale - std::round(scale)) <= (level + 2) * 0x1p-23f * (scale + 1);
  return options.exact_resolutions && is_nearly_whole ? std::round(scale) : scale;
}

// tiny-cuda-nn 1.x let the stride wrap in 32 bits, and dropped the axes after it passed the size.
void apply_legacy_index(GridLevel& level, int n_dims, GridType type) {
  uint32_t stride = 1;
  for (level.n_axes = 0; level.n_axes < n_dims && stride <= level.size; ++level.n_axes)
    stride *= level.resolution;
  level.hashed = type == GridType::hash && level.size < stride;
  if (level.hashed) level.n_axes = n_dims;
}

std::vector<GridLevel> lay_out(int n_dims, const GridOptions& options) {
  if (n_dims > max_grid_dims) {
    fail(ErrorKind::config, "a grid is given ", n_dims, " inputs; expected at most ",
         max_grid_dims);
  }
  std::vector<GridLevel> levels;
  int64_t n_entries = 0;
  for (int level = 0; level < options.n_levels; ++level) {
    const float scale = level_scale(options, level);
    const double resolution = double{std::ceil(scale)} + 1;
    if (!(resolution >= 1 && resolution <= INT32_MAX)) {
      fail(ErrorKind::config, "per_level_scale and n_levels give level ", level,
           " a resolution of ", resolution, "; expected 1 to 2^31 - 1");
    }
    if (options.fixed_point_pos && scale < 0) {
      fail(ErrorKind::config, "per_level_scale gives level ", level,
           " less than one vertex, which fixed_point_pos cannot address");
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
                      .column = static_cast<uint16_t>(level * options.n_features_per_level),
                      .hashed = options.type == GridType::hash && size < vertices,
                      .n_axes = static_cast<uint8_t>(n_dims)});
    if (options.legacy_index) apply_legacy_index(levels.back(), n_dims, options.type);
    n_entries += levels.back().size;
  }
  return levels;
}

class Grid final : public Encoding {
 public:
  Grid(int n_inputs, const GridOptions& options)
      : rules_{n_inputs,
               options.n_levels,
               options.n_features_per_level,
               options.hash,
               options.interpolation,
               options.stochastic_interpolation,
               options.fixed_point_pos},
        levels_(lay_out(n_inputs, options)) {}

  int n_inputs() const override { return rules_.n_dims; }
  int width() const override { return rules_.n_levels * rules_.n_features; }
  int alignment() const override { return rules_.n_features; }
  int64_t n_params() const override {
    return (levels_.back().offset + levels_.back().size) * rules_.n_features;
  }
  std::vector<GridLevel> levels() const override { return levels_; }

  void initialize(Pcg32& generator, float scale, float* params,
                  const Stream& stream) const override {
    launch(Initialize{Initialize::Kind::grid, generator, 1e-4f * scale, n_params(), params},
           stream);
    generator.skip(n_params());
  }

  void forward(const EncodingPass& pass, Scratch scratch) const override {
    scratch.launch(GridForward{grid_pass(pass)});
    fill_features(pass.samples.part(width(), pass.samples.features.columns - width()), 0,
                  scratch.stream());
    add_moving_params(*this, pass, scratch);
  }

  void backward(const EncodingPass& pass, const EncodingGradients& gradients,
                Scratch scratch) const override {
    if (gradients.params) {
      scratch.launch(GridBackward{grid_pass(pass), gradients.params, gradients.deterministic,
                                  gradients.overlaps_previous});
    }
    if (!gradients.inputs) return;
    const GridInputGradient op{grid_pass(pass), gradients.inputs};
    if (!op.overwrites(scratch.stream().device)) {
      scratch.launch(
          FillBytes{op.out, pass.samples.features.rows * n_inputs() * int64_t{sizeof(float)}});
    }
    scratch.launch(op);
    add_moving_params(*this, pass, gradients.inputs, scratch);
  }

  std::string device_type(int columns) const override {
    std::string type = text("Grid<", columns, ", GridRules",
                            braced(literal(rules_.n_dims), literal(rules_.n_levels),
                                   literal(rules_.n_features), enumerator("GridHash", rules_.hash),
                                   enumerator("Interpolation", rules_.interpolation),
                                   literal(rules_.stochastic), literal(rules_.fixed_point)));
    for (const GridLevel& level : levels_) {
      type += ",\n    GridLevel" + braced(literal(level.offset), literal(level.size),
                                          literal(level.resolution), literal(level.scale),
                                          literal(level.column), literal(level.hashed),
                                          literal(level.n_axes));
    }
    return type + ">";
  }

 private:
  GridPass grid_pass(const EncodingPass& pass) const {
    return {{rules_, pass.samples, pass.params}, levels_};
  }

  GridRules rules_;
  std::vector<GridLevel> levels_;
};

}  // namespace

std::shared_ptr<Encoding> make_grid(int n_inputs, const GridOptions& options) {
  return std::make_shared<Grid>(n_inputs, options);
}

}  // namespace pixvox::fields
