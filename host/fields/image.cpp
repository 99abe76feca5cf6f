#include "pixvox/fields/image.h"

namespace pixvox::fields {

void sample_image(const Array& pixels, uint64_t seed, uint64_t batch, const Array& positions,
                  const Array& colours, const Stream& stream) {
  Call call(stream);
  const int64_t* shape = pixels.view.shape;
  launch(
      SampleImage{pixels.use<float>(call), shape[0], shape[1], shape[2], random_bits(seed, batch),
                  positions.view.shape[0], positions.use<float>(call), colours.use<float>(call)},
      stream);
}

}  // namespace pixvox::fields
