"""Chooses the block and the grid of `forall` and `grid_stride`, within a kernel's limits."""

cdef enum:
    DEFAULT_BLOCK = 256
    WARP = 32
    # A thread's share of a long grid-stride loop. Blocks that live longer drift apart and lose up to a
    # twentieth of the bandwidth; shorter ones spend too much on getting started.
    BYTES_PER_THREAD = 128
    MOST_WAVES = 256


cdef inline int64_t blocks_for(int64_t count, int64_t width) noexcept:
    return count // width + (count % width != 0)


cdef void choose_block(Geometry* geometry, int64_t threads) noexcept:
    """A warp along x, which keeps its accesses together, and the other threads where there is work for them."""
    cdef int64_t* block = geometry.block
    cdef int axis, turn
    block[0] = block[1] = block[2] = 1
    for turn in range(4):
        axis = turn % 3
        while (block_threads(geometry) * 2 <= threads and block[axis] * 2 <= (WARP if turn == 0 else MAX_BLOCK[axis])
               and (block[axis] < geometry.count[axis] or (turn == 3 and block_threads(geometry) < WARP))):
            block[axis] *= 2
    # The grid is short along y and z, so a long axis there takes threads from the others.
    for axis in range(1, 3):
        for turn in range(3):
            while (turn != axis and block[turn] > 1 and block[axis] < MAX_BLOCK[axis]
                   and blocks_for(geometry.count[axis], block[axis]) > MAX_GRID[axis]):
                block[turn], block[axis] = block[turn] // 2, block[axis] * 2


cdef inline int fit_block(Geometry* geometry, str name, int max_threads) except -1:
    if geometry.default_block and geometry.count_rank > 1:
        choose_block(geometry, min(max_threads, DEFAULT_BLOCK))
    elif geometry.default_block:
        geometry.block[0] = min(max_threads, DEFAULT_BLOCK)
    elif block_threads(geometry) > max_threads:
        raise _geometry_errors.too_many_threads(name, block_threads(geometry), max_threads)
    return 0


cdef int64_t whole_waves(
    const Geometry* geometry, int64_t resident_blocks, int64_t element_size, int64_t thread_bytes
) noexcept:
    """The blocks for a grid-stride loop on a GPU: a multiple of those that can run at once."""
    cdef int64_t each = max(thread_bytes // (element_size if element_size else 4), 1)
    cdef int64_t waves = geometry.count[0] // (resident_blocks * block_threads(geometry) * each)
    return resident_blocks * min(max(waves, 1), MOST_WAVES)
