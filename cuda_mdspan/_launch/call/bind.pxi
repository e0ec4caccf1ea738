"""Gives each leaf of a plan its value. A struct given field by field has a leaf for each field."""

cdef enum:
    MOST_NAMED_ITEMS = 64  # A longer array of numbers is one leaf, so a refusal does not give the index.


cdef inline void set_argument(
    Call call, Argument* argument, const Leaf* leaf, uint32_t offset, int position, PyObject* value
) noexcept:
    argument.value = unwrap(value, leaf == NULL or leaf.takes_array) if unlikely(call.purpose == TO_RECORD) else value
    call.has_new_leaves |= argument.leaf != leaf or argument.offset != offset
    argument.leaf, argument.offset, argument.position, argument.origin = leaf, offset, position, GIVEN_ARRAY


cdef inline int bind_leaf(Call call, const Leaf* leaf, uint32_t offset, int position, object value) except -1:
    if unlikely(<size_t>call.count == call.arguments.size()):
        call.arguments.resize(call.count + 1)
    call.count += 1
    set_argument(call, &call.arguments[call.count - 1], leaf, offset, position, <PyObject*>value)
    return 0


cdef inline int bind_value(Call call, Leaf* leaf, uint32_t offset, int position, object value) except -1:
    if leaf.field_count:
        return bind_parts(call, leaf, offset, position, value)
    return bind_leaf(call, leaf, offset, position, value)


cdef int bind_parts(Call call, Leaf* leaf, uint32_t offset, int position, object value) except -1:
    """Bind the fields of a struct, an array or an optional. What is given as a record stays one leaf."""
    cdef Leaf* fields = &call.plan.leaves[leaf.first_field]
    given = by_value(value) if unlikely(call.purpose == TO_RECORD) else value
    cdef Category category = classify(given).category
    if category != SEQUENCE and category != DICT and <PyObject*>Py_TYPE(given) != leaf.known_class:
        if bind_whole(call, leaf, offset, position, value, given, category):
            return 0
    if unlikely(leaf.form == FORM_OPTIONAL):
        bind_leaf(call, &fields[1], offset + fields[1].offset, position, given is not None)
        return 0 if given is None else bind_value(call, fields, offset + fields.offset, position, value)
    cdef Py_ssize_t index, wanted = leaf.count if leaf.form == FORM_ARRAY else leaf.field_count
    cdef tuple parts
    try:
        parts = by_name(call.plan, leaf, given, category) if leaf.form == FORM_STRUCT else None
        # A struct of one field is that field, unless it is given as a tuple of one.
        if parts is None and wanted == 1 and not (category == SEQUENCE and len(given) == 1):
            if category in (NUMPY_SCALAR, CTYPES_SCALAR) and may_mean_bits(fields, given, category):
                raise Refusal("not a value")
            return bind_value(call, fields, offset + fields.offset, position, value)
        if parts is None:
            parts = in_order(leaf, given, category, wanted)
    except Refusal as refusal:
        bind_leaf(call, leaf, offset, position, value)
        refuse_last(call, refusal)
    if parts is None:
        return bind_leaf(call, leaf, offset, position, value)
    call.parts.append(parts)  # Leaves borrow their values, and whoever holds a dict can change it.
    cdef Leaf* field
    cdef Borrowed part
    for index in range(wanted):
        field, part = fields if leaf.form == FORM_ARRAY else &fields[index], PyTuple_GET_ITEM(parts, index)
        bind_value(call, field, offset + (index * field.size if leaf.form == FORM_ARRAY else field.offset), position,
                   <object>part)
    return 0


cdef bint bind_whole(
    Call call, Leaf* leaf, uint32_t offset, int position, object value, object given, Category category
) except -1:
    """Binds what stands for all of `leaf`'s bytes, and tells whether `given` was that."""
    if category == LEFT_OUT:
        bind_leaf(call, leaf, offset, position, value)
    elif category in (NUMPY, NUMPY_SCALAR, OTHER) and is_record(call.plan, given, category, leaf):
        bind_leaf(call, leaf, offset, position, value)
        if leaf.holds_rules:
            refuse_last(call, Refusal("record with rules"))
    # A tensor map is often declared as a struct of 128 bytes, which only the hardware reads.
    elif category == OTHER and leaf.size == 128 and len(data := core_bytes(given) or b"") == leaf.size:
        call.parts.append(record := numpy.void(data))
        bind_leaf(call, leaf, offset, position, record)
    else:
        return False
    return True


cdef inline tuple in_order(const Leaf* leaf, object value, Category category, Py_ssize_t wanted):
    """Return the items of a sequence. Return None if `value` is no sequence, or is packed as one leaf."""
    if category != SEQUENCE and not (category == NUMPY and value.ndim and not leaf.holds_arrays):
        return None
    if leaf.element.lanes == len(value) and (leaf.element.lanes != wanted or wanted > MOST_NAMED_ITEMS):
        return None
    cdef tuple parts = tuple(value)
    if len(parts) != wanted:
        raise Refusal("length", len(parts))
    return parts


