"""Finds what memory a recorded launch may touch, or why that is not known."""

cdef enum:
    TENSOR_MAP_BYTES = 128


@cython.final
cdef class View:
    """The memory of an array. Launches that take the very same elements have one `View`."""

    cdef Array array
    cdef uintptr_t start, end
    cdef bint is_written  # by any launch


cdef View new_view(const Array* array):
    cdef View view = View.__new__(View)
    copy_array(&view.array, array)
    view.start = lowest_address(array)
    view.end = view.start + span(array)
    return view


cdef list join_spans(list spans):
    """Group tuples that begin with a start and an end into stretches of memory, by rising address."""
    cdef list stretches = []
    cdef uintptr_t end = 0
    for each in sorted(spans, key=operator.itemgetter(0)):
        if each[0] >= end:
            stretches.append([])
        stretches[len(stretches) - 1].append(each)
        end = max(end, <uintptr_t>each[1])
    return stretches


cdef object find_unbounded(object module):
    """Find a variable that kernels may write, or that leads to other memory."""
    return module._changeable_variable(leads_elsewhere) or next(iter(module._catalog.variables.arrays), None)


def leads_elsewhere(item, bytes data):
    return any(_addresses.addresses_in_value(item)) and any(data)


@cython.final
cdef class Reach:
    """What is known of the launches of a graph, with the values that they have now."""

    cdef dict views  # by address, element size, shape and strides
    cdef list fixed  # The spans of the arrays that no input holds.
    cdef dict variables  # For each module that has any: the one that may be written or lead elsewhere, or None.
    cdef dict hides_address  # for each leaf

    def __cinit__(self):
        self.views, self.fixed, self.variables, self.hides_address = {}, [], {}, {}

    cdef list list_uses(self, Launch launch):
        """Pair each view of a launch with whether that may write it."""
        cdef list uses = []
        for index in range(launch.call.count):
            argument = &launch.call.arguments[index]
            if argument.outcome == READ:
                self.add_use(uses, <Fixed>argument.value, argument.leaf.writable)
        for output in launch.outputs:
            self.add_use(uses, (<Output>output).start, False)
        return uses

    cdef int add_use(self, list uses, Fixed fixed, bint is_written) except -1:
        cdef const Array* array = &fixed.array
        cdef size_t size = array.rank * sizeof(int64_t)
        cdef View view
        cdef tuple key
        if count_elements(array, array.rank) == 0:
            return 0
        key = array.address, array.element.size, (<char*>array.shape)[:size], (<char*>array.strides)[:size]
        if (view := self.views.get(key)) is None:
            view = self.views[key] = new_view(array)
        view.is_written |= is_written
        uses.append((view, is_written))
        if fixed.slot == NULL:
            self.fixed.append((view.start, view.end))
        return 0

    cdef str why_alone(self, Launch launch):
        """Say why a launch must be ordered against all others, or return None if its arrays are all that it touches."""
        cdef Function function = <Function>launch.call.function
        if launch.role != KERNEL:
            return None
        if launch.call.geometry.cooperative:
            return "it is cooperative"
        for index in range(launch.call.count):
            if fault := self.why_unknown(&launch.call.arguments[index]):
                return f"argument {launch.call.arguments[index].position + 1}{launch.call.path(index)} {fault}"
        candidates = getattr(launch.owner, "candidates", ())  # of a tuner
        for kernel in [(<Launcher>each).kernel for each in candidates] or [launch.owner]:
            if not isinstance(kernel, KernelBase) or (module := kernel._module()) is None:
                return "its variables are not known"
            if module not in self.variables and module._has_variables():
                self.variables[module] = find_unbounded(module)
            if name := self.variables.get(module):
                return f"it may write the variable {name}, or follow an address in it"
        if function.memory != HOST and function.plan.habits().writes_surfaces:
            return "it writes a surface"
        return None

    cdef str why_unknown(self, const Argument* argument):
        cdef const Leaf* leaf = argument.leaf
        if is_texture(argument.category):  # Ours is a copy. Another library's may be a view of an array.
            return None if argument.category == TEXTURE else "is another library's texture or surface"
        if leaf.form == FORM_POINTER:
            return "is a pointer"
        if (hides := self.hides_address.get(<uintptr_t>leaf)) is None:
            find = _addresses.addresses_in_items if leaf.form == FORM_MDSPAN else _addresses.addresses_in_value
            hides = self.hides_address[<uintptr_t>leaf] = any(find(<object>leaf.source)) or (
                leaf.form == FORM_STRUCT and leaf.size == TENSOR_MAP_BYTES)
        return "may hold addresses" if hides else None

    cdef bint has_new_variables(self) except -1:
        """Whether `set_global` has given a variable an address, or taken it away."""
        for module, name in self.variables.items():
            if find_unbounded(module) != name:
                return True
        return False
