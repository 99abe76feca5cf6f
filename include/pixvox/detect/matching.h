// Boxes against anchors: overlap, coding and matching.
#pragma once

#include "pixvox/core/launch.h"
#include "pixvox/core/ragged.h"
#include "pixvox/detect/head.h"

namespace pixvox::detect {

struct PairIous {
  const Box *boxes, *others;
  int64_t n_boxes, n_others;
  float* ious;

  PIXVOX_SHARED void element(int64_t box, int64_t other) const {
    ious[box * n_others + other] = iou(boxes[box], others[other]);
  }
};
PIXVOX_OPERATION(PairIous);
void loop(const PairIous& op, auto loops) { loops.aos(op.n_boxes, op.n_others, op); }

// boxes_gradient[i] = sum over j of ious_gradient[i, j] * d iou(boxes[i], others[j]) / d boxes[i],
// and likewise for `others`. Either result may be null. A sum of n terms is split into about
// sqrt(n) partial sums, a thread for each, and a second pass adds those in order. So a few boxes
// against many still occupy a GPU, and nothing is atomic.
struct PairIousBackward {
  const Box *boxes, *others;
  int64_t n_boxes, n_others;
  const float* ious_gradient;
  Box *boxes_gradient, *others_gradient;
  void* scratch;
};
PIXVOX_OPERATION(PairIousBackward);

// How many partial sums a sum of this many terms is split into.
inline int64_t iou_splits(int64_t terms) {
  return lesser(divide_up(terms, 32), static_cast<int64_t>(std::sqrt(terms)));
}

// The first pass, for one of the two lists: split s takes every `splits`-th other box from s on.
struct PartialIouGradients {
  const Box *boxes, *others;
  int64_t n_others, splits;
  const float* ious_gradient;
  int64_t box_stride, other_stride;
  Box* partial_sums;  // [boxes, splits]

  PIXVOX_SHARED void element(int64_t box, int64_t split) const {
    const Box own = boxes[box];
    Box sum = {};
    for (int64_t other = split; other < n_others; other += splits) {
      const float gradient = ious_gradient[box * box_stride + other * other_stride];
      add_iou_gradient(own, Box(others[other]), gradient, sum);
    }
    partial_sums[box * splits + split] = sum;
  }
};

struct SumIouGradients {
  const Box* partial_sums;
  int64_t splits;
  Box* gradient;

  PIXVOX_SHARED void element(int64_t box) const {
    Box sum = {};
    for (int64_t split = 0; split < splits; ++split) {
      const Box part = partial_sums[box * splits + split];
      sum = {sum.left + part.left, sum.top + part.top, sum.right + part.right,
             sum.bottom + part.bottom};
    }
    gradient[box] = sum;
  }
};

// The two lists use it in turn.
int64_t scratch_bytes(const PairIousBackward& op, auto) {
  return sizeof(Box) * greater(op.boxes_gradient ? op.n_boxes * iou_splits(op.n_others) : 0,
                               op.others_gradient ? op.n_others * iou_splits(op.n_boxes) : 0);
}

// For either list, neighbouring threads read neighbouring values of `ious_gradient`.
void loop(const PairIousBackward& op, auto loops) {
  Box* partial_sums = static_cast<Box*>(op.scratch);
  if (op.boxes_gradient) {
    const int64_t splits = iou_splits(op.n_others);
    loops.aos(op.n_boxes, splits,
              PartialIouGradients{op.boxes, op.others, op.n_others, splits, op.ious_gradient,
                                  op.n_others, 1, partial_sums});
    loops.linear(op.n_boxes, SumIouGradients{partial_sums, splits, op.boxes_gradient});
  }
  if (op.others_gradient) {
    const int64_t splits = iou_splits(op.n_boxes);
    loops.soa(op.n_others, splits,
              PartialIouGradients{op.others, op.boxes, op.n_boxes, splits, op.ious_gradient, 1,
                                  op.n_others, partial_sums});
    loops.linear(op.n_others, SumIouGradients{partial_sums, splits, op.others_gradient});
  }
}

struct CodeBoxes {
  Head given;
  const Box* anchors;
  Coding coding;
  bool decodes;
  Box* coded;

  PIXVOX_SHARED void element(int64_t image, int64_t anchor) const {
    const Box box = given.box_at(image, anchor);
    coded[image * given.anchors + anchor] =
        decodes ? coding.decode(box, anchors[anchor]) : coding.encode(box, anchors[anchor]);
  }
};
PIXVOX_OPERATION(CodeBoxes);
void loop(const CodeBoxes& op, auto loops) { loops.aos(op.given.images, op.given.anchors, op); }

// The gradient of CodeBoxes with respect to `given`.
struct CodeBoxesBackward {
  Head given;
  const Box* anchors;
  Coding coding;
  bool decodes;
  const Box* coded_gradient;
  Reals given_gradient;  // laid out as `given`

