# Declarations of core's batch norm, which sparse and detect share.
from libc.stdint cimport int64_t, uint8_t
from libcpp cimport bool as cbool

from cpp.core cimport DType


cdef extern from "pixvox/core/batch_norm.h" namespace "pixvox" nogil:
    struct Channels:
        DType dtype
        int64_t rows, count

    struct BatchNorm:
        Channels channels
        const void* input "in"
        const void* residual
        const float* weight
        const float* bias
        float* running_mean
        float* running_variance
        int64_t* batches
        cbool is_training, rectifies
        float momentum, epsilon
        void* out
        float* mean
        float* inverse_deviation
        uint8_t* mask
        float* kept_weight
        float* kept_offset

    struct BatchNormBackward:
        Channels channels
        const void* input "in"
        const void* out_gradient
        const float* weight
        const float* mean
        const float* inverse_deviation
        const uint8_t* mask
        cbool is_training
        void* in_gradient
        void* residual_gradient
        float* weight_gradient
        float* bias_gradient

cdef extern from "pixvox/core/split_batch_norm.h" namespace "pixvox" nogil:
    # Both begin with a BatchNorm.
    struct MeasureBatch:
        pass

    struct NormalizeMeasured:
        pass
