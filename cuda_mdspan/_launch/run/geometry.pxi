"""A launch's grid, block and attributes, from brackets or from a count."""

cdef enum Sizing:
    GIVEN
    FORALL  # The grid follows from `count`, once the kernel's limits are known.
    GRID_STRIDE

cdef enum:
    NO_POLICY = -1

cdef struct Geometry:
    Sizing sizing
    bint default_block
    int64_t count
    int64_t grid[3]  # in blocks, with or without clusters
    int64_t block[3]
    int64_t cluster[3]  # zeros for none
    int64_t shared
    int cooperative
    int programmatic
    int policy
    int priority


cdef inline int64_t block_threads(const Geometry* geometry) noexcept:
    return geometry.block[0] * geometry.block[1] * geometry.block[2]


cdef inline bint is_empty(const Geometry* geometry) noexcept:
    return geometry.grid[0] == 0 or geometry.grid[1] == 0 or geometry.grid[2] == 0

cdef enum:
    DEFAULT_BLOCK = 256
    # A thread's share of a long grid-stride loop. Blocks that live longer drift apart and lose up to a
    # twentieth of the bandwidth; shorter ones spend too much on getting started.
    BYTES_PER_THREAD = 128
    MOST_WAVES = 256

cdef int64_t[3] MAX_GRID = _limits.MAX_GRID
cdef int64_t[3] MAX_BLOCK = _limits.MAX_BLOCK


cdef inline int64_t natural(object value) except -2:
    """An integer, capped at INT64_MAX. It is -1 for a negative one and for what is no integer."""
    cdef int64_t number = small_int(value)
    return number if number >= 0 else any_natural(value)


cdef int64_t any_natural(object value) except -2:
    cdef int overflow
    cdef int64_t number
    if type(value) is not int:
        if isinstance(value, bool) or not PyIndex_Check(value):
            return -1
        try:
            value = value.__index__()
        except TypeError:
            return -1
    number = PyLong_AsLongLongAndOverflow(value, &overflow)
    return INT64_MAX if overflow > 0 else max(number, -1)


cdef inline int read_dims(str what, object value, int64_t least, const int64_t* limits, int64_t* out) except -1:
    cdef int axis
    if type(value) is not tuple or PyTuple_GET_SIZE(value) != 3:
        return read_any_dims(what, value, least, limits, out)
    # A LaunchConfig has this form.
    for axis in range(3):
        out[axis] = small_int(<object>PyTuple_GET_ITEM(value, axis))
        if not least <= out[axis] <= limits[axis]:
            return read_any_dims(what, value, least, limits, out)
    return 0


cdef int read_any_dims(str what, object value, int64_t least, const int64_t* limits, int64_t* out) except -1:
    cdef tuple dims
    cdef int axis
    out[0] = out[1] = out[2] = 1
    if isinstance(value, (tuple, list)):
        dims = tuple(value)
        if not 1 <= len(dims) <= 3:
            raise _limits.bad_dims(what, value)
        for axis in range(len(dims)):
            out[axis] = natural(dims[axis])
    else:
        out[0] = natural(value)
    for axis in range(3):
        if out[axis] < least:
            raise _limits.bad_dims(what, value)
        if out[axis] > limits[axis]:
            raise _limits.too_long(what, axis, out[axis], limits[axis])
    return 0


cdef int start_geometry(Geometry* geometry, object shared) except -1:
    memset(geometry, 0, sizeof(Geometry))
    geometry.policy, geometry.shared = NO_POLICY, natural(shared)
    if geometry.shared < 0:
        raise _limits.bad_count("shmem_size", shared)
    return 0


cdef int from_brackets(Geometry* geometry, object grid, object block, object shared) except -1:
    start_geometry(geometry, shared)
    read_dims("grid", grid, 0, MAX_GRID, geometry.grid)
    return read_dims("block", block, 1, MAX_BLOCK, geometry.block)


cdef int add_clusters(Geometry* geometry, object cluster) except -1:
    """Makes the grid, which has counted clusters, count blocks."""
    cdef int axis
    read_dims("cluster", cluster, 1, MAX_BLOCK, geometry.cluster)
    for axis in range(3):
        geometry.grid[axis] *= geometry.cluster[axis]
        if geometry.grid[axis] > MAX_GRID[axis]:
            raise _limits.too_long("grid", axis, geometry.grid[axis], MAX_GRID[axis])
    return 0


cdef int from_count(Geometry* geometry, Sizing sizing, object count, object block, object shared) except -1:
    start_geometry(geometry, shared)
    geometry.sizing, geometry.count, geometry.default_block = sizing, natural(count), block is None
    if geometry.count < 0:
        raise _limits.bad_count("The number of elements", count)
    geometry.grid[1] = geometry.grid[2] = geometry.block[1] = geometry.block[2] = 1
    if block is not None:
        read_dims("block", block, 1, MAX_BLOCK, geometry.block)
    return 0


cdef int fit_block(Geometry* geometry, str name, int max_threads) except -1:
    if geometry.default_block:
        geometry.block[0] = min(max_threads, DEFAULT_BLOCK)
    elif block_threads(geometry) > max_threads:
        raise _limits.too_many_threads(name, block_threads(geometry), max_threads)
    return 0


cdef int64_t whole_waves(const Geometry* geometry, int64_t resident_blocks, int64_t element_size) noexcept:
    """The blocks for a grid-stride loop on a GPU: a multiple of those that can run at once."""
    cdef int64_t each = max(BYTES_PER_THREAD // (element_size if element_size else 4), 1)
    cdef int64_t waves = geometry.count // (resident_blocks * block_threads(geometry) * each)
    return resident_blocks * min(max(waves, 1), MOST_WAVES)


cdef int fit_grid(Geometry* geometry, str name, int64_t most_blocks) except -1:
    """Sizes the grid from the count. A grid-stride loop gets no more than `most_blocks`."""
    cdef int64_t width = geometry.block[0] if geometry.sizing == FORALL else block_threads(geometry)
    geometry.grid[0] = geometry.count // width + (geometry.count % width != 0)
    if geometry.sizing == GRID_STRIDE:
        geometry.grid[0] = min(geometry.grid[0], most_blocks)
    elif geometry.grid[0] > INT32_MAX:
        raise _limits.too_many_blocks(name, geometry.count, width)
    return 0


cdef object describe_geometry(const Geometry* geometry):
    return _limits.Shape(
        (geometry.grid[0], geometry.grid[1], geometry.grid[2]),
        (geometry.block[0], geometry.block[1], geometry.block[2]),
        geometry.shared,
        (geometry.cluster[0], geometry.cluster[1], geometry.cluster[2]) if geometry.cluster[0] else None,
        bool(geometry.cooperative),
        geometry.priority,
    )
