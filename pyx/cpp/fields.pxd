# Declarations of include/pixvox/fields.
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libcpp cimport bool as cbool
from libcpp.memory cimport shared_ptr
from libcpp.vector cimport vector

from cpp.core cimport Array, Device, DType, Stream, translate


cdef extern from "pixvox/fields/encoding.h" namespace "pixvox::fields" nogil:
    enum class GridType:
        pass

    enum class GridHash:
        pass

    enum class Interpolation:
        pass

    enum class BasisType:
        pass

    enum class Reduction:
        pass

    struct GridOptions:
        GridType type
        int n_levels
        int n_features_per_level
        int log2_hashmap_size
        int base_resolution
        float per_level_scale
        GridHash hash
        Interpolation interpolation
        cbool stochastic_interpolation

    struct Basis:
        BasisType type
        int order
        float scale
        float offset

    cppclass Encoding

    cppclass CompositeChild:
        shared_ptr[Encoding] encoding
        int first_input
    shared_ptr[Encoding] make_grid(int, const GridOptions&) except +translate
    shared_ptr[Encoding] make_basis(int, const Basis&) except +translate
    shared_ptr[Encoding] make_composite(
        int, Reduction, const vector[CompositeChild]&
    ) except +translate

cdef extern from "pixvox/fields/module.h" namespace "pixvox::fields" nogil:
    enum class Activation:
        pass

    enum class LossType:
        external

    struct MlpOptions:
        int n_neurons
        int n_hidden_layers
        Activation activation
        Activation output_activation

    cppclass Backward "pixvox::fields::Module::Backward":
        Array inputs
        Array params
        LossType loss_type
        Array targets
        Array param_gradient
        Array input_gradient

    cppclass Module:
        Module(shared_ptr[Encoding]) except +translate
        Module(shared_ptr[Encoding], const MlpOptions&, int) except +translate
        int n_inputs()
        int n_outputs()
        int64_t n_matrix_params()
        int64_t n_params()
        cbool accepts(DType, Device)
        void initialize(uint64_t, const Array&, const Stream&) except +translate
        void inference(const Array&, const Array&, const Array&, const Stream&) except +translate
        int64_t backward_workspace_bytes(int64_t, DType, const Stream&) except +translate
        void backward(const Backward&, const Array&, const Stream&) except +translate

cdef extern from "pixvox/fields/trainer.h" namespace "pixvox::fields" nogil:
    struct AdamOptions:
        float beta1
        float beta2
        float epsilon
        float l2_reg
        float non_matrix_l2_reg
        float non_matrix_learning_rate_factor
        float gradient_clipping_magnitude
        float clipping_magnitude
        float relative_decay
        float absolute_decay
        cbool adabound
        cbool optimize_matrix_params
        cbool optimize_non_matrix_params
        cbool skip_zero_grad_non_matrix_params

    enum class OptimizerType:
        pass

    struct DecaySchedule:
        float decay_base
        uint32_t decay_start
        uint32_t decay_interval
        uint32_t decay_end

    cppclass OptimizerOptions:
        OptimizerType type
        float learning_rate
        AdamOptions update
        DecaySchedule schedule
        float blend
        uint32_t period
        int64_t n_params
        vector[OptimizerOptions] nested

    cppclass Params:
        Array master
        Array working
    uint32_t trainer_generator_seed(uint32_t) except +translate

    cppclass Batch:
        Array inputs
        Array targets
        Array densities

    cppclass Trainer:
        Trainer(
            const Module&, const Params&, LossType, const OptimizerOptions&, const Stream&
        ) except +translate
        void adopt_model(const Stream&) except +translate
        void forward(const Batch&, const Stream&) except +translate
        void backward(const Batch&, const Stream&) except +translate
        void optimizer_step(const Stream&) except +translate
        void step(const Batch&, const Stream&) except +translate
        void set_learning_rate(float, const Stream&) except +translate
        float read_learning_rate(const Stream&) except +translate
        uint32_t read_steps(const Stream&) except +translate
        float read_loss(const Stream&) except +translate
        const Array& gradient()

cdef extern from "pixvox/fields/image.h" namespace "pixvox::fields" nogil:
    void sample_image(
        const Array&, uint64_t, uint64_t, const Array&, const Array&, const Stream&
    ) except +translate
