"""Gives a call that has passed its checks new values, if they differ in nothing but addresses and numbers.

Most launches repeat their kernel's last in that way, and so do a graph's when an input is set. No rule is stated
here. Each array is read afresh, and its descriptor is compared with the one that passed. Any difference or refusal
sends the call the whole way. A stage that depends on more clears `Call.is_repeatable`.
"""


cdef inline bint rebind(Call call, Values args, Borrowed changed) except -1:
    """Put `args` in the place of the call's values, or return False. Where only one has `changed`, name it."""
    cdef Argument* argument
    cdef Borrowed* given = <Borrowed*>NULL if call.plan.has_fields else args.items
    cdef Borrowed value
    cdef bint has_arrays = False
    call.values, call.is_repeatable = args, False  # Until it is whole again.
    if args.count != call.plan.count or (call.plan.has_fields and not rebind_fields(call)):
        return False
    try:
        for index in range(call.count):
            argument = &call.arguments[index]
            value = argument.value if given == NULL else given[index]
            if changed != NULL and value != changed:
                continue
            argument.value = unwrap(value, argument.leaf.takes_array) if call.purpose == TO_RECORD else value
            has_arrays |= argument.outcome == READ
            if argument.outcome != READ:
                if not rebind_value(call, argument):
                    return False
            elif argument.origin == GIVEN_ARRAY and not rebind_array(call, argument):
                return False
        if has_arrays:
            check_apart(call)
        call.is_repeatable = not call.has_pending or rebind_results(call)
    except Refusal:
        pass
    return call.is_repeatable


cdef bint rebind_fields(Call call) except -1:
    """Bind the fields of structs, and tell whether the leaves are the last call's."""
    cdef int count = call.count
    if not call.traits.empty():  # The instantiation follows from whole arguments, and not from their leaves.
        return False
    call.has_new_leaves = False
    bind(call, call.plan)
    return call.count == count and not call.has_new_leaves


cdef inline bint rebind_array(Call call, Argument* argument) except -1:
    cdef Borrowed value = argument.value
    cdef Producer producer = classify(<object>value)[0]
    cdef Array* packed = &argument.array
    cdef Array read
    cdef const Array* fresh = &read
    if producer.category != argument.category:
        return False
    if producer.category == CUPY and reread_cupy(<object>value, packed, &read.address):
        read.stream, read.producer = call.reader.current_stream(producer, packed.device), value
    elif producer.category == FIXED:
        fresh = &(<Fixed>value).array
        if not are_alike(fresh, packed):
            return False
    elif not (is_read_in_place(producer.category) and call.reader.read(<object>value, producer, &read) == READ
              and are_alike(fresh, packed)):
        return False
    if fresh.address != packed.address and not (
            packed.address
            and move_address(argument.leaf, packed.address, fresh.address, call.data.data() + argument.offset)):
        return False
    if unlikely((fresh.address ^ packed.address) % VARIANT_ALIGNMENT):
        call.code = None
    packed.address, packed.stream, packed.producer = fresh.address, fresh.stream, fresh.producer
    return True


cdef inline bint rebind_value(Call call, Argument* argument) except -1:
    cdef Borrowed value = argument.value
    cdef Category category = classify(<object>value).category
    cdef char* packed = call.data.data() + argument.offset
    cdef char[16] fresh
    if category != argument.category or not is_plain_value(category):
        return False
    if category != PYTHON_FLOAT and not call.traits.empty() and not has_same_traits(call, argument):
        return False
    if unlikely(argument.leaf.integer_symbol >= 0):  # Shapes and grids may follow from it.
        pack_value(argument.leaf, <object>value, category, fresh)
        return memcmp(fresh, packed, argument.leaf.size) == 0
    pack_value(argument.leaf, <object>value, category, packed)
    return True


cdef bint has_same_traits(Call call, const Argument* argument) except -1:
    cdef Traits traits
    find_traits(argument, &traits)
    return memcmp(&traits, <Traits*>call.traits.data() + argument.position, sizeof(Traits)) == 0


cdef bint rebind_results(Call call) except -1:
    """Allocate the shapes that were derived last. They are right if the results turn out as the last call's did."""
    cdef const Array* first = first_given(call)
    cdef Allocator allocator
    for index in range(call.count):
        argument = &call.arguments[index]
        if argument.origin != GIVEN_ARRAY:
            if first == NULL or type(<object>argument.value) is not Output or not is_plain(<Output>argument.value):
                return False
            allocator = find_allocator(call, argument.leaf, <Output>argument.value, first)
            if allocator.shape is None:
                return False
            result = allocate(allocator, allocator.shape, None)
            call.parts.append(result)
            argument.value = <PyObject*>result
            if not rebind_array(call, argument):
                return False
    return True
