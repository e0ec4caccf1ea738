"""A launch's grid, block and attributes, as brackets or a count give them."""

cdef enum Sizing:
    GIVEN
    FORALL  # The grid follows from `count`, once the kernel's limits are known.
    GRID_STRIDE

cdef enum:
    NO_POLICY = -1

cdef struct Geometry:
    Sizing sizing
    bint default_block
    int count_rank
    # Whether it depends on the arguments: some entries are yet to be multiplied, or the count is -1.
    bint is_open
    uint32_t symbols[7]  # The expressions in the grid or the count, the block and `shared`. 0 is none.
    int64_t count[3]
    int64_t grid[3]  # in blocks, with or without clusters
    int64_t block[3]
    int64_t cluster[3]  # zeros for none
    int64_t shared
    int cooperative
    int programmatic
    int policy
    int priority
    bint has_static_shapes  # Whether a framework compiles the launch again for other shapes.
    int unused  # Padding would be compared too.

cdef Geometry BLANK_GEOMETRY  # A copy of it is quicker than the `rep stos` that a memset of this size becomes.
BLANK_GEOMETRY.policy = NO_POLICY


cdef inline int64_t block_threads(const Geometry* geometry) noexcept:
    return geometry.block[0] * geometry.block[1] * geometry.block[2]


cdef inline bint has_attributes(const Geometry* geometry) noexcept nogil:
    return (geometry.cluster[0] | geometry.cooperative | geometry.programmatic | geometry.priority
            | (geometry.policy - NO_POLICY)) != 0


cdef inline bint is_empty(const Geometry* geometry) noexcept nogil:
    return geometry.grid[0] == 0 or geometry.grid[1] == 0 or geometry.grid[2] == 0

cdef enum Dims:
    GRID_DIMS
    BLOCK_DIMS
    CLUSTER_DIMS
    COUNT_DIMS

cdef tuple DIMS_NAMES = ("grid", "block", "cluster", "count")
cdef dict parsed_entries = {}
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
        if classify(value).category == TORCH_TRACED:  # To ask for its value would fix it for good.
            raise Traced("torch")
        try:
            value = value.__index__()
        except TypeError:
            return -1
    number = PyLong_AsLongLongAndOverflow(value, &overflow)
    return INT64_MAX if overflow > 0 else max(number, -1)


cdef int64_t read_expression(str text, Geometry* geometry, int entry) except -1:
    """Note an entry such as "cdiv(n, 256)", and return the number that stands in its place."""
    if (known := parsed_entries.get(text)) is None:
        extent = _geometry_errors.read_entry(text)
        if len(parsed_entries) > 1000:
            parsed_entries.clear()
        known = parsed_entries[text] = (extent, 0) if type(extent) is int else (1, symbol_of(extent))
    geometry.is_open, geometry.symbols[entry] = True, known[1]
    return known[0]


cdef inline int read_dims(Geometry* geometry, Dims what, object value, int64_t* out) except -1:
    """Returns how many there were."""
    return read_small_dims(what, value, out) or read_any_dims(geometry, what, value, out)


cdef inline int read_small_dims(Dims what, object value, int64_t* out) noexcept:
    """For one small int, or three as a LaunchConfig has. Anything else gives 0."""
    if type(value) is not tuple:
        out[1] = out[2] = 1
        return read_dim(what, 0, <Borrowed>value, out)
    return 3 * (PyTuple_GET_SIZE(value) == 3 and read_dim(what, 0, PyTuple_GET_ITEM(value, 0), out)
                and read_dim(what, 1, PyTuple_GET_ITEM(value, 1), out)
                and read_dim(what, 2, PyTuple_GET_ITEM(value, 2), out))


cdef inline bint read_dim(Dims what, int axis, Borrowed value, int64_t* out) noexcept:
    out[axis] = small_int(<object>value)
    return least_allowed(what) <= out[axis] <= most_allowed(what, axis)


