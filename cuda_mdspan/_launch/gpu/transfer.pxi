"""Copies strided host memory to and from the device, in chunks, through reused pinned buffers."""

# Host memory as runs of bytes, in rising order of stride. On the device the runs lie side by side.
cdef struct Region:
    char* base
    int64_t run
    int64_t size
    int rank
    int64_t extents[MAX_RANK]
    int64_t strides[MAX_RANK]

cdef extern from *:
    """
    #define claim(counter, step) __atomic_fetch_add(counter, step, __ATOMIC_RELAXED)
    """
    int64_t claim(int64_t* counter, int64_t step) noexcept nogil

cdef enum:
    BUFFER_BYTES = 2 << 20
    MOST_BUFFERS = 16  # With two buffers each, this caps pinned memory at 64 MiB.
    MOST_THREADS = 12
    BYTES_PER_COPIER = 1 << 20
    SMALLEST_CHUNK = 256 << 10
    LARGEST_CHUNK = 1 << 20
    # Below this, asking the driver whether memory is pinned costs more than a copy.
    WORTH_LOOKING_UP = 1 << 15

cdef object idle_buffers = queue.SimpleQueue()
cdef int buffer_count = 0
cdef int cores = len(os.sched_getaffinity(0))
cdef object workers = None


cdef void dense_region(Region* region, uintptr_t base, int64_t size) noexcept:
    region.base, region.run, region.size, region.rank = <char*>base, size, size, 0


cdef void compact(const Array* array, Region* region, int64_t* device_strides) noexcept:
    """Leaves out the gaps of a non-empty array. Its order of axes, and their directions, stay."""
    cdef int order[MAX_RANK]
    cdef int axis, place, count = 0
    cdef int64_t stride
    dense_region(region, array.address - bytes_below(array), array.element.size)
    for axis in range(array.rank):
        device_strides[axis] = array.strides[axis]
        if array.shape[axis] > 1 and array.strides[axis] != 0:
            place = count
            while place > 0 and magnitude(array.strides[order[place - 1]]) > magnitude(array.strides[axis]):
                order[place] = order[place - 1]
                place -= 1
            order[place] = axis
            count += 1
    for place in range(count):
        axis = order[place]
        stride = magnitude(array.strides[axis])
        device_strides[axis] = region.size if array.strides[axis] > 0 else -region.size
        if region.rank == 0 and stride == region.run:
            region.run *= array.shape[axis]
        else:
            region.extents[region.rank], region.strides[region.rank] = array.shape[axis], stride
            region.rank += 1
        region.size *= array.shape[axis]

cdef inline void copy_runs(
    char* host, int64_t stride, char* buffer, int64_t run, int64_t count, bint gather
) noexcept nogil:
    cdef int64_t step
    for step in range(count):
        if gather:
            memcpy(buffer + step * run, host + step * stride, run)
        else:
            memcpy(host + step * stride, buffer + step * run, run)


