"""What we use of CUDA 12.6's cuda.h, under its names. A test compares the two. Nothing links to libcuda."""

# Handles are opaque and pointer-sized, and Python code sees them as integers.
ctypedef uintptr_t Handle
ctypedef Handle Stream

cdef enum:
    CUDA_SUCCESS = 0
    CUDA_ERROR_OUT_OF_MEMORY = 2
    CUDA_ERROR_NOT_INITIALIZED = 3
    CUDA_ERROR_INVALID_CONTEXT = 201
    CUDA_ERROR_INVALID_HANDLE = 400
    CUDA_ERROR_NOT_READY = 600
    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT = 906
    CU_STREAM_LEGACY = 1
    CU_STREAM_PER_THREAD = 2
    CU_STREAM_NON_BLOCKING = 1
    CU_STREAM_CAPTURE_MODE_RELAXED = 2
    CU_STREAM_SET_CAPTURE_DEPENDENCIES = 1
    CU_EVENT_DISABLE_TIMING = 2
    CU_MEMORYTYPE_HOST = 1
    CU_MEMHOSTALLOC_PORTABLE = 1
    CU_POINTER_ATTRIBUTE_MEMORY_TYPE = 2
    CU_POINTER_ATTRIBUTE_IS_MANAGED = 8
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 9
    CU_LAUNCH_ATTRIBUTE_COOPERATIVE = 2
    CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION = 4
    CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE = 5
    CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION = 6
    CU_LAUNCH_ATTRIBUTE_PRIORITY = 8
    CU_USER_OBJECT_NO_DESTRUCTOR_SYNC = 1
    CU_GRAPH_USER_OBJECT_MOVE = 1
    CU_GRAPH_NODE_TYPE_CONDITIONAL = 13
    CU_GRAPH_COND_TYPE_IF = 0
    CU_GRAPH_COND_TYPE_WHILE = 1
    CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY = 8

cdef struct CUlaunchAttribute:
    int id
    char pad[4]
    int value[16]

cdef struct CUlaunchConfig:
    unsigned int gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes
    Stream hStream
    CUlaunchAttribute* attrs
    unsigned int numAttrs

cdef struct CUDA_KERNEL_NODE_PARAMS:
    Handle func
    unsigned int gridDimX, gridDimY, gridDimZ, blockDimX, blockDimY, blockDimZ, sharedMemBytes
    void** kernelParams
    void** extra
    Handle kern, ctx

cdef struct CUDA_CONDITIONAL_NODE_PARAMS:
    uint64_t handle
    int type
    unsigned int size
    Handle* phGraph_out
    Handle ctx

cdef struct CUgraphNodeParams:
    int type
    int reserved0[3]
    long long reserved1[29]
    long long reserved2

ctypedef void (*CUhostFn)(void*) noexcept nogil

# setup.py lists these names, in order, as DRIVER_NAMES.
cdef struct Driver:
    int (*cuDriverGetVersion)(int*) noexcept nogil
    int (*cuInit)(unsigned int) noexcept nogil
    int (*cuGetErrorName)(int, const char**) noexcept nogil
    int (*cuGetErrorString)(int, const char**) noexcept nogil
    int (*cuDeviceGetCount)(int*) noexcept nogil
    int (*cuDevicePrimaryCtxRetain)(Handle*, int) noexcept nogil
    int (*cuCtxGetCurrent)(Handle*) noexcept nogil
    int (*cuCtxGetDevice)(int*) noexcept nogil
    int (*cuCtxGetId)(Handle, unsigned long long*) noexcept nogil
    int (*cuCtxPushCurrent)(Handle) noexcept nogil
    int (*cuCtxPopCurrent)(Handle*) noexcept nogil
    int (*cuPointerGetAttributes)(unsigned int, int*, void**, uintptr_t) noexcept nogil
    int (*cuKernelGetFunction)(Handle*, Handle) noexcept nogil
    int (*cuLaunchKernelEx)(CUlaunchConfig*, Handle, void**, void**) noexcept nogil
    int (*cuLaunchHostFunc)(Stream, CUhostFn, void*) noexcept nogil
    int (*cuStreamCreateWithPriority)(Stream*, unsigned int, int) noexcept nogil
    int (*cuStreamGetPriority)(Stream, int*) noexcept nogil
    int (*cuStreamDestroy)(Stream) noexcept nogil
    int (*cuStreamGetCtx)(Stream, Handle*, Handle*) noexcept nogil
    int (*cuStreamSynchronize)(Stream) noexcept nogil
    int (*cuStreamWaitEvent)(Stream, Handle, unsigned int) noexcept nogil
    int (*cuStreamIsCapturing)(Stream, int*) noexcept nogil
    int (*cuStreamBeginCapture)(Stream, int) noexcept nogil
    int (*cuStreamBeginCaptureToGraph)(Stream, Handle, Handle*, void*, size_t, int) noexcept nogil
    int (*cuStreamUpdateCaptureDependencies)(Stream, Handle*, void*, size_t, unsigned int) noexcept nogil
    int (*cuStreamEndCapture)(Stream, Handle*) noexcept nogil
    int (*cuStreamGetCaptureInfo)(Stream, int*, unsigned long long*, Handle*, Handle**, void**, size_t*) noexcept nogil
    int (*cuThreadExchangeStreamCaptureMode)(int*) noexcept nogil
    int (*cuEventCreate)(Handle*, unsigned int) noexcept nogil
    int (*cuEventDestroy)(Handle) noexcept nogil
    int (*cuEventRecord)(Handle, Stream) noexcept nogil
    int (*cuEventQuery)(Handle) noexcept nogil
    int (*cuEventSynchronize)(Handle) noexcept nogil
    int (*cuMemHostAlloc)(void**, size_t, unsigned int) noexcept nogil
    int (*cuMemAlloc)(uintptr_t*, size_t) noexcept nogil
    int (*cuMemFree)(uintptr_t) noexcept nogil
    int (*cuMemAllocFromPoolAsync)(uintptr_t*, size_t, Handle, Stream) noexcept nogil
    int (*cuMemFreeAsync)(uintptr_t, Stream) noexcept nogil
    int (*cuMemcpyAsync)(uintptr_t, uintptr_t, size_t, Stream) noexcept nogil
    int (*cuUserObjectCreate)(Handle*, void*, CUhostFn, unsigned int, unsigned int) noexcept nogil
    int (*cuUserObjectRelease)(Handle, unsigned int) noexcept nogil
    int (*cuGraphRetainUserObject)(Handle, Handle, unsigned int, unsigned int) noexcept nogil
    int (*cuGraphConditionalHandleCreate)(uint64_t*, Handle, Handle, unsigned int, unsigned int) noexcept nogil
    int (*cuGraphAddNode)(Handle*, Handle, Handle*, void*, size_t, CUgraphNodeParams*) noexcept nogil
    int (*cuGraphInstantiateWithFlags)(Handle*, Handle, unsigned long long) noexcept nogil
    int (*cuGraphKernelNodeGetParams)(Handle, CUDA_KERNEL_NODE_PARAMS*) noexcept nogil
    int (*cuGraphExecKernelNodeSetParams)(Handle, Handle, CUDA_KERNEL_NODE_PARAMS*) noexcept nogil
    int (*cuGraphLaunch)(Handle, Stream) noexcept nogil
    int (*cuGraphExecDestroy)(Handle) noexcept nogil
    int (*cuGraphDestroy)(Handle) noexcept nogil
