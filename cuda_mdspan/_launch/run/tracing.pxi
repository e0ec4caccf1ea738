"""Checks and packs a call whose arrays are only described, as they are while a framework traces."""

cdef uintptr_t ABSTRACT_ADDRESS = <uintptr_t>1 << 40


@cython.final
cdef class Abstract:
    """An array with no memory. Strides count elements, and None is C order. `source` is the caller's."""

    cdef readonly object source
    cdef Array array

    def __init__(self, element, shape, strides=None, bint readonly=False, source=None):
        cdef int64_t steps[MAX_RANK]
        self.source, self.array.element, self.array.readonly = source, to_element(element), readonly
        self.array.address, self.array.memory, self.array.device = ABSTRACT_ADDRESS, DEVICE, NO_DEVICE
        self.array.producer = <PyObject*>self
        set_rank(&self.array, len(shape))
        for axis in range(self.array.rank):
            self.array.shape[axis], steps[axis] = shape[axis], 0 if strides is None else strides[axis]
        set_element_strides(&self.array, <int64_t*>NULL if strides is None else steps)

    @property
    def info(self):
        return describe_array(&self.array)


@cython.final
cdef class Trace:
    """A launcher's call on `Abstract` arrays, checked and packed. Its grid is resolved, and not yet fitted."""

    cdef readonly Function function
    cdef readonly object results
    cdef Call call
    cdef tuple values

    def __init__(self, Launcher launcher not None, tuple args, dict keywords):
        self.call, self.values = Call.__new__(Call), with_keywords(launcher.kernel, args, keywords)
        self.call.geometry, self.call.allocates = launcher.geometry, True
        self.function = launcher.kernel.prepare(self.call, from_tuple(self.values))
        if self.call.geometry.is_open:
            resolve_geometry(self.call)
        self.results = results_of(self.call)

    def extents(self):
        """For each name: the leaf and the axis that gave it, and its value. That of "..." counts axes."""
        return {
            symbol_names[extent.symbol]: (extent.argument, extent.axis, extent.value) for extent in self.call.extents}

    def leaves(self):
        """For each leaf: its value, its Parameter, the position of its parameter, and its offset within that."""
        return [
            (<object>argument.value, <object>argument.leaf.source, argument.position,
             argument.offset - self.call.plan.leaves[argument.position].offset)
            for argument in self.call.arguments.data()[:self.call.count]]
