# Declarations of include/pixvox/core and of the bridges beside this file.
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uintptr_t
from libcpp cimport bool as cbool
from libcpp.memory cimport shared_ptr
from libcpp.string cimport string
from libcpp.vector cimport vector


cdef extern from "cpp/python_bridge.h" namespace "pixvox::python":
    PyObject* error_classes
    void translate "pixvox::python::raise_current_exception"()
    shared_ptr[void] hold(object) except +translate

cdef extern from "pixvox/core/error.h" namespace "pixvox" nogil:
    string readable_size(double) except +translate

cdef extern from "pixvox/core/log.h" namespace "pixvox" nogil:
    enum class Severity:
        pass
    void set_log_sink(void (*)(int, const char*) noexcept nogil)
    void log(Severity, const string&)

cdef extern from "pixvox/core/dtype.h" namespace "pixvox" nogil:
    enum class DType:
        f16
        bf16
        f32
        f64
        i32
        i64
        u8
        boolean

    struct DTypeInfo:
        const char* name
        char kind
        int size
        const char* buffer_format
    const int dtype_count
    const DTypeInfo& info(DType)

cdef extern from "pixvox/core/device.h" namespace "pixvox" nogil:
    cppclass Device:
        int index
        cbool is_gpu()
        string name()

    struct GpuProperties:
        string name
        int compute_capability
        int real_capability
        int multiprocessors
        int shared_memory_per_block
        int registers_per_block
        int64_t virtual_memory_granularity

    struct MemoryUse:
        int64_t total
        int64_t free
    int gpu_count() except +translate
    string why_no_gpu() except +translate
    string why_unusable(int) except +translate
    vector[int] built_capabilities() except +translate
    Device require_gpu(int) except +translate
    Device gpu_holding(const void*, const char*) except +translate
    int current_gpu() except +translate
    void set_current_gpu(int) except +translate
    GpuProperties gpu_properties(int) except +translate
    MemoryUse gpu_memory(int) except +translate
    MemoryUse host_memory() except +translate
    int cuda_runtime_version()
    int cuda_driver_version() except +translate
    void synchronize_gpu(int) except +translate
    int cpu_thread_count() except +translate

cdef extern from "pixvox/core/exit.h" namespace "pixvox" nogil:
    void wait_for_other_gpu_users() noexcept

cdef extern from "pixvox/core/stream.h" namespace "pixvox" nogil:
    cppclass Stream:
        Device device
        void* handle

        @staticmethod
        Stream create(Device) except +translate

        @staticmethod
        Stream borrow(Device, uintptr_t, shared_ptr[void])
        cbool is_capturing() except +translate
        void synchronize() except +translate
        void wait_for(const Stream&) except +translate

    cppclass Event:
        Event(Device, cbool) except +translate
        void record(const Stream&) except +translate
        void block(const Stream&) except +translate
        cbool is_done() except +translate
        void synchronize() except +translate
        double seconds_since(const Event&) except +translate

cdef extern from "pixvox/core/storage.h" namespace "pixvox" nogil:
    enum class Origin "pixvox::Storage::Origin":
        own
        framework
        foreign

    cppclass Storage:
        Origin origin()
        Stream last_stream() except +translate
        void lend_to(const Stream&) except +translate

    cppclass Allocator:
        pass
    void set_allocator(Allocator) except +translate
    void free_temporary_memory() except +translate

cdef extern from "pixvox/core/release.h" namespace "pixvox" nogil:
    void release_due() except +translate
    cbool release_lent(Device) except +translate

cdef extern from "pixvox/core/packed_rows.h" namespace "pixvox" nogil:
    const int pack_bytes

cdef extern from "pixvox/core/pool.h" namespace "pixvox" nogil:
    struct PoolUse:
        int64_t held
        int64_t in_use
        int64_t peak
    PoolUse pool_use(int) except +translate

cdef extern from "pixvox/core/graph.h" namespace "pixvox" nogil:
    cppclass Graph:
        Graph(Device) except +translate
        const Stream& capture_stream()
        void begin_capture() except +translate
        void end_capture() except +translate
        void abandon_capture()
        void replay(const Stream&) except +translate

cdef extern from "pixvox/core/array.h" namespace "pixvox" nogil:
    cppclass View:
        void* data
        DType dtype
        int ndim
        int64_t shape[8]
        int64_t strides[8]
        int64_t size()

    cppclass Array:
        View view
        shared_ptr[Storage] storage
        cbool read_only

        @staticmethod
        Array empty(const vector[int64_t]&, DType, const Stream&, const char*) except +translate

        @staticmethod
        Array zeros(const vector[int64_t]&, DType, const Stream&, const char*) except +translate
        Device device()
        vector[int64_t] shape()
        int64_t bytes()
        cbool is_contiguous()
        Array slice(int64_t, int64_t)
        cbool overlaps(const Array&)
    void clear(const Array&, const Stream&) except +translate
    Array contiguous_on(const Array&, const Stream&) except +translate
    Array as_rows(const Array&, const Stream&) except +translate
    void copy(const Array&, const Array&, const Stream&) except +translate
    Array copy_to(const Array&, Device, const Stream&) except +translate
    void one_hot_rows(const Array&, int64_t, double, const Stream&) except +translate
    void scale(const Array&, double, const Stream&) except +translate
    void trim_and_cast(const Array&, const Array&, const Stream&) except +translate

cdef extern from "pixvox/core/scratch.h" namespace "pixvox" nogil:
    cppclass Scratch

    cppclass ScratchCall:
        ScratchCall(const Stream&, Allocator) except +translate
        Scratch scratch()
        void* use(const Array&) except +translate
        void* take(int64_t) except +translate
        void launch[Operation](const Operation&) except +translate
        Array allocate(const vector[int64_t]&, DType) except +translate
        Array cast(const Array&, DType) except +translate
        Array compacted(const Array&) except +translate

cdef extern from "cpp/python_bridge.h" namespace "pixvox::python":
    ctypedef shared_ptr[Storage] (*AllocatorCall)(void*, int64_t, const Stream&) noexcept nogil
    ctypedef cbool (*CompilerCall)(void*, const string&, int, cbool, string&) noexcept nogil
    Allocator as_allocator(object, AllocatorCall) except +translate
    void use_compiler(object, CompilerCall) except +translate
    ctypedef cbool (*FinderCall)(void*, string&) noexcept
    void use_blas_finder(object, FinderCall) except +translate

cdef extern from "cpp/dlpack_bridge.h":
    struct DLPackExchangeAPI

cdef extern from "cpp/dlpack_bridge.h" namespace "pixvox::python":
    cppclass Imported:
        View view
        Device device
        cbool read_only
        shared_ptr[void] owner
        Array on(const Stream&, Origin) except +translate
    Device device_of(int, int, const char*) except +translate
    View make_view(void*, DType, int, const int64_t*, const int64_t*, const char*) except +translate
    Imported import_capsule(object, const char*) except +translate
    const DLPackExchangeAPI* exchange_table(object)
    Imported import_by_table(const DLPackExchangeAPI*, object, const char*) except +translate
    Imported borrow_by_table(const DLPackExchangeAPI*, object, const char*) except +translate
    Stream current_stream_by_table(const DLPackExchangeAPI*, Device) except +translate
    Allocator allocator_by_table(const DLPackExchangeAPI*, Allocator) except +translate
    object export_capsule(const Array&, cbool, cbool) except +translate