cdef void copy_chunk(const Region* region, int64_t start, int64_t size, char* buffer, bint gather) noexcept nogil:
    """Copies bytes `start` to `start + size` of the compact form, a row of runs at a time."""
    cdef int64_t rest, within, count, run, stride = region.strides[0] if region.rank else 0
    cdef char* host
    cdef int axis
    while size > 0:
        rest, within = start // region.run, start % region.run
        host, run, count = region.base + within, min(region.run - within, size), 1
        if run == region.run and region.rank:
            count = min(region.extents[0] - rest % region.extents[0], size // run)
        for axis in range(region.rank):
            host += rest % region.extents[axis] * region.strides[axis]
            rest //= region.extents[axis]
        # With a constant length, the compiler turns memcpy into one move.
        if run == 1:
            copy_runs(host, stride, buffer, 1, count, gather)
        elif run == 2:
            copy_runs(host, stride, buffer, 2, count, gather)
        elif run == 4:
            copy_runs(host, stride, buffer, 4, count, gather)
        elif run == 8:
            copy_runs(host, stride, buffer, 8, count, gather)
        else:
            copy_runs(host, stride, buffer, run, count, gather)
        start, size, buffer = start + run * count, size - run * count, buffer + run * count


@cython.final
cdef class DoubleBuffer:
    """Two pinned buffers, so that the host fills or drains one while the other is in flight."""

    cdef char* memory
    cdef Handle events[2]
    cdef int turn

    cdef inline char* buffer(self, int slot) noexcept nogil:
        return self.memory + slot * BUFFER_BYTES

    cdef inline int wait(self, int slot) noexcept nogil:
        return cu.cuEventSynchronize(self.events[slot]) if self.events[slot] else CUDA_SUCCESS


cdef DoubleBuffer take_buffers():
    global buffer_count
    cdef DoubleBuffer buffers
    cdef int status
    if buffer_count == MOST_BUFFERS or not idle_buffers.empty():
        return idle_buffers.get()
    buffer_count += 1
    buffers = DoubleBuffer.__new__(DoubleBuffer)
    with nogil:
        status = cu.cuMemHostAlloc(<void**>&buffers.memory, 2 * BUFFER_BYTES, CU_MEMHOSTALLOC_PORTABLE)
    if status != CUDA_SUCCESS:
        buffer_count -= 1
        check(status, "Allocating a pinned buffer")
    return buffers


@cython.final
cdef class Job:
    """One transfer. Any number of threads work on it, each taking the next chunk."""

    cdef Region region
    cdef uintptr_t address
    cdef bint upward
    cdef Handle context  # The caller's, since each context has a default stream of its own.
    cdef Stream stream
    cdef int64_t chunk, taken

    def work(self):
        cdef DoubleBuffer buffers
        cdef int status
        check(cu.cuCtxPushCurrent(self.context), "Copying a host array")
        cdef int mode = relax_capture()
        try:
            buffers = take_buffers()
            with nogil:
                status = self.upload(buffers) if self.upward else self.download(buffers)
            idle_buffers.put(buffers)
            check(status, "Copying a host array")
        finally:
            restore_capture(mode)
            leave_device(True)

    cdef inline int64_t take_chunk(self, int64_t* start) noexcept nogil:
        start[0] = claim(&self.taken, self.chunk)
        return max(min(self.chunk, self.region.size - start[0]), 0)

    cdef int upload(self, DoubleBuffer buffers) noexcept nogil:
        cdef int64_t start, size
        cdef int slot, status = CUDA_SUCCESS
        while status == CUDA_SUCCESS:
            size = self.take_chunk(&start)
            if size == 0:
                break
            slot = buffers.turn = 1 - buffers.turn
            status = buffers.wait(slot)
            if status == CUDA_SUCCESS:
                copy_chunk(&self.region, start, size, buffers.buffer(slot), True)
                status = (cu.cuMemcpyAsync(self.address + start, <uintptr_t>buffers.buffer(slot), size, self.stream)
                          or record_event(&buffers.events[slot], self.stream))
        return status

    cdef int download(self, DoubleBuffer buffers) noexcept nogil:
        cdef int64_t start, size, arriving_start = 0, arriving = 0
        cdef int slot, status = CUDA_SUCCESS
        while status == CUDA_SUCCESS:
            size = self.take_chunk(&start)
            slot = buffers.turn = 1 - buffers.turn
            if size:
                status = (buffers.wait(slot)
                          or cu.cuMemcpyAsync(<uintptr_t>buffers.buffer(slot), self.address + start, size, self.stream)
                          or record_event(&buffers.events[slot], self.stream))
            if arriving:
                status = status or buffers.wait(1 - slot)
                if status == CUDA_SUCCESS:
                    copy_chunk(&self.region, arriving_start, arriving, buffers.buffer(1 - slot), False)
            if size == 0:
                break
            arriving_start, arriving = start, size
        return status


cdef bint is_pinned(const Region* region) except -1:
    cdef Pointer first, last
    if region.rank or region.size < WORTH_LOOKING_UP:
        return False
    locate(<uintptr_t>region.base, &first)
    if first.memory_type == UNKNOWN_MEMORY:
        return False
    locate(<uintptr_t>region.base + region.size - 1, &last)
    return last.memory_type != UNKNOWN_MEMORY


cdef int copy_directly(const Region* region, uintptr_t address, bint upward, Stream stream) except -1:
    cdef uintptr_t host = <uintptr_t>region.base
    cdef int status
    # The wait is for uploads too: once the launch returns, the user may change the array.
    with nogil:
        status = (cu.cuMemcpyAsync(address if upward else host, host if upward else address, region.size, stream)
                  or cu.cuStreamSynchronize(stream))
    return check(status, "Copying a pinned array")


cdef list start_helpers(Job job, int count):
    global workers
    cdef list helpers = []
    if workers is None:
        from concurrent.futures import ThreadPoolExecutor

        workers = ThreadPoolExecutor(MOST_BUFFERS - 1, "cuda_mdspan-copy")
    try:
        for _ in range(count):
            helpers.append(workers.submit(job.work))
    except RuntimeError:  # No thread can start, as at interpreter exit. The caller does all the work.
        pass
    return helpers


cdef int transfer(const Region* region, uintptr_t address, bint upward, Stream stream) except -1:
    """Copies in stream order. On return, an upload no longer needs the region, and a download is in it."""
    if is_pinned(region):
        return copy_directly(region, address, upward, stream)
    cdef int threads = max(min(region.size // BYTES_PER_COPIER, cores, MOST_THREADS), 1)
    cdef Job job = Job.__new__(Job)
    job.region, job.address, job.upward, job.stream = region[0], address, upward, stream
    cu.cuCtxGetCurrent(&job.context)
    job.chunk = min(max(region.size // (4 * threads), SMALLEST_CHUNK), LARGEST_CHUNK) & ~4095
    # A helper thread cannot name the caller's per-thread stream.
    if threads == 1 or stream == CU_STREAM_PER_THREAD:
        job.work()
        return 0
    helpers = start_helpers(job, threads - 1)
    try:
        job.work()
    finally:
        errors = wait_for(helpers)
    if errors:
        raise errors[0]
    return 0


cdef list wait_for(list helpers):
    """Waits to the end even if interrupted, since the helpers use memory that the caller will free."""
    cdef list errors = []
    while helpers:
        try:
            helper = helpers[len(helpers) - 1]
            if not helper.cancel() and helper.exception() is not None:
                errors.append(helper.exception())
            helpers.pop()
        except KeyboardInterrupt as interrupt:
            errors.append(interrupt)
    return errors
