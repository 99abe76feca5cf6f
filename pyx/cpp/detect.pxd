# Declarations of include/pixvox/detect, and of what its bindings use of core.
# Each struct is an operation, or part of one.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libcpp cimport bool as cbool

from cpp.channel_pass cimport Channels
from cpp.core cimport DType


cdef extern from "pixvox/core/real.h" namespace "pixvox" nogil:
    struct Reals:
        void* data
        DType dtype

cdef extern from "pixvox/core/ragged.h" namespace "pixvox" nogil:
    struct Integers:
        void* data
        cbool is_wide

    struct Ragged:
        Integers offsets
        int64_t segments, capacity

cdef extern from "pixvox/detect/matching.h" namespace "pixvox::detect" nogil:
    struct Box:
        pass

    enum class Form:
        deltas
        ltrb
        xywh

    struct Coding:
        float centre_variance, size_variance, max_log_scale
        cbool clips
        float width, height

    struct Head:
        Reals values
        int64_t images, anchors
        int32_t channels
        cbool anchors_last

    struct PairIous:
        const Box* boxes
        const Box* others
        int64_t n_boxes, n_others
        float* ious

    struct PairIousBackward:
        const Box* boxes
        const Box* others
        int64_t n_boxes, n_others
        const float* ious_gradient
        Box* boxes_gradient
        Box* others_gradient

    struct CodeBoxes:
        Head given
        const Box* anchors
        Coding coding
        cbool decodes
        Box* coded

    struct CodeBoxesBackward:
        Head given
        const Box* anchors
        Coding coding
        cbool decodes
        const Box* coded_gradient
        Reals given_gradient

    struct Match:
        const Box* boxes
        Integers labels
        Ragged batch
        const Box* anchors
        int64_t n_anchors
        float threshold
        Form form
        Coding coding
        Box* targets
        Integers target_labels

cdef extern from "pixvox/detect/loss.h" namespace "pixvox::detect" nogil:
    struct Softmax:
        pass

    cppclass Multibox:
        Head deltas, logits
        const Box* targets
        Integers labels
        Softmax* softmaxes
        float* weights

    cppclass MultiboxLoss(Multibox):
        int32_t negatives_per_positive
        float* loss

    cppclass MultiboxBackward(Multibox):
        const float* loss_gradient
        Reals deltas_gradient, logits_gradient

cdef extern from "pixvox/detect/nms.h" namespace "pixvox::detect" nogil:
    struct Nms:
        const Box* boxes
        Reals scores
        Integers groups
        Ragged batch
        float iou_threshold, score_threshold
        int64_t max_kept
        int64_t* kept
        int64_t* counts

cdef extern from "pixvox/detect/detections.h" namespace "pixvox::detect" nogil:
    enum class Scoring:
        softmax
        sigmoid

    struct Detect:
        Head deltas, logits
        const Box* anchors
        Coding coding
        Scoring scoring
        float score_threshold, iou_threshold
        int64_t max_per_class, max_detections
        Box* boxes
        float* scores
        int64_t* labels
        int64_t* anchor_indices
        int64_t* counts

cdef extern from "pixvox/detect/pooling.h" namespace "pixvox::detect" nogil:
    const int max_narrow_taps

    struct Axis:
        int32_t inputs "in"
        int32_t outputs "out"
        int32_t taps, stride, padding, dilation

    struct Window:
        int64_t images
        Axis y, x

    cppclass Pooling:
        Window window
        DType dtype
        int64_t channels
        const void* source "from"
        void* to
        void* winners

    cppclass MaxPool(Pooling):
        pass

    cppclass MaxPoolBackward(Pooling):
        pass

cdef extern from "pixvox/detect/joined_heads.h" namespace "pixvox::detect" nogil:
    const int max_joined_parts

    cppclass MoveHead:
        DType dtype
        void* head
        int64_t images, cells, anchors, first_anchor
        int32_t channels, anchors_per_cell, n_parts
        void** parts
        int32_t* widths
        cbool joins

cdef extern from "pixvox/detect/convolution.h" namespace "pixvox::detect" nogil:
    enum class Solved:
        output
        input
        weight

    struct Convolution:
        Window window
        DType dtype
        int32_t inputs, outputs, groups
        Solved solved
        void* input "in"
        void* weight
        void* out
        const void* bias

    struct AddBias:
        Reals out, bias
        int64_t rows, channels

cdef extern from "pixvox/core/batch_norm.h" namespace "pixvox" nogil:
    struct SumChannels:
        Channels channels
        const void* input "in"
        Reals out

cdef extern from "pixvox/detect/augmentation.h" namespace "pixvox::detect" nogil:
    struct DrawFlips:
        uint64_t seed
        Integers counter
        int64_t count
        float probability
        int64_t images
        cbool* flips

    struct FlipImages:
        const cbool* flips
        int64_t images, lines, line_bytes, pixel_bytes
        const void* source "from"
        void* to

    struct FlipBoxes:
        const cbool* flips
        Ragged batch
        float width
        const Box* source "from"
        Box* to

    struct Setting:
        Reals values
        float value

    struct BuildColourMatrices:
        Setting brightness, contrast, saturation, hue
        float centre
        int64_t images
        float* matrices

    struct TransformColours:
        const void* source "from"
        DType from_dtype
        Reals to
        int64_t images, pixels
        int32_t to_channels
        cbool channels_last
        const float* matrices
        int64_t matrix_stride

    struct TransformColoursBackward:
        Reals to_gradient, from_gradient
        int64_t images, pixels
        int32_t to_channels
        cbool channels_last
        const float* matrices
        int64_t matrix_stride
