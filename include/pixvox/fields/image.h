// Training batches drawn from a picture, on the device that holds it.
#pragma once

#include "pixvox/core/array.h"
#include "pixvox/core/launch.h"
#include "pixvox/core/random.h"

namespace pixvox::fields {

// Uniform positions in the unit square, and the picture's bilinear colour at each.
// Pixel (row, column) has its centre at ((column + 0.5) / width, (row + 0.5) / height).
struct SampleImage {
  const float* pixels;  // [height][width][channels]
  int64_t height;
  int64_t width;
  int64_t channels;
  uint64_t key;
  int64_t count;
  float* positions;  // [count][2]
  float* colours;    // [count][channels]

  PIXVOX_SHARED void element(int64_t sample) const {
    const uint64_t bits = random_bits(key, sample);
    const float x = static_cast<float>(static_cast<uint32_t>(bits >> 40)) * 0x1p-24f;
    const float y = static_cast<float>(static_cast<uint32_t>(bits) >> 8) * 0x1p-24f;
    positions[2 * sample] = x;
    positions[2 * sample + 1] = y;
    const Span across(x, width), down(y, height);
    const float* upper = pixels + down.first * width * channels;
    const float* lower = pixels + down.second * width * channels;
    for (int64_t c = 0; c < channels; ++c) {
      const int64_t left = across.first * channels + c, right = across.second * channels + c;
      colours[sample * channels + c] = down.blend(across.blend(upper[left], upper[right]),
                                                  across.blend(lower[left], lower[right]));
    }
  }

 private:
  // The two pixels around a coordinate; beyond the outer centres, the edge pixel twice.
  struct Span {
    int64_t first, second;
    float fraction;

    PIXVOX_SHARED Span(float coordinate, int64_t size) {
      const float pixel = greater(coordinate * static_cast<float>(size) - 0.5f, 0.f);
      first = lesser(static_cast<int64_t>(pixel), size - 1);
      second = lesser(first + 1, size - 1);
      fraction = pixel - static_cast<float>(first);
    }
    PIXVOX_SHARED float blend(float a, float b) const { return a + fraction * (b - a); }
  };
};
PIXVOX_OPERATION(SampleImage);

// Fills `positions` and `colours` with batch number `batch` of the sequence that `seed` picks.
void sample_image(const Array& pixels, uint64_t seed, uint64_t batch, const Array& positions,
                  const Array& colours, const Stream& stream);

}  // namespace pixvox::fields