cdef int refuse_last(Call call, object refusal) except -1:
    call.arguments[call.count - 1].outcome = NO_ARRAY
    return call.refuse(call.count - 1, refusal)


cdef bint is_record(Plan plan, object value, Category category, const Leaf* leaf) except -1:
    """Whether `value` is meant as the bytes of all of `leaf`, and not as the one thing that it holds."""
    cdef const Leaf* only = leaf
    while only.form == FORM_OPTIONAL or (only.field_count == 1 and only.count <= 1):
        only = &plan.leaves[only.first_field]
    if category == OTHER:
        if not isinstance(value, CTYPES_DATA) or (only.takes_array and isinstance(value, ctypes.Array)):
            return False
        return leaf.form != FORM_OPTIONAL or ctypes.sizeof(value) == leaf.size
    if category in (NUMPY, NUMPY_SCALAR) and value.dtype.type is numpy.void:
        if only.takes_array and value.ndim:
            return value.size == 1 and value.itemsize == leaf.size != only.element.size
        return leaf.form != FORM_OPTIONAL or (value.size == 1 and value.itemsize == leaf.size)
    return False


cdef bint may_mean_bits(const Leaf* field, object value, Category category) except -1:
    """Whether a number for a struct's only field is as likely its bits, as in cuda.core, as a value to convert."""
    cdef Element own
    scalar_element(value, category, &own)
    return own.kind == KIND_UINT and own.size == field.size and field.form == FORM_VALUE and (
        is_real(field.element.kind) or field.element.kind == KIND_COMPLEX)


cdef tuple by_name(Plan plan, Leaf* leaf, object value, Category category):
    """Return the fields of a dict, a dataclass or a named tuple in the struct's order, or None for anything else."""
    cdef tuple names = <tuple>leaf.field_names
    cdef bint is_mapping = category == DICT
    if not is_mapping and <PyObject*>Py_TYPE(value) != leaf.known_class:
        if type(value) is tuple or category not in (SEQUENCE, OTHER, NAME):  # An enum may be a dataclass.
            return None
        is_mapping = isinstance(value, Mapping)
        if not is_mapping:
            if (given := trees.field_names(value)) is None:
                return None
            _argument_errors.check_names(names, given)
            leaf.known_class = <PyObject*>Py_TYPE(value)
            plan.known_classes[leaf - plan.leaves.data()] = type(value)
    if is_mapping and (category != DICT or len(<dict>value) != leaf.field_count):
        _argument_errors.check_names(names, value)
    cdef tuple parts = PyTuple_New(leaf.field_count)
    cdef Borrowed name
    try:
        for index in range(leaf.field_count):
            name = PyTuple_GET_ITEM(names, index)
            part = value[<object>name] if is_mapping else getattr(value, <object>name)
            Py_XINCREF(<PyObject*>part)
            PyTuple_SET_ITEM(parts, index, part)
    except (KeyError, AttributeError):
        _argument_errors.check_names(names, value if is_mapping else [each for each in names if hasattr(value, each)])
        raise
    return parts


cdef int bind(Call call, Plan plan) except -1:
    """Pair `call.values` with a plan's leaves. With no plan, each is a leaf that takes anything, as for a template."""
    cdef Py_ssize_t index, count = call.values.count
    cdef PyObject** values = call.values.items
    if plan is not None and plan.count != count:
        raise _argument_errors.wrong_count(call.name, plan.signature, to_tuple(call.values))
    if plan is not call.plan or plan is None:
        lay_out(call, plan)
    cdef Leaf* leaves = <Leaf*>NULL if plan is None else plan.leaves.data()
    if plan is not None and plan.has_fields:
        call.count = 0
        for index in range(count):
            bind_value(call, &leaves[index], leaves[index].offset, index, <object>values[index])
        return 0
    if call.arguments.size() < <size_t>count:
        call.arguments.resize(count)
    call.count = count
    cdef Argument* arguments = call.arguments.data()
    for index in range(count):
        if leaves == NULL:
            set_argument(call, &arguments[index], NULL, 0, index, values[index])
        else:
            set_argument(call, &arguments[index], &leaves[index], leaves[index].offset, index, values[index])
    return 0


cdef inline int lay_out(Call call, Plan plan) except -1:
    """Makes room for the plan's bytes, all zero."""
    cdef Py_ssize_t index
    call.plan = plan
    if plan is not None:
        if call.data.size() < plan.size:
            call.data.resize(plan.size)
        if call.pointers.size() < <size_t>plan.count:
            call.pointers.resize(plan.count)
        memset(call.data.data(), 0, plan.size)
        data, pointers, leaves = call.data.data(), call.pointers.data(), plan.leaves.data()
        for index in range(plan.count):
            pointers[index] = data + leaves[index].offset
    return 0
