// A detector's outputs for each anchor, and the softmax over them.
#pragma once

#include "pixvox/core/real.h"
#include "pixvox/detect/box.h"

namespace pixvox::detect {

// [images, anchors, channels], or with the last two axes swapped.
struct Head {
  Reals values;
  int64_t images, anchors;
  int32_t channels;
  bool anchors_last;

  PIXVOX_SHARED int64_t channel_stride() const { return anchors_last ? anchors : 1; }
  PIXVOX_SHARED int64_t offset(int64_t image, int64_t anchor, int64_t channel = 0) const {
    return anchors_last ? (image * channels + channel) * anchors + anchor
                        : (image * anchors + anchor) * channels + channel;
  }
  PIXVOX_SHARED float at(int64_t image, int64_t anchor, int64_t channel) const {
    return values[offset(image, anchor, channel)];
  }
  PIXVOX_SHARED Box box_at(int64_t image, int64_t anchor) const {
    return {at(image, anchor, 0), at(image, anchor, 1), at(image, anchor, 2), at(image, anchor, 3)};
  }
};

// The threads that share an anchor's channels. cuda/detect/head.cuh has a larger team.
struct Alone {
  static constexpr int size = 1;

  PIXVOX_SHARED int rank() const { return 0; }
  PIXVOX_SHARED float max(float value) const { return value; }
  PIXVOX_SHARED float sum(float value) const { return value; }
};

// A softmax adds its terms in this many interleaved sums, and those in a tree, whatever the team.
inline constexpr int softmax_sums = 8;

struct alignas(8) Softmax {
  float max, sum;

  PIXVOX_SHARED float probability(float logit) const {
    return exact_exp_of_negative(logit - max) / sum;
  }
  PIXVOX_SHARED float cross_entropy(float logit) const { return logf(sum) + (max - logit); }
};

template <class T>
struct AnchorLogits {
  const T* data;
  int64_t stride;
  int32_t count;

  PIXVOX_SHARED AnchorLogits(const Head& head, int64_t image, int64_t anchor)
      : data(static_cast<const T*>(head.values.data) + head.offset(image, anchor)),
        stride(head.channel_stride()),
        count(head.channels) {}

  PIXVOX_SHARED float operator[](int32_t channel) const { return widened(data[channel * stride]); }

  // visit(turn, channel, logit) for this thread's channels from `first` on. Loads go out eight at
  // a time, and `turn` counts through those.
  template <class Team, class Visit>
  PIXVOX_SHARED void for_each(Team team, int32_t first, Visit visit) const {
    // Larger teams are for channels that lie side by side.
    const int64_t step = Team::size > 1 ? Team::size : stride;
    int32_t channel = first + team.rank();
    const T* next = data + channel * stride;
    const auto take = [&](int turns) {
      T logits[softmax_sums] = {};
      PIXVOX_UNROLL
      for (int turn = 0; turn < softmax_sums; ++turn, next += step)
        if (turn < turns) logits[turn] = *next;
      PIXVOX_UNROLL
      for (int turn = 0; turn < softmax_sums; ++turn, channel += Team::size) {
        if (turn >= turns) break;
        visit(turn, channel, widened(logits[turn]));
      }
    };
    int32_t turns = (count - channel + Team::size - 1) / Team::size;
    PIXVOX_NO_UNROLL
    for (; turns >= softmax_sums; turns -= softmax_sums) take(softmax_sums);
    if (turns > 0) take(turns);
  }

  // Of the channels from `first` on, NaN aside.
  template <class Team>
  PIXVOX_SHARED float max(Team team, int32_t first) const {
    float most = -infinity;
    for_each(team, first, [&](int, int32_t, float logit) { most = fmaxf(most, logit); });
    return team.max(most);
  }

  template <class Team>
  PIXVOX_SHARED Softmax softmax(Team team, float max) const {
    constexpr int own = softmax_sums / Team::size;
    float sums[own] = {};
    for_each(team, 0, [&](int turn, int32_t, float logit) {
      sums[turn % own] += exact_exp_of_negative(logit - max);
    });
    PIXVOX_UNROLL
    for (int distance = 1; distance < own; distance *= 2) {
      PIXVOX_UNROLL
      for (int i = 0; i < own; i += 2 * distance) sums[i] += sums[i + distance];
    }
    return {max, team.sum(sums[0])};
  }
};

}  // namespace pixvox::detect
