# Declarations of include/pixvox/fields/sequential.h.
from libc.stdint cimport int64_t
from libcpp cimport bool as cbool
from libcpp.string cimport string
from libcpp.vector cimport vector

from cpp.core cimport Device, DType, translate
from cpp.fields cimport Activation


cdef extern from "pixvox/fields/sequential.h" namespace "pixvox::fields" nogil:
    enum class ExtraActivation:
        none
        elu
        gelu
        gelu_tanh

    enum class Precision:
        f16
        bf16
        bf16_twice
        bf16_thrice

    struct Values "pixvox::Reals":
        void* data
        DType dtype

    cppclass Nonlinearity:
        Activation kind
        float constant

    cppclass LayerActivation:
        Nonlinearity common
        ExtraActivation extra

    struct LayerArrays:
        Values weights
        Values bias

    cppclass SequentialLayer:
        int inputs
        int outputs
        LayerActivation activation
        LayerArrays parameters
        LayerArrays gradient

    struct SampleMatrix:
        Values values
        int columns

    struct Ends "pixvox::fields::Ends<pixvox::fields::SampleMatrix>":
        SampleMatrix inputs[2]
        SampleMatrix outputs[2]
        SampleMatrix output_gradient[2]
        SampleMatrix input_gradient[2]

    struct SequentialPlan:
        int groups

    cppclass SequentialKernels:
        SequentialPlan plan

    cppclass SequentialPass:
        # A span of the vector that is assigned to it.
        vector[SequentialLayer] layers
        Precision precision
        int64_t rows
        Ends ends
        cbool scales_gradient
        const SequentialKernels* kernels

    SequentialPass empty_pass "pixvox::fields::SequentialPass"()
    SequentialKernels plan_sequential(const SequentialPass&, int, int) except +translate
    string sequential_source(const SequentialKernels&) except +translate
    const SequentialKernels* sequential_kernels(
        const SequentialPass&, Device, cbool
    ) except +translate
