"""The CUDA driver: finding it once, its errors, and what it knows of an address."""

from cuda import bindings as core_bindings

ctypedef int (*Lookup)(const char*, void**, int, uint64_t, int*) noexcept nogil

cdef enum:
    CUDA_VERSION = 12060
    UNKNOWN_MEMORY = 0
    NO_DEVICE = -1
    NO_STREAM = 0  # The driver's null stream is always spelled CU_STREAM_LEGACY here.

cdef struct Pointer:
    unsigned int memory_type
    unsigned int managed
    int device

cdef Driver cu
cdef int devices = 0  # until the driver has been loaded
cdef vector[Handle] primary_contexts  # by device
cdef object load_lock = threading.Lock()
cdef object absence = None  # Why there is no GPU, once that is known.

# After one of these, every later call in the process fails the same way.
cdef frozenset STICKY = frozenset({214, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 911})
cdef str FORKED = (
    "this process was forked from one that had started CUDA, which does not survive that. "
    "Start processes with multiprocessing.get_context('spawn')")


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
            raise OSError("the NVIDIA driver is too old for CUDA 12.6, which needs version 560 or newer")
        entry += 1
    if reason := why_too_new(int(core_bindings.__version__.partition(".")[0]), "cuda-bindings"):
        raise OSError(reason)
    with nogil:
        status = cu.cuInit(0)
    if status == CUDA_ERROR_NOT_INITIALIZED:
        raise OSError(FORKED)
    if status != CUDA_SUCCESS or cu.cuDeviceGetCount(&count) != CUDA_SUCCESS or count == 0:
        raise OSError(f"the NVIDIA driver found no usable device ({describe_status(status)})")
    primary_contexts.resize(count)
    devices = count
    return 0


def why_too_new(int major, str subject):
    """Say why the driver cannot run something that is for a major version of CUDA, or return None if it can."""
    cdef int version = 0
    cu.cuDriverGetVersion(&version)
    return None if major <= version // 1000 else (
        f"the NVIDIA driver supports CUDA {version // 1000}.{version % 1000 // 10}, and {subject} is for CUDA "
        f"{major}. Upgrade the driver, or run `pip install 'cuda-mdspan[cu{version // 1000}]'`")


def forget_driver():
    global devices, absence, load_lock
    load_lock = threading.Lock()
    if devices:
        devices, absence = 0, FORKED


os.register_at_fork(after_in_child=forget_driver)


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
    """Return the number of devices, or raise an error that says why there is none."""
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
    if status in STICKY:
        raise LaunchError(
            f"This or an earlier kernel has faulted ({describe_status(status)}), and the process must restart "
            f"to use the GPU again. {doing} failed for that reason.\n"
            "Module(..., check_bounds=True) finds a bad index without a fault.")
    raise LaunchError(f"{doing} failed with {describe_status(status)}.")


cdef int report_fault() except -1:
    """Raises if a kernel has faulted in the current context, which is then the cause of any other failure."""
    cdef Handle event = 0
    cdef int status = cu.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING)
    if status == CUDA_SUCCESS:
        cu.cuEventDestroy(event)
    return fail(status, "This call") if status in STICKY else 0


cdef inline int check(int status, object doing) except -1:
    return 0 if likely(status == CUDA_SUCCESS) else fail(status, doing)


def check_status(int status, doing):
    """Raises the LaunchError for a driver status, unless it is success."""
    check(status, doing)


cdef int locate(uintptr_t address, Pointer* pointer) except -1:
    cdef int[3] attributes = [
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL]
    cdef void* results[3]
    results[0], results[1], results[2] = &pointer.memory_type, &pointer.managed, &pointer.device
    pointer[0] = Pointer(UNKNOWN_MEMORY, 0, -1)
    return check(cu.cuPointerGetAttributes(3, attributes, results, address), "Looking up an address")


cdef int device_at(const Pointer* pointer) noexcept:
    """Managed and pinned memory belong to no device."""
    if pointer.managed or pointer.memory_type in (UNKNOWN_MEMORY, CU_MEMORYTYPE_HOST):
        return NO_DEVICE
    return pointer.device


cdef bint is_known_to_driver(uintptr_t address) except -1:
    """Whether an address is device memory or pinned, so that queued work may use it."""
    cdef Pointer pointer
    locate(address, &pointer)
    return pointer.memory_type != UNKNOWN_MEMORY
