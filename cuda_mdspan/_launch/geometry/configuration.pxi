"""A geometry as plain values, which a traced graph can hold: (sizing, grid or count, block, shmem_size).

The attributes of a LaunchConfig follow, if any is set.
"""

cdef tuple SIZINGS = ("brackets", "forall", "grid_stride")


cdef object entry_of(const Geometry* geometry, int entry, int64_t number):
    if not geometry.symbols[entry]:
        return number
    text = symbol_names[geometry.symbols[entry]]
    return text if number == 1 else f"{number}*({text})"


cdef object dims_of(const Geometry* geometry, int first, const int64_t* numbers, int rank):
    cdef tuple dims = tuple([entry_of(geometry, first + axis, numbers[axis]) for axis in range(rank)])
    return dims[0] if rank == 1 else dims


cdef int rank_of(const Geometry* geometry, int first, const int64_t* numbers) noexcept:
    """Without the axes at the end that are 1."""
    cdef int rank = 3
    while rank > 1 and numbers[rank - 1] == 1 and not geometry.symbols[first + rank - 1]:
        rank -= 1
    return rank


cdef tuple configuration_of(const Geometry* geometry):
    if geometry.sizing == GIVEN:
        size = dims_of(geometry, 0, geometry.grid, rank_of(geometry, 0, geometry.grid))
    else:
        size = None if geometry.count[0] < 0 else dims_of(geometry, 0, geometry.count, geometry.count_rank)
    block = None
    if not geometry.default_block:
        block = dims_of(geometry, 3, geometry.block, rank_of(geometry, 3, geometry.block))
    cdef tuple configuration = (SIZINGS[geometry.sizing], size, block, entry_of(geometry, 6, geometry.shared))
    cdef tuple attributes = (
        geometry.cluster[0], geometry.cluster[1], geometry.cluster[2], geometry.cooperative, geometry.programmatic,
        geometry.priority, geometry.policy - NO_POLICY)
    return configuration + attributes if has_attributes(geometry) else configuration


cdef int from_configuration(Geometry* geometry, tuple configuration) except -1:
    cdef Sizing sizing = <Sizing><Py_ssize_t>SIZINGS.index(configuration[0])
    size, block, shared = configuration[1:4]
    if sizing == GIVEN:
        from_brackets(geometry, size, block, shared)
    else:
        from_count(geometry, sizing, size, block, shared)
    if len(configuration) > 4:
        (geometry.cluster[0], geometry.cluster[1], geometry.cluster[2], geometry.cooperative, geometry.programmatic,
         geometry.priority, geometry.policy) = configuration[4:]
        geometry.policy += NO_POLICY
    return 0


def read_config(config):
    cdef Geometry geometry
    from_config(&geometry, config)
    return configuration_of(&geometry)
