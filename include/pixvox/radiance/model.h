#pragma once

#include "pixvox/fields/encoding.h"
#include "pixvox/radiance/cameras.h"
#include "pixvox/radiance/network.h"

namespace pixvox::radiance {

// A radiance field's arrays and shape. Copies share the arrays, which are all on one device.
class Model {
 public:
  // The grid has three inputs, and the levels and features of network.h.
  Model(std::shared_ptr<fields::Encoding> grid, const Volume& volume, const Stream& stream);

  void initialize(uint64_t seed, const Stream& stream) const;
  // To be called when something else has written `params()`.
  void round_params(const Stream& stream) const;

  // `pixels` is contiguous f32, with four values for each of the camera's.
  void render(const Camera& camera, const Array& pixels, Scratch scratch) const;
  // Both are contiguous f32, with three values and one for each point.
  void measure(const Array& points, const Array& densities, Scratch scratch) const;

  const fields::Encoding& grid() const { return *grid_; }
  const Volume& volume() const { return volume_; }
  const Array& params() const { return params_; }
  const Array& occupancy() const { return occupancy_; }
  fields::Weights weights(Call& call) const;
  FieldView view(Call& call) const;

 private:
  std::shared_ptr<fields::Encoding> grid_;
  Volume volume_;
  Array params_, rounded_params_, occupancy_;  // on the CPU, the first two are one
};

}  // namespace pixvox::radiance
