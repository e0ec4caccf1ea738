"""The calling thread's device, context and capture mode."""


cpdef int current_device() except -1:
    """The calling thread's device, which is device 0 until it chooses one."""
    cdef Handle context = 0
    cdef int device = 0
    if require() > 1 and cu.cuCtxGetCurrent(&context) == CUDA_SUCCESS and context:
        check(cu.cuCtxGetDevice(&device), "Finding the current device")
    return device


cdef int find_device(Handle context, int* device) noexcept nogil:
    """Find any context's device, and return a status. CUDA 12 can only ask the current one."""
    for index in range(primary_contexts.size()):
        if primary_contexts[index] == context:
            device[0] = index
            return CUDA_SUCCESS
    cdef int status = cu.cuCtxPushCurrent(context)
    if status == CUDA_SUCCESS:
        status = cu.cuCtxGetDevice(device)
        cu.cuCtxPopCurrent(&context)
    return status


cdef Handle primary_context(int device) except 0:
    cdef Handle context = 0
    cdef int status
    if not primary_contexts[device]:
        with nogil:
            status = cu.cuDevicePrimaryCtxRetain(&context, device)
        check(status, f"Starting device {device}")
        primary_contexts[device] = context
    return primary_contexts[device]


cdef inline int check_device(int device) except -1:
    if unlikely(device >= devices):
        raise LaunchError(f"There is no device {device}: the driver sees {devices}.")
    return 0


cdef int enter_device(int device) except -1:
    """Makes a context of `device` current, and returns what `leave_device` needs to undo that."""
    cdef Handle context = 0
    cdef int current = -1
    check_device(device)
    cu.cuCtxGetCurrent(&context)
    if context:
        if context == primary_contexts[device]:
            return False
        # A context that the caller made for this device is theirs to use.
        if context != primary_context(device) and cu.cuCtxGetDevice(&current) != CUDA_SUCCESS:
            current = -1
        if context == primary_contexts[device] or current == device:
            return False
    check(cu.cuCtxPushCurrent(primary_context(device)), "Switching devices")
    return True


cdef int enter_if_present(int device) except -1:
    """For work that needs no GPU of ours, such as `pack`. A launch refuses a missing device later."""
    return 0 <= device < devices and enter_device(device)


cdef inline void leave_device(bint entered) noexcept nogil:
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

    def __exit__(self, kind, error, traceback):
        try:
            if isinstance(error, Exception):
                report_fault()
        finally:
            restore_capture(self.mode)
            leave_device(self.entered)


def ensure_context():
    """Gives a thread that has no context the primary one of device 0, as the CUDA runtime would."""
    cdef Handle context = 0
    require()
    if cu.cuCtxGetCurrent(&context) == CUDA_SUCCESS and not context:
        check(cu.cuCtxPushCurrent(primary_context(0)), "Starting device 0")
