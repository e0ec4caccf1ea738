"""Chooses the code that runs a call: its function, or the variant for its class."""

cdef enum:
    # Below both, a kernel takes little longer than its launch, and has nothing to gain.
    FEWEST_THREADS = 16384
    FEWEST_BYTES = 1 << 20
    MOST_CLASSES = 1024  # that a function remembers

cdef object logger = logging.getLogger("cuda_mdspan")


cdef inline Function fit_call(Call call, int device):
    """Fit a call's geometry to its function, and return the code that is to run: that function, or a variant."""
    cdef Function function = <Function>call.function
    function.fit(call, device)
    return function if call.purpose == TO_TRY else fit_variant(call, function, device)  # A trial chooses when it runs.


cdef inline double count_bytes(Call call) noexcept:
    cdef double total = 0, size
    for index in range(call.count):
        argument = &call.arguments[index]
        if argument.outcome == READ:
            size = argument.array.element.size
            for axis in range(argument.array.rank):
                size *= argument.array.shape[axis]
            total += size
    return total


cdef inline double count_blocks(const Geometry* geometry) noexcept:
    return <double>geometry.grid[0] * geometry.grid[1] * geometry.grid[2]


cdef inline bint keeps_general_code(Call call, Function function) noexcept:
    cdef double threads = count_blocks(&call.geometry) * block_threads(&call.geometry)
    if function.level == LEVEL_GENERAL or call.wants_general_code or threads == 0:
        return True
    return threads < FEWEST_THREADS and count_bytes(call) < FEWEST_BYTES


cdef Function fit_variant(Call call, Function function, int device):
    """Find a call's variant, and have it accept the general code's grid, so that both share out the work alike.

    Only our algorithms, whose loops differ between the two, get a `grid_stride` of their own.
    """
    if keeps_general_code(call, function):
        return function
    if function.memory != HOST and call.purpose != TO_TRACE and first_to_stage(call) >= 0:
        return function  # A host array is packed again on the device, with other strides.
    cdef Function variant = variant_of_class(call, function)
    cdef Geometry fitted = call.geometry
    call.geometry.sizing, call.geometry.default_block = GIVEN, False
    try:
        variant.fit(call, device)
    except Error as error:
        logger.info("%s keeps its general code: %s", function.name, error)
        return function
    finally:
        call.geometry = fitted
    cdef int64_t room = variant.count_resident(&fitted, device), least, most
    # A grid with a thread for each element stays, since some other part of the kernel may count on that.
    cdef bint must_loop = fitted.sizing == GRID_STRIDE and fitted.grid[0] * block_threads(&fitted) < fitted.count[0]
    if variant.thread_bytes and must_loop and room:
        least = max(variant.least_bytes // max(function.plan.widest, 1), variant.least_elements)
        most = whole_waves(&fitted, room, function.plan.widest, variant.thread_bytes)
        call.geometry.grid[0] = min(blocks_for(fitted.count[0], least * block_threads(&fitted)), most)
        return variant
    # Blocks that would all run at once may wait for each other. A cooperative grid may have only part of a GPU.
    cdef int64_t resident = function.count_resident(&fitted, device)
    cdef double needed = resident if fitted.cooperative else count_blocks(&fitted)
    return function if room < needed <= resident else variant


cdef Function variant_of_class(Call call, Function function):
    cdef bint knows_shapes = function.level == LEVEL_SHAPES or (
        function.level == LEVEL_DEFAULT and call.geometry.has_static_shapes)
    classify_call(call, knows_shapes)
    if call.purpose == TO_TRY:
        return function.find_variant(knows_shapes, list_facts(call), is_trial=True) or function
    call.class_key.assign(<char*>call.known.data(), call.known.size() * sizeof(Known))
    found = function.by_class.find(call.class_key)
    if found != function.by_class.end():
        return <Function>function.variants[dereference(found).second]
    variant = function.find_variant(knows_shapes, list_facts(call)) or function
    if variant not in function.variants:
        function.variants.append(variant)
    if function.by_class.size() >= MOST_CLASSES:
        function.by_class.clear()
    function.by_class[call.class_key] = function.variants.index(variant)
    return variant
