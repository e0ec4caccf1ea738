"""Completes a geometry from the call's extents, and refuses one that runs no thread by mistake."""


cdef inline int multiply(Call call, int entry, int64_t* value) except -1:
    """Multiply an entry of the geometry by its expression. Until now it has held 1, or the size of a cluster."""
    if mul_overflow(value[0], evaluate(call, call.geometry.symbols[entry], NO_ARGUMENT), value):
        value[0] = INT64_MAX
    return 0


cdef int resolve_geometry(Call call) except -1:
    cdef Geometry* geometry = &call.geometry
    cdef int axis
    cdef bint is_given = geometry.sizing == GIVEN
    if geometry.count[0] < 0:
        for index in range(call.count):
            if call.arguments[index].outcome == READ:
                geometry.count[0] = max(geometry.count[0], element_count(&call.arguments[index]))
        if geometry.count[0] < 0:
            raise LaunchError(f"{call.name}(): the call has no array whose elements grid_stride() could count.")
    for axis in range(3):
        if geometry.symbols[axis]:
            multiply(call, axis, &geometry.grid[axis] if is_given else &geometry.count[axis])
            check_limit(GRID_DIMS, axis, geometry.grid[axis])
    for axis in range(3):
        if geometry.symbols[3 + axis]:
            multiply(call, 3 + axis, &geometry.block[axis])
            check_limit(BLOCK_DIMS, axis, geometry.block[axis])
            if geometry.block[axis] == 0:  # No threads are no work, as no blocks are.
                geometry.block[axis], geometry.grid[0], geometry.count[0] = 1, 0, 0
    geometry.is_open = False
    return multiply(call, 6, &geometry.shared) if geometry.symbols[6] else 0


cdef inline int complete_geometry(Call call) except -1:
    cdef const Geometry* geometry = &call.geometry
    call.geometry = call.wanted_geometry[0]
    if geometry.is_open:
        resolve_geometry(call)
    if unlikely(is_empty(geometry) or (geometry.sizing != GIVEN and 0 in (
            geometry.count[0], geometry.count[1], geometry.count[2]))):
        return check_idle_launch(call)
    return 0


cdef int check_idle_launch(Call call) except -1:
    """Refuse a launch that runs no thread, unless its count or an empty array shows that there is no work."""
    cdef bint has_no_work = call.geometry.sizing != GIVEN
    for index in range(call.count):
        argument = &call.arguments[index]
        if argument.outcome == READ and count_elements(&argument.array, argument.array.rank) == 0:
            has_no_work = True
        elif argument.origin == RESULT:
            raise _geometry_errors.unwritten_result(call.name, call.label(index))
    if not has_no_work:
        raise _geometry_errors.empty_grid(call.name, describe_geometry(&call.geometry).grid)
    return 0
