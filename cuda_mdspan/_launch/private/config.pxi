"""Reads a LaunchConfig, from its C struct where each field has been seen to follow its attribute."""


cdef inline Borrowed object_at(object config, size_t offset) noexcept:
    return (<Borrowed*>(<char*><PyObject*>config + offset))[0]


cdef inline int int_at(object config, size_t offset) noexcept:
    return (<int*>(<char*><PyObject*>config + offset))[0]


cdef size_t find_offset(str name, tuple samples) except? 0:
    """The one place that holds each of `samples` after it has been assigned to the attribute, or 0."""
    config = LaunchConfig(grid=1, block=1)
    cdef char* start = <char*><PyObject*>config
    cdef size_t offset, size = sizeof(int) if isinstance(samples[0], int) else sizeof(PyObject*)
    places = list(range(sizeof(PyObject), Py_TYPE(config).tp_basicsize - size + 1, size))
    for sample in samples:
        try:
            setattr(config, name, sample)
        except (AttributeError, TypeError, ValueError):
            return 0
        places = [
            offset for offset in places
            if ((<int*>(start + offset))[0] == sample if size == sizeof(int)
                else (<PyObject**>(start + offset))[0] == <PyObject*>sample)]
    return places[0] if len(places) == 1 else 0

cdef type CONFIG = LaunchConfig
cdef tuple POLICIES = ("DEFAULT", "SPREAD", "LOAD_BALANCING")
cdef size_t GRID_AT = find_offset("grid", ((2, 3, 4), (5, 6, 7)))
cdef size_t BLOCK_AT = find_offset("block", ((2, 3, 4), (5, 6, 7)))
cdef size_t CLUSTER_AT = find_offset("cluster", ((2, 1, 1), None))
cdef size_t SHARED_AT = find_offset("shmem_size", (12345, 0))
cdef size_t COOPERATIVE_AT = find_offset("is_cooperative", (True, False))
cdef size_t PROGRAMMATIC_AT = find_offset("programmatic_stream_serialization", (True, False))
cdef size_t PRIORITY_AT = find_offset("priority", (-3, 0))
cdef size_t POLICY_AT = find_offset("cluster_scheduling_policy_preference", (POLICIES[1], None))
cdef bint HAS_PRIORITY = hasattr(LaunchConfig, "priority")
cdef bint HAS_POLICY = hasattr(LaunchConfig, "cluster_scheduling_policy_preference")
# A later cuda.core may add fields. To ignore one that has been set would be silently wrong.
cdef tuple UNKNOWN_FIELDS = tuple(
    name for name, field in vars(LaunchConfig).items()
    if not name.startswith("_") and not callable(field) and name not in (
        "grid", "cluster", "block", "shmem_size", "is_cooperative", "programmatic_stream_serialization",
        "cluster_scheduling_policy_preference", "priority"))
cdef bint HAS_CONFIG_STRUCT = not UNKNOWN_FIELDS and all((
    GRID_AT, BLOCK_AT, CLUSTER_AT, SHARED_AT, COOPERATIVE_AT, PROGRAMMATIC_AT, PRIORITY_AT or not HAS_PRIORITY,
    POLICY_AT or not HAS_POLICY))


cdef inline int from_config(Geometry* geometry, object config) except -1:
    """Reads every field afresh, since a LaunchConfig is mutable."""
    if likely(type(config) is CONFIG and HAS_CONFIG_STRUCT and from_config_struct(geometry, config)):
        return 0
    return from_config_attributes(geometry, config)


cdef inline bint from_config_struct(Geometry* geometry, object config) noexcept:
    """False for a cluster or a policy, and for all that may be refused."""
    cdef Borrowed grid = object_at(config, GRID_AT), block = object_at(config, BLOCK_AT)
    cdef Borrowed policy = object_at(config, POLICY_AT) if POLICY_AT else <Borrowed>None
    if object_at(config, CLUSTER_AT) != <Borrowed>None or policy != <Borrowed>None:
        return False
    geometry[0] = BLANK_GEOMETRY
    geometry.shared, geometry.priority = int_at(config, SHARED_AT), int_at(config, PRIORITY_AT) if PRIORITY_AT else 0
    geometry.cooperative, geometry.programmatic = int_at(config, COOPERATIVE_AT), int_at(config, PROGRAMMATIC_AT)
    return (geometry.shared >= 0 and read_small_dims(GRID_DIMS, <object>grid, geometry.grid)
            and read_small_dims(BLOCK_DIMS, <object>block, geometry.block))


cdef int from_config_attributes(Geometry* geometry, object config) except -1:
    if not PyObject_TypeCheck(config, <PyTypeObject*>CONFIG):
        raise ArgumentError(
            f"launch(stream, config, kernel, *args) needs a cuda.core.LaunchConfig, not {type_name(config)}.")
    from_brackets(geometry, config.grid, config.block, config.shmem_size)
    if config.cluster is not None:
        add_clusters(geometry, config.cluster)
    geometry.cooperative, geometry.programmatic = config.is_cooperative, config.programmatic_stream_serialization
    if HAS_PRIORITY:
        geometry.priority = config.priority
    if HAS_POLICY and (policy := config.cluster_scheduling_policy_preference) is not None:
        if policy not in POLICIES:
            raise LaunchError(f"The cluster scheduling policy must be one of {POLICIES}, not {policy!r}.")
        geometry.policy = POLICIES.index(policy)
    for field in UNKNOWN_FIELDS:
        if getattr(config, field) != getattr(LaunchConfig(grid=1, block=1), field):
            raise LaunchError(f"This version of cuda-mdspan cannot honour LaunchConfig.{field}.")
    return 0


def reads_config_struct():
    """Whether the fields are being read the fast way."""
    return HAS_CONFIG_STRUCT
