from libc.stdint cimport int64_t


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

cdef int from_brackets(Geometry* geometry, object grid, object block, object shared) except -1
cdef int add_clusters(Geometry* geometry, object cluster) except -1
cdef int from_count(Geometry* geometry, Sizing sizing, object count, object block, object shared) except -1
cdef int fit_block(Geometry* geometry, str name, int max_threads) except -1
cdef int64_t whole_waves(const Geometry* geometry, int64_t resident_blocks, int64_t element_size) noexcept
cdef int fit_grid(Geometry* geometry, str name, int64_t most_blocks) except -1
cdef object describe_geometry(const Geometry* geometry)


cdef inline int64_t block_threads(const Geometry* geometry) noexcept:
    return geometry.block[0] * geometry.block[1] * geometry.block[2]


cdef inline bint is_empty(const Geometry* geometry) noexcept:
    return geometry.grid[0] == 0 or geometry.grid[1] == 0 or geometry.grid[2] == 0