cdef int read_any_dims(Geometry* geometry, Dims what, object value, int64_t* out) except -1:
    cdef tuple dims = None
    cdef int axis, rank = 1
    if type(value) is not int and isinstance(value, (tuple, list)):
        dims = tuple(value)
        rank = min(len(dims), 4)
    if not 1 <= rank <= 3:
        raise _geometry_errors.bad_dims(DIMS_NAMES[what], value)
    out[0] = out[1] = out[2] = 1
    for axis in range(rank):
        item = value if dims is None else dims[axis]
        if what != CLUSTER_DIMS and isinstance(item, str):
            out[axis] = read_expression(str(item), geometry, axis + 3 * (what == BLOCK_DIMS))
        else:
            out[axis] = natural(item)
        if out[axis] < least_allowed(what):
            raise _geometry_errors.bad_dims(DIMS_NAMES[what], value)
    for axis in range(rank):
        check_limit(what, axis, out[axis])
    return rank


cdef inline int64_t least_allowed(Dims what) noexcept:
    return what == BLOCK_DIMS or what == CLUSTER_DIMS


cdef inline int64_t most_allowed(Dims what, int axis) noexcept:
    return MAX_GRID[axis] if what == GRID_DIMS else INT64_MAX if what == COUNT_DIMS else MAX_BLOCK[axis]


cdef inline int check_limit(Dims what, int axis, int64_t value) except -1:
    if value > most_allowed(what, axis):
        raise _geometry_errors.too_long(DIMS_NAMES[what], axis, value, most_allowed(what, axis))
    return 0


cdef inline int start_geometry(Geometry* geometry, object shared) except -1:
    geometry[0] = BLANK_GEOMETRY
    return 0 if likely(small_int(shared) == 0) else read_shared(geometry, shared)


cdef int read_shared(Geometry* geometry, object shared) except -1:
    geometry.shared = natural(shared)
    if geometry.shared < 0:
        if not isinstance(shared, str):
            raise _geometry_errors.bad_count("shmem_size", shared)
        geometry.shared = read_expression(str(shared), geometry, 6)
    return 0


cdef int from_brackets(Geometry* geometry, object grid, object block, object shared) except -1:
    start_geometry(geometry, shared)
    read_dims(geometry, GRID_DIMS, grid, geometry.grid)
    return read_dims(geometry, BLOCK_DIMS, block, geometry.block)


cdef int add_clusters(Geometry* geometry, object cluster) except -1:
    """Makes the grid, which has counted clusters, count blocks."""
    cdef int axis
    read_dims(geometry, CLUSTER_DIMS, cluster, geometry.cluster)
    for axis in range(3):
        geometry.grid[axis] *= geometry.cluster[axis]
        check_limit(GRID_DIMS, axis, geometry.grid[axis])
    return 0


cdef int from_count(Geometry* geometry, Sizing sizing, object count, object block, object shared) except -1:
    start_geometry(geometry, shared)
    geometry.sizing, geometry.default_block = sizing, block is None
    if sizing == GRID_STRIDE and count is None:
        geometry.count[0], geometry.count[1], geometry.count[2], geometry.is_open = -1, 1, 1, True
    elif sizing == GRID_STRIDE and isinstance(count, (tuple, list)):
        raise _geometry_errors.bad_dims("count", count)
    else:
        geometry.count_rank = read_dims(geometry, COUNT_DIMS, count, geometry.count)
    geometry.grid[0] = geometry.grid[1] = geometry.grid[2] = geometry.block[1] = geometry.block[2] = 1
    return 0 if block is None else read_dims(geometry, BLOCK_DIMS, block, geometry.block)


cdef object describe_geometry(const Geometry* geometry):
    return _limits.Shape(
        (geometry.grid[0], geometry.grid[1], geometry.grid[2]),
        (geometry.block[0], geometry.block[1], geometry.block[2]),
        geometry.shared,
        (geometry.cluster[0], geometry.cluster[1], geometry.cluster[2]) if geometry.cluster[0] else None,
        bool(geometry.cooperative),
        geometry.priority,
    )