  PIXVOX_SHARED void element(int64_t image, int64_t anchor) const {
    const Box box = given.box_at(image, anchor);
    const Box by_coded = coded_gradient[image * given.anchors + anchor];
    const Box gradient = decodes ? coding.decode_backward(box, anchors[anchor], by_coded)
                                 : coding.encode_backward(box, anchors[anchor], by_coded);
    given_gradient.set(given.offset(image, anchor, 0), gradient.left);
    given_gradient.set(given.offset(image, anchor, 1), gradient.top);
    given_gradient.set(given.offset(image, anchor, 2), gradient.right);
    given_gradient.set(given.offset(image, anchor, 3), gradient.bottom);
  }
};
PIXVOX_OPERATION(CodeBoxesBackward);
void loop(const CodeBoxesBackward& op, auto loops) {
  loops.aos(op.given.images, op.given.anchors, op);
}

// Gives each anchor a target box and label, as SSD does. First each box claims the anchor that it
// overlaps most. Then each anchor takes the last box that claims it, or else the box that it
// overlaps most if that IoU exceeds `threshold`, or else the background. That computes every IoU
// twice, and needs no atomics. Floor: the results, 24 bytes an anchor.
struct Match {
  const Box* boxes;
  Integers labels;
  Ragged batch;
  const Box* anchors;
  int64_t n_anchors;
  float threshold;
  Form form;
  Coding coding;
  Box* targets;
  Integers target_labels;
  void* scratch;

  // The values of `claims` for a box that claims no anchor. Padding is a box of zero size.
  // Anchors are numbered below 2^30, so only the two faults have the top bit.
  static constexpr uint32_t is_padding = 1u << 30, fault_bit = 1u << 31;
  static constexpr uint32_t overlaps_nothing = fault_bit, is_mislabelled = fault_bit + 1;
  // A GPU cannot raise an error for invalid boxes without a wait. This label makes the image's loss
  // NaN instead.
  static constexpr int64_t refused_label = -1;

  PIXVOX_SHARED uint32_t* claims() const { return static_cast<uint32_t*>(scratch); }

  // The `rank_key` of the best IoU among every `step`-th anchor. Its low 32 bits are the anchor.
  PIXVOX_SHARED uint64_t best_claim(int64_t row, int32_t first, int32_t step) const {
    const Box box = boxes[row];
    const auto no_claim = [](uint32_t reason) { return ~uint64_t{0} << 32 | reason; };
    const bool is_empty = box.width() == 0 || box.height() == 0;
    if (!box.has_area()) return no_claim(is_empty ? is_padding : overlaps_nothing);
    if (labels[row] < 1) return no_claim(is_mislabelled);
    float most = 0;
    uint32_t best = 0;
    // It starts from the last anchors, which are usually the largest: a high IoU found early lets
    // `iou` skip most divisions.
    constexpr int run = 4;
    for (int32_t last = n_anchors - 1 - first; last >= 0; last -= run * step) {
      Box taken[run];
      PIXVOX_UNROLL
      for (int i = 0; i < run; ++i) taken[i] = anchors[greater(last - i * step, 0)];
      PIXVOX_UNROLL
      for (int i = 0; i < run; ++i) {
        const float overlap = iou(box, taken[i], most);
        if (overlap >= most) most = overlap, best = greater(last - i * step, 0);
      }
    }
    return most > 0 ? rank_key(most, best) : no_claim(overlaps_nothing);
  }

  PIXVOX_SHARED bool has_any_claim() const {
    for (int64_t image = 0; image < batch.segments; ++image) {
      const RowRange rows = batch.rows_of(image);
      for (int64_t row = rows.begin; row < rows.end; ++row)
        if (claims()[row] < is_padding) return true;
    }
    return false;
  }

  PIXVOX_SHARED bool is_refused(int64_t image) const {
    if (!batch.is_valid(image)) return true;
    const RowRange rows = batch.rows_of(image);
    bool has_stray_box = false;
    for (int32_t row = rows.begin, end = rows.end; row < end; ++row) {
      if (claims()[row] == is_mislabelled) return true;
      has_stray_box |= claims()[row] == overlaps_nothing;
    }
    return has_stray_box && !has_any_claim();
  }

  PIXVOX_SHARED void refuse(int64_t image, int64_t index) const {
    targets[image * n_anchors + index] = {NAN, NAN, NAN, NAN};
    target_labels.set(image * n_anchors + index, refused_label);
  }

  // For an image that is not refused, whose boxes are `rows`.
  PIXVOX_SHARED void assign(int64_t image, int64_t index, RowRange rows) const {
    const Box anchor = anchors[index];
    float most = threshold;
    int32_t best = -1;
    for (int32_t row = rows.begin, end = rows.end; row < end; ++row) {
      const float overlap = iou(Box(boxes[row]), anchor, most);
      if (overlap > most) most = overlap, best = row;
      if (claims()[row] == uint32_t(index)) most = infinity, best = row;
    }
    Box target = best < 0 ? anchor : boxes[best];
    if (form == Form::xywh) target = {target.x(), target.y(), target.width(), target.height()};
    if (form == Form::deltas) target = best < 0 ? Box{} : coding.encode(target, anchor);
    targets[image * n_anchors + index] = target;
    target_labels.set(image * n_anchors + index, best < 0 ? 0 : labels[best]);
  }

  // For the CPU, which has raised an error by now if any image is refused.
  PIXVOX_SHARED void element(int64_t image, int64_t index) const {
    assign(image, index, batch.rows_of(image));
  }
};
PIXVOX_OPERATION(Match);
int64_t scratch_bytes(const Match& op, auto) { return op.batch.capacity * sizeof(uint32_t); }

}  // namespace pixvox::detect
