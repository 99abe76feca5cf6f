# Declarations of include/pixvox/rays. Each struct is an operation, or part of one.
from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t
from libcpp cimport bool as cbool


cdef extern from "pixvox/core/ragged.h" namespace "pixvox" nogil:
    struct Integers:
        void* data
        cbool is_wide

cdef extern from "pixvox/rays/loops.h" namespace "pixvox::rays" nogil:
    struct Layout:
        Integers offsets
        int64_t n_rays, n_slots, per_ray

    struct PackedSamples:
        int64_t* ray_indices
        float* starts
        float* ends

    struct FindOffsets:
        Integers ray_indices
        int64_t n_samples, n_rays
        int64_t* offsets

    struct SumCounts:
        int64_t* counts
        int64_t length

    struct RunningSum:
        Layout layout
        const float* values
        cbool is_exclusive, is_reversed
        float* sums

    struct Varying:
        const float* values
        const float* slopes

    enum class Kind:
        density
        alpha
        factor

    struct Medium:
        Kind kind
        Varying values, starts, ends

    struct FindVisible:
        Layout layout
        Medium medium
        float min_transmittance, min_alpha
        uint8_t* visible

    struct CountKept:
        Layout layout
        const uint8_t* keep
        int64_t* counts

    struct MoveKept:
        Layout layout
        const uint8_t* keep
        const float* starts
        const float* ends
        const int64_t* kept_offsets
        PackedSamples kept
        int64_t* sources

    cppclass Distorted:
        Layout layout
        const float* weights
        const float* starts
        const float* ends

    cppclass DistortionLoss(Distorted):
        float* losses

    cppclass DistortionBackward(Distorted):
        const float* of_losses
        float* of_weights
        float* of_starts
        float* of_ends

    struct FindBrackets:
        Layout layout, key_layout
        const float* keys
        const float* values
        int64_t* lefts
        int64_t* rights

    struct Resample:
        Layout layout
        const float* edges
        const float* cdfs
        const float* jitter
        Integers counts
        int64_t n_intervals
        float* new_edges
        float* samples

    struct Box:
        pass

    struct IntersectBoxes:
        const float* origins
        const float* directions
        const Box* boxes
        int64_t n_rays, n_boxes
        float near, far, miss
        float* entries
        float* exits
        uint8_t* hits

    struct Point2:
        pass

    struct Lenses:
        cbool is_fisheye
        const float* coefficients
        int count, stride, iterations
        float tolerance

    struct Undistort:
        Lenses lenses
        const Point2* points
        int64_t n_points
        Point2* undistorted

    struct CameraRays:
        Lenses lenses
        const Point2* pixels
        Integers cameras
        const float* intrinsics
        const float* poses
        int64_t n_rays, n_cameras
        int pose_rows
        float* origins
        float* directions

    struct Grid:
        const uint32_t* bits
        const Box* boxes
        int32_t n_levels
        int32_t resolution[3]

    struct Tally:
        pass

    cppclass TallyChunks:
        const float* densities
        int64_t n_cells
        Tally* tallies
        int64_t n_rays()

    struct FindThreshold:
        const Tally* tallies
        int64_t n_tallies
        float most
        float* threshold

    struct PackGrid:
        const uint8_t* flags
        const float* densities
        const float* threshold
        int64_t n_cells
        uint32_t* bits

    struct DrawCells:
        Grid grid
        cbool takes_all
        int64_t n_uniform, n_draws
        uint64_t seed
        Integers step
        int64_t* cells
        float* points

    struct UpdateGrid:
        const float* densities
        Integers cells
        const float* measured
        int64_t n_cells, n_measured
        float decay
        int32_t* updated

cdef extern from "pixvox/rays/compositing.h" namespace "pixvox::rays" nogil:
    cppclass Compositing:
        Layout layout
        Medium medium
        Varying colors
        const float* background
        int background_stride
        cbool gives_slopes

    cppclass Composite(Compositing):
        float* ray_colors
        float* opacities
        float* depths
        float* weights
        float* transmittances
        float* alphas

    cppclass CompositeBackward(Compositing):
        Varying transmittances
        const float* of_ray_colors
        const float* of_opacities
        const float* of_depths
        const float* of_weights
        const float* of_transmittances
        const float* of_alphas
        float* of_values
        float* of_colors
        float* of_starts
        float* of_ends

cdef extern from "pixvox/rays/marching.h" namespace "pixvox::rays" nogil:
    struct March:
        Grid grid
        const float* origins
        const float* directions
        const float* nears
        const float* fars
        float near, far, step, cone
        int32_t max_per_ray
        int64_t ray_count
        cbool writes
        int64_t* sums
        int32_t* first_steps
        float* stops
        int64_t* stalled
        int64_t capacity
        PackedSamples samples
        cbool marks_runs
        uint8_t* begins_run
        int64_t* offsets
        int64_t* n_fitted
        int64_t* needed
