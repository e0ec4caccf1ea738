"""The one route from a call's values to a launch that is ready. A check that is added here reaches every use."""

cdef Py_ssize_t whole_checks = 0


def count_whole_checks():
    """Count the calls that have not been taken for a repeat."""
    return whole_checks


cdef inline Function prepare(Call call, Code code, Values args):
    """Check and pack a call that has been started, as far as its purpose needs, and return the code that runs it."""
    # A kernel's first call by keyword gives it `positions`, which the last call's function has not been held to.
    if not (call.is_repeatable and call.positions is code.positions and rebind(call, args, NULL)):
        check_and_pack(call, code, args)
    cdef Function function = <Function>call.function
    if call.purpose in (TO_PACK, TO_STORE):
        return function
    if function.memory == HOST and call.purpose != TO_SPECIALIZE:
        refuse_stream(call)
    if call.purpose in (TO_TRACE, TO_SPECIALIZE):
        complete_geometry(call)
        return function
    cdef int device = NO_DEVICE if function.memory == HOST else choose_device(call, call.array_device)
    if call.code is None or device != call.launch_device or memcmp(
            call.wanted_geometry, &call.last_wanted, sizeof(Geometry)):
        call.code, call.launch_device, call.last_wanted = None, device, call.wanted_geometry[0]
        complete_geometry(call)
        call.code = fit_call(call, device)
    return <Function>call.code


cdef int check_and_pack(Call call, Code code, Values args) except -1:
    """Take the steps that depend on the arguments alone. `rebind` spares a call that repeats the last all of them."""
    global whole_checks
    cdef Function function
    whole_checks += 1
    call.name, call.values, call.positions, call.plan = code.name, args, code.positions, None
    call.is_repeatable, call.has_pending, call.handles, call.code = True, False, None, None
    call.traits.clear()
    call.extents.clear()
    try:
        call.function = function = code.choose(call)  # This binds and reads the arguments.
        pack_arguments(call, 0, call.count)
        if call.plan.has_names:
            match_extents(call)
        check_sharing(call)
        if unlikely(call.plan.has_unknown_types):
            check_untyped_numbers(call)
        if call.has_pending:
            complete(call)
        if call.plan.has_expressions:
            check_expressions(call)
        if call.purpose == TO_RECORD:
            check_recorded_results(call)
        if unlikely(devices == 0 and function.memory != HOST) and call.purpose in (TO_LAUNCH, TO_RECORD, TO_TRY):
            require()
        return 0 if call.purpose in (TO_PACK, TO_TRACE, TO_SPECIALIZE) else function.check_places(call)
    except BaseException:
        call.is_repeatable = False
        raise


def pack_variable(Function function not None, str subject, value, bint stores_address):
    """Pack a variable whose type is the one parameter. Return its bytes, its arrays, and whether it has an address."""
    cdef Call call = new_call(TO_STORE if stores_address else TO_PACK, NULL, None, True)
    cdef tuple values = (value,)
    cdef list arrays = []
    cdef Fixed fixed
    cdef bint has_address = False
    call.subject = subject
    prepare(call, Code(subject, function), from_tuple(values))
    if not stores_address:
        refuse_copy_of_followed(call)
    wait_for_pinned(call)
    for index in range(call.count):
        argument = &call.arguments[index]
        if argument.origin != GIVEN_ARRAY:
            call.refuse(index, Refusal("not a result"))
        if argument.outcome == READ:
            arrays.append(fix_argument(call, index))
        if argument.leaf.takes_array:
            has_address |= any((call.data.data() + argument.offset)[:argument.leaf.size])
    for handle in call.handles or ():
        arrays.append(fixed := Fixed())
        fixed.source, fixed.array.device, has_address = handle, handle.device, True
    return call.parameter_bytes()[0], arrays, has_address
