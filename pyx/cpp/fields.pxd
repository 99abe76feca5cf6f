# Declarations of include/pixvox/fields.
from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libcpp cimport bool as cbool
from libcpp.map cimport map as cmap
from libcpp.memory cimport shared_ptr, unique_ptr
from libcpp.pair cimport pair
from libcpp.string cimport string
from libcpp.vector cimport vector

from cpp.core cimport Array, Device, DType, Scratch, Stream, translate


cdef extern from "pixvox/fields/encoding.h" namespace "pixvox::fields" nogil:
    enum class GridType:
        hash
        dense
        tiled

    enum class GridHash:
        coherent_prime
        prime
        reversed_prime
        base_convert
        rng

    enum class Interpolation:
        linear
        smoothstep
        nearest

    enum class BasisType:
        identity
        frequency
        triangle_wave
        one_blob
        spherical_harmonics

    enum class Reduction:
        concatenation
        sum
        product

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
        cbool fixed_point_pos
        cbool legacy_index
        cbool exact_resolutions

    struct GridLevel:
        int64_t offset
        uint32_t size
        uint32_t resolution
        float scale
        cbool hashed
        uint8_t n_axes

    enum class FormulaOp:
        input
        constant
        output
        add
        subtract
        multiply
        divide
        less
        where
        floor
        sqrt
        exp
        log
        sin
        cos
        tanh

    struct FormulaStep:
        FormulaOp op
        uint8_t out
        uint8_t a
        uint8_t b
        float constant

    const int max_formula_steps

    cppclass Formula:
        int n_steps
        FormulaStep steps[1]

    struct Basis:
        BasisType type
        int order
        float scale
        float offset

    cppclass Encoding:
        int width()
        int padding_column()
        vector[GridLevel] levels() except +translate

    cppclass CompositeChild:
        shared_ptr[Encoding] encoding
        int first_input
    shared_ptr[Encoding] make_grid(int, const GridOptions&) except +translate
    shared_ptr[Encoding] make_basis(int, const Basis&) except +translate
    shared_ptr[Encoding] make_formula(int, int, const Formula&) except +translate
    shared_ptr[Encoding] make_composite(
        int, Reduction, const vector[CompositeChild]&
    ) except +translate

cdef extern from "pixvox/fields/module.h" namespace "pixvox::fields" nogil:
    enum class Activation:
        none
        relu
        leaky_relu
        exponential
        sigmoid
        tanh
        softplus
        squareplus
        sine
        silu

    enum class LossType:
        l2
        relative_l2
        relative_l2_luminance
        l1
        relative_l1
        mape
        smape
        cross_entropy
        variance
        huber
        external

    struct MlpOptions:
        int n_neurons
        int n_hidden_layers
        Activation activation
        Activation output_activation
        cbool bias

    enum class FusionMode:
        off
        on
        automatic

    cppclass AtomicMode "std::atomic<pixvox::fields::FusionMode>":
        FusionMode load()
        void store(FusionMode)

    struct KernelVariant:
        cbool trains
        cbool encodes
        LossType loss
        cbool wants_param_gradient
        cbool wants_input_gradient

    struct PlanTarget:
        int shared_memory
        int compute_capability
        cbool is_compiled
        cbool is_small_batch

    cppclass Fusion:
        AtomicMode mode
        string kernel_source(const KernelVariant&, const PlanTarget&) except +translate
        string device_function_source() except +translate

    cppclass Inputs "pixvox::fields::Module::Inputs":
        Array inputs
        Array params
        Array max_level
        Array context

    cppclass Gradients "pixvox::fields::Module::Gradients":
        Array params
        Array inputs
        cbool deterministic
        cbool clears_params

    cppclass Backward "pixvox::fields::Module::Backward":
        LossType loss_type
        Array targets

    cppclass SecondOrder "pixvox::fields::Module::SecondOrder":
        Array direction
        Array output_gradient
        Array extra_gradient
        Array output_slopes

    cppclass Direction "pixvox::fields::Module::Direction":
        Array inputs
        Array params

    cppclass HigherOrder "pixvox::fields::Module::HigherOrder":
        vector[Direction] directions
        Array output_gradient
        Array output_slopes

    cppclass Module:
        Module(shared_ptr[Encoding]) except +translate
        Module(shared_ptr[Encoding], const MlpOptions&, int, float) except +translate
        const Encoding& encoding()
        int n_inputs()
        int n_outputs()
        int64_t n_matrix_params()
        int64_t n_network_params()
        int64_t n_params()
        vector[pair[int, int]] layer_sizes() except +translate
        Fusion* fusion()
        void initialize(uint64_t, uint64_t, float, const Array&, const Stream&) except +translate
        int64_t context_bytes(int64_t, DType, Device) except +translate
        void forward(const Inputs&, const Array&, Scratch, DType) except +translate
        void activations(const Inputs&, int, const Array&, Scratch) except +translate
        void backward(const Inputs&, const Backward&, const Gradients&, Scratch) except +translate
        void second_order(
            const Inputs&, const SecondOrder&, const Gradients&, Scratch
        ) except +translate
        void higher_order(
            const Inputs&, const HigherOrder&, const Gradients&, Scratch
        ) except +translate

