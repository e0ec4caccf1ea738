"""The GPU target's launch."""

from libc.stdint cimport int64_t
from libc.stdlib cimport getenv
from libc.string cimport memcmp, strcmp

from cuda_mdspan._native.array cimport DEVICE, HOST, NO_DEVICE, UNLOCATED, Array, count_elements
from cuda_mdspan._native.call cimport Argument, Call
from cuda_mdspan._native.categories cimport TORCH
from cuda_mdspan._native.driver cimport (
    INVALID_CONTEXT, INVALID_HANDLE, NO_STREAM, PINNED_MEMORY, SUCCESS, UNKNOWN_MEMORY, Handle, LaunchAttribute,
    LaunchDescription, Pointer, Stream, check, cu, devices, enter_device, fail, leave_device, locate,
    relax_capture, require, restore_capture)
from cuda_mdspan._native.function cimport Function
from cuda_mdspan._native.geometry cimport (
    GIVEN, GRID_STRIDE, NO_POLICY, Geometry, block_threads, describe_geometry, fit_block, fit_grid, is_empty,
    whole_waves)
from cuda_mdspan._native.holds cimport any_holds, hold_for_capture, hold_until_done, release_finished
from cuda_mdspan._native.ordering cimport (
    choose_device, make_producers_wait, own_capture, plan_order, wait_for_producers)
from cuda_mdspan._native.parameter cimport Parameter
from cuda_mdspan._native.producers cimport READ
from cuda_mdspan._native.staging cimport Staging
from cuda_mdspan._native.streams cimport CAPTURING, NOT_CAPTURING, is_core_stream

from cuda_mdspan._model.errors import LaunchError
from cuda_mdspan._model.refusals import Refusal

# CUlaunchAttributeID
cdef enum:
    COOPERATIVE = 2
    CLUSTER = 4
    CLUSTER_POLICY = 5
    PROGRAMMATIC = 6
    PRIORITY = 8


cdef inline int* add_attribute(LaunchDescription* launch, int identity) noexcept nogil:
    cdef LaunchAttribute* attribute = &launch.attributes[launch.attribute_count]
    launch.attribute_count += 1
    attribute.id = identity
    return attribute.value


cdef int launch_kernel(Handle kernel, const Geometry* geometry, Stream stream, void** data) noexcept nogil:
    cdef LaunchAttribute attributes[5]
    cdef LaunchDescription launch
    cdef int* cluster
    cdef int axis
    for axis in range(3):
        launch.grid[axis], launch.block[axis] = geometry.grid[axis], geometry.block[axis]
    launch.shared, launch.stream = geometry.shared, stream
    launch.attributes, launch.attribute_count = attributes, 0
    if geometry.cluster[0]:
        cluster = add_attribute(&launch, CLUSTER)
        cluster[0], cluster[1], cluster[2] = geometry.cluster[0], geometry.cluster[1], geometry.cluster[2]
    if geometry.cooperative:
        add_attribute(&launch, COOPERATIVE)[0] = 1
    if geometry.programmatic:
        add_attribute(&launch, PROGRAMMATIC)[0] = 1
    if geometry.policy != NO_POLICY:
        add_attribute(&launch, CLUSTER_POLICY)[0] = geometry.policy
    if geometry.priority:
        add_attribute(&launch, PRIORITY)[0] = geometry.priority
    return cu.cuLaunchKernelEx(&launch, kernel, data, NULL)


cdef inline bint is_current(const Loaded* loaded) noexcept:
    """Whether `loaded.function` belongs to the current context. No two contexts ever have the same id."""
    cdef unsigned long long identity = 0
    return loaded.function and cu.cuCtxGetId(0, &identity) == SUCCESS and identity == loaded.context_id


cdef Handle find_function(Loaded* loaded) except 0:
    """The CUfunction in the current context. Given a CUkernel, the driver spends a tenth of a launch on it."""
    cdef Handle function = 0, kernel = loaded.kernel
    cdef unsigned long long identity = 0
    cdef int mode, status
    if is_current(loaded):
        return loaded.function
    with nogil:
        mode = relax_capture()
        status = cu.cuCtxGetId(0, &identity) or cu.cuKernelGetFunction(&function, kernel)
        restore_capture(mode)
    check(status, "Loading a kernel")
    loaded.function, loaded.context_id = function, identity
    return function


