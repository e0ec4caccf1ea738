"""The CUDA driver: finding it once, its contexts, and its errors."""

ctypedef int (*Lookup)(const char*, void**, int, uint64_t, int*) noexcept nogil

cdef enum:
    CUDA_VERSION = 13000
    UNKNOWN_MEMORY = 0

cdef struct Pointer:
    unsigned int memory_type
    unsigned int managed
    int device

cdef Driver cu
cdef int devices = 0  # until the driver has been loaded
cdef object load_lock = threading.Lock()
cdef object absence = None  # Why there is no GPU, once that is known.
cdef vector[Handle] primary_contexts
cdef dict side_streams = {}

# After one of these, every later call in the process fails the same way.
STICKY = frozenset({700, 702, 710, 714, 715, 716, 717, 718, 719})


cdef int load_driver() except -1:
    global devices
    cdef int count = 0, status
    cdef void* library = dlopen("libcuda.so.1", RTLD_NOW)
    if library == NULL:
        raise OSError("the NVIDIA driver (libcuda.so.1) was not found")
    cdef Lookup lookup = <Lookup>dlsym(library, "cuGetProcAddress_v2")
    cdef void** entry = <void**>&cu
    for name in DRIVER_NAMES:
        if lookup == NULL or lookup(name, entry, CUDA_VERSION, 0, NULL) != CUDA_SUCCESS or entry[0] == NULL:
            raise OSError("the NVIDIA driver is too old for CUDA 13, which needs version 580 or newer")
        entry += 1
    with nogil:
        status = cu.cuInit(0)
    if status != CUDA_SUCCESS or cu.cuDeviceGetCount(&count) != CUDA_SUCCESS or count == 0:
        raise OSError(f"the NVIDIA driver found no usable device ({describe_status(status)})")
    primary_contexts.resize(count)
    devices = count
    return 0


cpdef bint gpu_available() except -1:
    """Whether there is a driver and a device to launch on. The answer is found once per process."""
    global absence
    if devices == 0 and absence is None:
        with load_lock:
            if devices == 0 and absence is None:
                try:
                    load_driver()
                except OSError as error:
                    absence = str(error)
    return devices > 0


def why_unavailable():
    """What is missing, or None where there is a GPU."""
    return None if gpu_available() else absence


cdef int require() except -1:
    """The number of devices, or an error that says why there is none."""
    if not gpu_available():
        raise LaunchError(
            f"This needs a GPU, but {absence}.\n"
            "To run kernels on NumPy arrays without one, pass target='cpu' to Module, "
            "or set CUDA_MDSPAN_TARGET=cpu."
        )
    return devices


cdef str describe_status(int status):
    cdef const char* name = NULL
    cdef const char* text = NULL
    if cu.cuGetErrorName(status, &name) != CUDA_SUCCESS or cu.cuGetErrorString(status, &text) != CUDA_SUCCESS:
        return f"error {status}"
    return f"{name.decode()}: {text.decode()}"


cdef int fail(int status, object doing) except -1:
    message = f"{doing} failed with {describe_status(status)}."
    if status in STICKY:
        message += (
            "\nA kernel has faulted, perhaps an earlier one, and the process must restart to use the GPU "
            "again. Module(..., check_bounds=True) finds a bad index without that."
        )
    raise LaunchError(message)


cdef inline int check(int status, object doing) except -1:
    return 0 if status == CUDA_SUCCESS else fail(status, doing)


def check_status(int status, doing):
    """Raises the LaunchError for a driver status, unless it is success."""
    check(status, doing)


cpdef int current_device() except -1:
    """The calling thread's device, which is device 0 until it chooses one."""
    cdef Handle context = 0
    cdef int device = 0
    if require() > 1 and cu.cuCtxGetCurrent(&context) == CUDA_SUCCESS and context:
        check(cu.cuCtxGetDevice(&device, context), "Finding the current device")
    return device


cdef Handle primary_context(int device) except 0:
    cdef Handle context = 0
    cdef int status
    if not primary_contexts[device]:
        with nogil:
            status = cu.cuDevicePrimaryCtxRetain(&context, device)
        check(status, f"Starting device {device}")
        primary_contexts[device] = context
    return primary_contexts[device]


cdef int enter_device(int device) except -1:
    """Makes a context of `device` current, and returns what `leave_device` needs to undo that."""
    cdef Handle context = 0
    cdef int current = -1
    if device >= devices:
        raise LaunchError(f"There is no device {device}: the driver sees {devices}.")
    cu.cuCtxGetCurrent(&context)
    if context:
        if context == primary_contexts[device]:
            return False
        # A context that the caller made for this device is theirs to use.
        if context != primary_context(device) and cu.cuCtxGetDevice(&current, context) != CUDA_SUCCESS:
            current = -1
        if context == primary_contexts[device] or current == device:
            return False
    check(cu.cuCtxPushCurrent(primary_context(device)), "Switching devices")
    return True


cdef void leave_device(bint entered) noexcept nogil:
    cdef Handle context
    if entered:
        cu.cuCtxPopCurrent(&context)


cdef int relax_capture() noexcept nogil:
    """Lets this thread allocate, poll and wait without breaking anybody's stream capture."""
    cdef int mode = CU_STREAM_CAPTURE_MODE_RELAXED
    cu.cuThreadExchangeStreamCaptureMode(&mode)
    return mode


cdef void restore_capture(int mode) noexcept nogil:
    cu.cuThreadExchangeStreamCaptureMode(&mode)


cdef class on_device:
    """A context manager for one-off work on a device, in which loading and allocating break no capture."""

    cdef int device, mode
    cdef bint entered

    def __init__(self, int device):
        self.device = device

    def __enter__(self):
        require()
        self.entered = enter_device(self.device)
        self.mode = relax_capture()

    def __exit__(self, *exception):
        restore_capture(self.mode)
        leave_device(self.entered)


cdef int locate(uintptr_t address, Pointer* pointer) except -1:
    cdef int[3] attributes = [
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL]
    cdef void* results[3]
    results[0], results[1], results[2] = &pointer.memory_type, &pointer.managed, &pointer.device
    pointer[0] = Pointer(UNKNOWN_MEMORY, 0, -1)
    return check(cu.cuPointerGetAttributes(3, attributes, results, address), "Looking up an address")


cpdef Stream side_stream(int device) except 0:
    """A private stream that is ordered against nothing and is never captured."""
    cdef Stream stream = 0
    if device not in side_streams:
        with on_device(device):
            check(cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "Creating a stream")
        side_streams.setdefault(device, stream)
    return side_streams[device]


def ensure_context():
    """Gives a thread that has no context the primary one of device 0, as the CUDA runtime would."""
    cdef Handle context = 0
    require()
    if cu.cuCtxGetCurrent(&context) == CUDA_SUCCESS and not context:
        check(cu.cuCtxPushCurrent(primary_context(0)), "Starting device 0")