cdef extern from "pixvox/fields/optimizer.h" namespace "pixvox::fields" nogil:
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
        adam
        sgd
        novograd
        exponential_decay
        ema
        average
        lookahead
        batched
        composite
        shampoo

    struct DecaySchedule:
        float decay_base
        uint32_t decay_start
        uint32_t decay_interval
        uint32_t decay_end

    struct ShampooOptions:
        float beta3
        float beta_shampoo
        float identity
        cbool cg_on_momentum
        cbool frobenius_normalization

    cppclass OptimizerOptions:
        OptimizerType type
        float learning_rate
        AdamOptions update
        ShampooOptions shampoo
        DecaySchedule schedule
        float blend
        uint32_t period
        int64_t n_params
        vector[OptimizerOptions] nested

    cppclass Optimizer:
        const Array& clock()
        const cmap[string, Array]& state()
        const vector[unique_ptr[Optimizer]]& children()
    void set_learning_rate(const Array&, float, const Stream&) except +translate

    const int clock_bytes
    cppclass AdamArrays:
        Array clock
        Array weights
        Array gradient
        Array first_moments
        Array second_moments
        Array step_counts
    void adam_step(
        const AdamOptions&, int64_t, float, const AdamArrays&, const Stream&
    ) except +translate

cdef extern from "pixvox/fields/trainer.h" namespace "pixvox::fields" nogil:
    cppclass Params:
        Array master
        Array working
    uint32_t trainer_generator_seed(uint32_t) except +translate

    enum class GradientMode:
        accumulate
        overwrite
        ignore

    struct BatchOptions:
        cbool targets_are_gradient
        cbool use_inference_params
        cbool deterministic
        GradientMode gradient_mode

    cppclass Batch:
        Array inputs
        Array targets
        Array densities
        Array max_level
        Array input_gradient
        BatchOptions options

    cppclass TrainingLoss:
        LossType type
        shared_ptr[Formula] formula
        Array constant_gradient
        float eikonal_weight
        float perturbation_sigma
        uint64_t noise_seed
        uint64_t first_noise_draw

    cppclass Trainer:
        Trainer(
            const Module&, const Params&, const TrainingLoss&, const OptimizerOptions&,
            const Stream&
        ) except +translate
        void adopt_model(const Stream&) except +translate
        void forward(const Batch&, const Stream&) except +translate
        void backward(const Batch&, const Stream&) except +translate
        void optimizer_step(const Stream&) except +translate
        void step(const Batch&, const Stream&) except +translate
        void configure(const TrainingLoss&, const OptimizerOptions&) except +translate
        const Optimizer& optimizer()
        const Params& trained()
        const Array& gradient()
        const Array& loss()
        const Array& noise_draws()

cdef extern from "pixvox/fields/image.h" namespace "pixvox::fields" nogil:
    void sample_image(
        const Array&, uint64_t, uint64_t, const Array&, const Array&, const Stream&
    ) except +translate