cdef inline int launch_call(Call call, Handle kernel) noexcept nogil:
    cdef int status = launch_kernel(call.function, &call.geometry, call.stream, call.pointers.data())
    # The driver refuses a CUfunction on another context's stream. A CUkernel serves there too.
    if status == INVALID_HANDLE or status == INVALID_CONTEXT:
        status = launch_kernel(kernel, &call.geometry, call.stream, call.pointers.data())
    return status


cdef inline bint needs_copy(const Array* array) noexcept:
    return array.memory == HOST and count_elements(array, array.rank) != 0


cdef int first_to_copy(Call call) noexcept:
    cdef int index
    for index in range(call.count):
        if call.arguments[index].outcome == READ and needs_copy(&call.arguments[index].array):
            return index
    return -1


cdef inline int usual_device(Call call) noexcept:
    """The device of arrays that all lie on one and have streams, which need no more care. Else NO_DEVICE."""
    cdef const Array* array
    cdef int index, device = NO_DEVICE
    for index in range(call.count):
        if call.arguments[index].outcome == READ:
            array = &call.arguments[index].array
            if (array.memory != DEVICE or array.stream == NO_STREAM or array.device == NO_DEVICE
                    or device not in (NO_DEVICE, array.device) or call.plan.parameters[index].needs_managed):
                return NO_DEVICE
            device = array.device
    return device


cdef list arrays_to_keep(Call call, bint every):
    """The device arrays, or only those whose producer has no stream that can wait. None if there are none."""
    cdef list arrays = None
    cdef Argument* argument
    cdef int index
    for index in range(call.count):
        argument = &call.arguments[index]
        if argument.outcome == READ and argument.array.memory != HOST:
            if every or argument.array.stream == NO_STREAM:
                if arrays is None:
                    arrays = list(call.reader.owners)
                arrays.append(<object>call.values.items[index])
                if argument.category == TORCH:  # A tensor can be given another storage.
                    arrays.append((<object>call.values.items[index]).untyped_storage())
    return arrays


cdef int keep_alive(Call call, bint usual) except -1:
    cdef list arrays = None if usual else arrays_to_keep(call, False)
    # In another library's capture the arrays are the caller's duty, as they are for its own operations.
    cdef bint ours = call.stream_object is not None and is_core_stream(call.stream_object)
    if arrays is None and not any_holds() and not ours:
        return 0
    if own_capture(call) == CAPTURING:
        if ours and (arrays := arrays_to_keep(call, True)) is not None:
            hold_for_capture(call.stream, arrays)
        return 0
    if any_holds():
        release_finished()
    if arrays is not None:
        hold_until_done(call.stream, arrays)
    return 0


