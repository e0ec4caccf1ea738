"""Reads a LaunchConfig, from its C struct where each field has been seen to follow its attribute."""


cdef inline object object_at(object config, size_t offset, str name):
    if likely(offset):
        return <object>(<PyObject**>(<char*><PyObject*>config + offset))[0]
    return getattr(config, name)


cdef inline int int_at(object config, size_t offset, str name) except? -1:
    if likely(offset):
        return (<int*>(<char*><PyObject*>config + offset))[0]
    return getattr(config, name)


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


cdef int from_config(Geometry* geometry, object config) except -1:
    """Reads every field afresh, since a LaunchConfig is mutable."""
    if not PyObject_TypeCheck(config, <PyTypeObject*>CONFIG):
        raise ArgumentError(
            f"launch(stream, config, kernel, *args) needs a cuda.core.LaunchConfig, not {type_name(config)}.")
    cdef int shared = int_at(config, SHARED_AT, "shmem_size")
    geometry[0] = BLANK_GEOMETRY
    if shared:
        read_shared(geometry, shared)
    read_dims(geometry, GRID_DIMS, object_at(config, GRID_AT, "grid"), geometry.grid)
    read_dims(geometry, BLOCK_DIMS, object_at(config, BLOCK_AT, "block"), geometry.block)
    if (cluster := object_at(config, CLUSTER_AT, "cluster")) is not None:
        add_clusters(geometry, cluster)
    geometry.cooperative = int_at(config, COOPERATIVE_AT, "is_cooperative")
    geometry.programmatic = int_at(config, PROGRAMMATIC_AT, "programmatic_stream_serialization")
    if HAS_PRIORITY:
        geometry.priority = int_at(config, PRIORITY_AT, "priority")
    if HAS_POLICY and (policy := object_at(config, POLICY_AT, "cluster_scheduling_policy_preference")) is not None:
        geometry.policy = policy_number(policy)
    return refuse_unknown_fields(config) if unlikely(len(UNKNOWN_FIELDS)) else 0


cdef int policy_number(object policy) except -1:
    if policy not in POLICIES:
        raise LaunchError(f"The cluster scheduling policy must be one of {POLICIES}, not {policy!r}.")
    return POLICIES.index(policy)


cdef int refuse_unknown_fields(object config) except -1:
    for field in UNKNOWN_FIELDS:
        if getattr(config, field) != getattr(LaunchConfig(grid=1, block=1), field):
            raise LaunchError(f"This version of cuda-mdspan cannot honour LaunchConfig.{field}.")
    return 0


def reads_config_struct():
    """Whether the fields are being read the fast way."""
    return all((GRID_AT, BLOCK_AT, CLUSTER_AT, SHARED_AT, COOPERATIVE_AT, PROGRAMMATIC_AT))
