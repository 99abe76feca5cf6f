#pragma once

#include "pixvox/core/dtype.h"
#include "pixvox/core/launch.h"

namespace pixvox::detect {

// Copies between some channels of one level's head, [images, cells, channels], and that level's
// anchors in [images, width, anchors]. Channel k * anchors_per_cell + a of them is value k of
// anchor a.
struct MoveHead {
  DType dtype;
  void* head;
  void* joined;
  int64_t images, cells, channels, anchors;
  int64_t first_channel, first_anchor;
  int32_t width, anchors_per_cell;
  bool joins;
  int32_t spare_channels;  // follow these in the head, and get zeros on the way back

  PIXVOX_SHARED int32_t used_channels() const { return width * anchors_per_cell; }
  PIXVOX_SHARED int64_t in_head(int64_t image, int64_t cell, int32_t channel) const {
    return (image * cells + cell) * channels + first_channel + channel;
  }
  // Of the first cell; the others follow.
  PIXVOX_SHARED int64_t in_joined(int64_t image, int32_t channel) const {
    return (image * width + channel / anchors_per_cell) * anchors + first_anchor +
           channel % anchors_per_cell * cells;
  }

  template <class Visit>
  void with_word(Visit&& visit) const {
    info(dtype).size == 2 ? visit(uint16_t{}) : visit(uint32_t{});
  }
};
PIXVOX_OPERATION(MoveHead);

}  // namespace pixvox::detect