cdef class GpuFunction(Function):
    """A subclass provides the cold work: `load`, `allow_shared`, `admit`, `resident_blocks`, `replay`.

    `bounds`, if given, is the image's failure record; launches then wait, and report what it holds.
    """

    runs_on = "gpu"

    def __init__(self, str name, signature, bounds=None):
        super().__init__(name, signature)
        self.bounds = bounds

    cdef int check_array(self, const Parameter* parameter, Array* array, bint recorded) except -1:
        cdef Pointer pointer
        cdef const char* staging
        if (array.memory == DEVICE and not parameter.needs_managed) or count_elements(array, array.rank) == 0:
            return 0
        if array.memory == HOST:
            staging = getenv("CUDA_MDSPAN_STAGING")
            if parameter.needs_managed:
                raise Refusal("not managed")
            if recorded:
                raise Refusal("not replayable")
            if staging != NULL and strcmp(staging, "0") == 0:
                raise Refusal("staging off")
            return 0
        locate(array.address, &pointer)
        if pointer.memory_type == UNKNOWN_MEMORY:
            raise Refusal("not device memory")
        if parameter.needs_managed and not pointer.managed:
            raise Refusal("not managed")
        if array.memory == UNLOCATED:
            anywhere = pointer.managed or pointer.memory_type == PINNED_MEMORY
            array.memory, array.device = DEVICE, NO_DEVICE if anywhere else pointer.device
        return 0

    cdef Loaded* load_on(self, int device) except NULL:
        if self.loaded.empty():
            self.loaded.resize(devices)
        cdef Loaded* loaded = &self.loaded[device]
        if not loaded.kernel:
            kernel, loaded.max_threads, loaded.has_fixed_cluster = self.load(device)
            loaded.kernel = kernel
        return loaded

    cdef int fit(self, Call call, int device) except -1:
        cdef Loaded* loaded = self.load_on(device)
        cdef Geometry* geometry = &call.geometry
        cdef int64_t threads, resident, most = 0
        fit_block(geometry, self.name, loaded.max_threads)
        if geometry.shared > loaded.shared_allowed:
            loaded.shared_allowed = self.allow_shared(device, geometry.shared)
        if geometry.sizing == GRID_STRIDE:
            threads, resident = block_threads(geometry), loaded.resident_blocks
            if threads != loaded.resident_threads or geometry.shared != loaded.resident_shared:
                resident = self.resident_blocks(device, threads, geometry.shared)
                loaded.resident_threads, loaded.resident_shared = threads, geometry.shared
                loaded.resident_blocks = resident
            most = whole_waves(geometry, resident, self.plan.widest)
        if geometry.sizing != GIVEN:
            fit_grid(geometry, self.name, most)
        if geometry.cluster[0] or geometry.cooperative or geometry.priority or loaded.has_fixed_cluster:
            if memcmp(geometry, &loaded.admitted, sizeof(Geometry)) != 0:
                self.admit(device, describe_geometry(geometry))
                loaded.admitted = geometry[0]
        return 0

    cdef int run(self, Call call) except -1:
        if devices == 0:
            require()
        cdef int device = usual_device(call)
        cdef bint usual = device != NO_DEVICE
        device = choose_device(call, device if usual else self.check_arrays(call, False))
        cdef bint stages = not usual and first_to_copy(call) >= 0
        cdef bint is_ready = <size_t>device < self.loaded.size() and is_current(&self.loaded[device])
        cdef Handle function = self.loaded[device].function if is_ready else 0
        cdef bint entered = not is_ready and enter_device(device)
        try:
            self.fit(call, device)
            call.function = function or find_function(&self.loaded[device])
            if is_empty(&call.geometry):
                return 0
            plan_order(call, device)
            if stages or self.bounds is not None:
                return self.submit_and_wait(call, device, stages)
            return self.submit(call, device, usual)
        finally:
            leave_device(entered)

    cdef int submit(self, Call call, int device, bint usual) except -1:
        cdef Handle kernel = self.loaded[device].kernel
        cdef int status
        with nogil:
            if call.other_streams.empty():
                status = launch_call(call, kernel)
            else:
                status = wait_for_producers(call) or launch_call(call, kernel) or make_producers_wait(call)
        if status != SUCCESS:
            fail(status, f"{self.name}(): the launch")
        return keep_alive(call, usual)

    cdef int submit_and_wait(self, Call call, int device, bint stages) except -1:
        """A launch with host arrays or bounds checks, for either of which the host may have to wait."""
        if own_capture(call) != NOT_CAPTURING:
            if stages:
                call.refuse(first_to_copy(call), Refusal("not replayable"))
            raise unrecordable(self.name)
        cdef Staging staging = Staging.__new__(Staging, call, device)
        cdef int mode = relax_capture()
        try:
            staging.upload()
            if self.bounds is None:
                self.submit(call, device, False)
            else:
                with self.bounds.watch(self.name, device, call.stream):
                    self.submit(call, device, False)
            staging.download()
        finally:
            staging.close()
            restore_capture(mode)
        return 0

    cdef int check_recordable(self, Call call) except -1:
        require()
        if self.bounds is not None:
            raise unrecordable(self.name)
        cdef int device = self.check_arrays(call, True)
        return self.fit(call, choose_device(call, device))


cdef object unrecordable(str name):
    return LaunchError(
        f"{name}() has bounds checks on, so its launch waits for the kernel. That cannot be captured or "
        "recorded in a graph.\nCompile the module with check_bounds=False."
    )
