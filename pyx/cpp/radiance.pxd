# Declarations of include/pixvox/radiance.
from libc.stdint cimport int32_t, uint64_t
from libcpp.memory cimport shared_ptr

from cpp.core cimport Array, Scratch, Stream, translate
from cpp.fields cimport AdamOptions, Encoding


cdef extern from "pixvox/radiance/trainer.h" namespace "pixvox::radiance" nogil:
    struct Volume:
        float extent
        float step
        float near
        float min_transmittance
        float density_unit
        int32_t resolution
        float backdrop[4]

    struct Camera:
        int32_t width
        int32_t height

    struct Recipe:
        int32_t n_steps
        float learning_rate
        float warm_up
        float cool_down
        float first_coarseness
        float coarse_steps
        float huber_limit
        float distortion_weight
        float distortion_steps
        float full_gradient_distance
        float min_gradient_depth
        float max_threshold
        float threshold_share
        float cell_decay

    struct TrainingOptions:
        Recipe recipe
        AdamOptions adam
        int32_t batch_size
        int32_t refresh_period
        uint64_t seed

    struct Tally:
        float sum
        float count

    struct Progress:
        int32_t n_rays
        int32_t n_samples
        float threshold
        Tally squared_error

    const int n_weights

    cppclass Model:
        Model(shared_ptr[Encoding], const Volume&, const Stream&) except +translate
        void initialize(uint64_t, const Stream&) except +translate
        void round_params(const Stream&) except +translate
        void render(const Camera&, const Array&, Scratch) except +translate
        void measure(const Array&, const Array&, Scratch) except +translate
        const Array& params()
        const Array& occupancy()

    cppclass Trainer:
        Trainer(
            const Model&, const Array&, const Array&, const TrainingOptions&, const Stream&
        ) except +translate
        void backward(const Stream&) except +translate
        void step(const Stream&) except +translate
        const Array& gradient()
        const Array& progress()
        const Array& rays()
