"""Gives each leaf of a plan its value."""


cdef inline int bind_leaf(Call call, const Leaf* leaf, uint32_t offset, int position, object value) except -1:
    if <size_t>call.count == call.arguments.size():
        call.arguments.resize(call.count + 1)
    cdef Argument* argument = &call.arguments[call.count]
    call.count += 1
    if call.is_recorded:
        bind_recorded(call, argument, leaf, offset, value)
    else:
        argument.value = <PyObject*>value
    argument.leaf, argument.offset, argument.position = leaf, offset, position
    return 0


cdef int bind(Call call, Plan plan) except -1:
    """With no plan, each value is a leaf that takes anything. That is how a template sees its arguments."""
    cdef int index
    if plan is not None and plan.count != call.values.count:
        raise _refusals.wrong_count(call.name, plan.signature, to_tuple(call.values))
    if plan is not call.plan or plan is None:
        lay_out(call, plan)
    call.count = 0
    for index in range(call.values.count):
        if plan is None:
            bind_leaf(call, NULL, 0, index, <object>call.values.items[index])
        else:
            bind_leaf(call, &plan.leaves[index], plan.leaves[index].offset, index, <object>call.values.items[index])
    return 0


cdef inline int lay_out(Call call, Plan plan) except -1:
    """Makes room for the plan's bytes, all zero."""
    cdef int index
    call.plan = plan
    if call.is_recorded:
        forget_packed(call)
    if plan is not None:
        if call.data.size() < plan.size:
            call.data.resize(plan.size)
        if call.pointers.size() < <size_t>plan.count:
            call.pointers.resize(plan.count)
        memset(call.data.data(), 0, plan.size)
        for index in range(plan.count):
            call.pointers[index] = call.data.data() + plan.leaves[index].offset
    return 0


cdef inline int pack_call(Call call, Plan plan) except -1:
    """The one route from `call.values` to bytes."""
    bind(call, plan)
    call.read()
    return call.pack()
