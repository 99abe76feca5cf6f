# Declarations of include/pixvox/sparse.
from libc.stdint cimport int32_t, int64_t, uint64_t
from libcpp cimport bool as cbool
from libcpp.string cimport string
from libcpp.vector cimport vector

from cpp.core cimport Array, DType, Scratch, translate

ctypedef vector[int32_t] Words


cdef extern from "pixvox/sparse/row_map.h" namespace "pixvox::sparse" nogil:
    cppclass PairLists "pixvox::sparse::RowMap::PairLists":
        Array inputs
        Array outputs
        Words starts_on_host

    cppclass RowMap:
        @staticmethod
        RowMap identity(int64_t, Scratch) except +translate
        cbool exists()
        int64_t n_in()
        int64_t n_out()
        int n_offsets()
        cbool is_table()
        cbool is_kernel_map()
        RowMap reversed()
        Array weights()
        Array entries(Scratch) except +translate
        Array list_starts(Scratch) except +translate
        PairLists pair_lists(Scratch) except +translate
        void tiles(Scratch) except +translate
    Words read_back(const Array&, Scratch) except +translate

cdef extern from "pixvox/sparse/site_list.h" namespace "pixvox::sparse" nogil:
    const int max_columns

    enum class BatchColumn:
        none
        rounded
        prepended

    cppclass Offsets:
        Words values
        int volume

    cppclass Site:
        pass
    Site site_of(const Words&)

    cppclass PaddedWindow:
        Site size
        Site stride
        Site padding
        Site dilation
        Site extents
        cbool is_transposed

    cppclass CellRange:
        int axes
        float low[8]
        float sizes[8]
        Site extents

    cppclass SplitKernel:
        RowMap around
        RowMap centre

    cppclass PointGroups:
        Array points
        Array coordinates
        Array counts
        Array voxel_of_point

    cppclass Subset

    cppclass SiteList:
        @staticmethod
        SiteList from_points(
            const Array&, const string&, const vector[double]&, BatchColumn, const Array&, Scratch
        ) except +translate

        @staticmethod
        SiteList from_int32(const Array&, Scratch) except +translate

        @staticmethod
        SiteList joined(const vector[SiteList]&, Scratch) except +translate

        @staticmethod
        SiteList from_dense(const Array&, cbool, Scratch) except +translate

        @staticmethod
        SiteList from_bounded(const Array&, const Words&, const string&, Scratch) except +translate

        @staticmethod
        Subset from_range(const Array&, const CellRange&, Scratch) except +translate
        Array coordinates()
        int64_t count()
        int columns()
        void check(Scratch) except +translate
        SiteList snapped(const Words&, Scratch) except +translate
        SiteList spread(const Offsets&, const Words&, Scratch) except +translate
        SiteList with_axes_reversed(Scratch) except +translate
        Subset reached(const PaddedWindow&, const Offsets&, Scratch) except +translate
        Subset selected(const Array&, Scratch) except +translate
        Subset distinct(int, cbool, Scratch) except +translate
        RowMap find(const SiteList&, const Offsets&, Scratch) except +translate
        SplitKernel find_around(const SiteList&, const Offsets&, Scratch) except +translate
        RowMap find_corners(
            const Array&, const SiteList&, const Offsets&, const Words&, Scratch
        ) except +translate
        RowMap find_windows(
            const SiteList&, const SiteList&, const Offsets&, const Words&, const Words&,
            const Words&, Scratch,
        ) except +translate
        Words bounds(Scratch) except +translate

    cppclass Subset:
        SiteList sites
        RowMap kept
        RowMap owners
    void fill_groups(
        const Array&, const Subset&, const Subset&, cbool, const PointGroups&, Scratch
    ) except +translate
    void copy_dense(
        const SiteList&, const Array&, const Array&, const Words&, const Words&, cbool, Scratch
    ) except +translate

cdef extern from "pixvox/sparse/features.h" namespace "pixvox::sparse" nogil:
    enum class Reduction:
        sum
        mean
        max

    enum class Nonlinearity:
        none
        relu
        leaky_relu
        elu
        gelu
        silu
        sigmoid
        tanh
        softplus

    enum class Operator:
        add
        subtract
        multiply
        divide

    cppclass Layer:
        Array input "in"
        Array weight
        Array bias
        cbool has_outputs_first

    cppclass Operands:
        Operator op
        Array left
        Array right
        RowMap left_rows
        RowMap right_rows

    cppclass Norm:
        RowMap group_of_row
        Layer layer
        Array statistics
        cbool is_training
        double epsilon
        double momentum
        Array running_mean
        Array running_variance
    DType arithmetic_dtype(DType)
    void gather(const RowMap&, const Array&, const Array&, Scratch) except +translate
    void copy_columns(
        const Array&, int64_t, const Array&, int64_t, int64_t, Scratch
    ) except +translate
    void merge_labels(
        const RowMap&, const RowMap&, const Array&, uint64_t, const Array&, Scratch
    ) except +translate
    void reduce(
        const RowMap&, Reduction, const Array&, const Array&, const Array&, Scratch
    ) except +translate
    void reduce_backward(
        const RowMap&, Reduction, const Array&, const Array&, const Array&, Scratch
    ) except +translate
    void share_maxima(
        const RowMap&, const Array&, const Array&, const Array&, const Array&, Scratch
    ) except +translate
    void convolve(
        const RowMap&, const Layer&, Nonlinearity, cbool, const Array&, Scratch
    ) except +translate
    void convolve_backward(
        const RowMap&, const Layer&, const Array&, cbool, const Layer&, Scratch
    ) except +translate
    void convolve_channels(const RowMap&, const Layer&, const Array&, Scratch) except +translate
    void convolve_channels_backward(
        const RowMap&, const Layer&, const Array&, const Layer&, Scratch
    ) except +translate
    void combine(const Operands&, const Array&, Scratch) except +translate
    void combine_backward(
        const Operands&, const Array&, const Array&, const Array&, Scratch
    ) except +translate
    void activate(Nonlinearity, const Array&, const Array&, const Array&, Scratch) except +translate
    void normalize(const Norm&, const Array&, Scratch) except +translate
    void normalize_backward(const Norm&, const Array&, const Layer&, Scratch) except +translate
