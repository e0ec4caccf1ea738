from libc.stdint cimport uintptr_t

# Handles are opaque and pointer-sized, and Python code sees them as integers.
ctypedef uintptr_t Handle
ctypedef Handle Stream

cdef enum:
    SUCCESS = 0
    OUT_OF_MEMORY = 2
    INVALID_CONTEXT = 201
    INVALID_HANDLE = 400
    NOT_READY = 600
    CAPTURE_IMPLICIT = 906

cdef enum:
    NO_STREAM = 0  # The driver's null stream is always spelled LEGACY_STREAM here.
    LEGACY_STREAM = 1
    PER_THREAD_STREAM = 2

cdef enum:
    NON_BLOCKING = 1
    EVENT_WITHOUT_TIMING = 2
    RELAXED_CAPTURE = 2

cdef enum:
    UNKNOWN_MEMORY = 0
    PINNED_MEMORY = 1

cdef struct LaunchAttribute:
    int id
    int padding
    int value[16]

cdef struct LaunchDescription:
    unsigned int grid[3]
    unsigned int block[3]
    unsigned int shared
    Stream stream
    LaunchAttribute* attributes
    unsigned int attribute_count

cdef struct KernelNode:
    Handle function
    unsigned int grid[3]
    unsigned int block[3]
    unsigned int shared
    void** parameters
    void** extra
    Handle kernel
    Handle context

cdef struct Pointer:
    unsigned int memory_type
    unsigned int managed
    int device

# The CUDA 13.0 entry points that we call. Nothing links to libcuda.
cdef struct Driver:
    int (*cuInit)(unsigned int) noexcept nogil
    int (*cuGetErrorName)(int, const char**) noexcept nogil
    int (*cuGetErrorString)(int, const char**) noexcept nogil
    int (*cuDeviceGetCount)(int*) noexcept nogil
    int (*cuDevicePrimaryCtxRetain)(Handle*, int) noexcept nogil
    int (*cuCtxGetCurrent)(Handle*) noexcept nogil
    int (*cuCtxGetDevice)(int*, Handle) noexcept nogil
    int (*cuCtxGetId)(Handle, unsigned long long*) noexcept nogil
    int (*cuCtxPushCurrent)(Handle) noexcept nogil
    int (*cuCtxPopCurrent)(Handle*) noexcept nogil
    int (*cuPointerGetAttributes)(unsigned int, int*, void**, uintptr_t) noexcept nogil
    int (*cuKernelGetFunction)(Handle*, Handle) noexcept nogil
    int (*cuLaunchKernelEx)(LaunchDescription*, Handle, void**, void**) noexcept nogil
    int (*cuStreamCreate)(Stream*, unsigned int) noexcept nogil
    int (*cuStreamDestroy)(Stream) noexcept nogil
    int (*cuStreamGetCtx)(Stream, Handle*, Handle*) noexcept nogil
    int (*cuStreamSynchronize)(Stream) noexcept nogil
    int (*cuStreamWaitEvent)(Stream, Handle, unsigned int) noexcept nogil
    int (*cuStreamIsCapturing)(Stream, int*) noexcept nogil
    int (*cuStreamBeginCapture)(Stream, int) noexcept nogil
    int (*cuStreamEndCapture)(Stream, Handle*) noexcept nogil
    int (*cuStreamGetCaptureInfo)(
        Stream, int*, unsigned long long*, Handle*, Handle**, void**, size_t*) noexcept nogil
    int (*cuThreadExchangeStreamCaptureMode)(int*) noexcept nogil
    int (*cuEventCreate)(Handle*, unsigned int) noexcept nogil
    int (*cuEventDestroy)(Handle) noexcept nogil
    int (*cuEventRecord)(Handle, Stream) noexcept nogil
    int (*cuEventQuery)(Handle) noexcept nogil
    int (*cuEventSynchronize)(Handle) noexcept nogil
    int (*cuMemHostAlloc)(void**, size_t, unsigned int) noexcept nogil
    int (*cuMemAllocFromPoolAsync)(uintptr_t*, size_t, Handle, Stream) noexcept nogil
    int (*cuMemFreeAsync)(uintptr_t, Stream) noexcept nogil
    int (*cuMemcpyAsync)(uintptr_t, uintptr_t, size_t, Stream) noexcept nogil
    int (*cuUserObjectCreate)(
        Handle*, void*, void (*)(void*) noexcept nogil, unsigned int, unsigned int) noexcept nogil
    int (*cuUserObjectRelease)(Handle, unsigned int) noexcept nogil
    int (*cuGraphRetainUserObject)(Handle, Handle, unsigned int, unsigned int) noexcept nogil
    int (*cuGraphInstantiateWithFlags)(Handle*, Handle, unsigned long long) noexcept nogil
    int (*cuGraphKernelNodeGetParams)(Handle, KernelNode*) noexcept nogil
    int (*cuGraphExecKernelNodeSetParams)(Handle, Handle, KernelNode*) noexcept nogil
    int (*cuGraphLaunch)(Handle, Stream) noexcept nogil
    int (*cuGraphExecDestroy)(Handle) noexcept nogil
    int (*cuGraphDestroy)(Handle) noexcept nogil

cdef Driver cu
cdef int devices  # 0 until the driver has been loaded

cdef int fail(int status, object doing) except -1
cpdef int require() except -1
cpdef bint gpu_available() except -1
cpdef int current_device() except -1
cdef int enter_device(int device) except -1
cdef void leave_device(bint entered) noexcept nogil
cdef int relax_capture() noexcept nogil
cdef void restore_capture(int mode) noexcept nogil
cdef int locate(uintptr_t address, Pointer* pointer) except -1
cpdef Stream side_stream(int device) except 0


cdef inline int check(int status, object doing) except -1:
    return 0 if status == SUCCESS else fail(status, doing)
