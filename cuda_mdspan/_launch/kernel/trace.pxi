"""Checks and packs a call whose arrays are only described, as they are while a framework traces."""

cdef void set_f_strides(Array* array, const Leaf* leaf) noexcept:
    """Change an array from C order to Fortran's. The axes of a vector type stay last."""
    cdef int64_t step = leaf.element.size if array.rank > leaf.rank else array.element.size
    for axis in range(min(leaf.rank, array.rank)):
        array.strides[axis] = step
        step *= max(array.shape[axis], 1)


@cython.final
cdef class Trace:
    """A launcher's call on `Abstract` arrays, checked and packed. Its grid is resolved, and not yet fitted."""

    cdef readonly Function function
    cdef Call call
    cdef tuple values

    def __init__(self, Launcher launcher not None, tuple args, bint is_example=False):
        self.values = args
        self.call = new_call(TO_SPECIALIZE if is_example else TO_TRACE, &launcher.geometry, None, False)
        self.call.stream_object = launcher.stream
        while self.function is None:
            try:
                self.function = prepare(self.call, launcher.kernel, from_tuple(self.values))
            except ArgumentError:
                if not self.reorder():
                    raise

    cdef bint reorder(self) except -1:
        """Give each array that can have it its leaf's order, and tell whether any changed.

        Only a first try finds a template's leaves.
        """
        cdef bint found = False
        for argument in self.call.arguments.data()[:self.call.count]:
            if argument.leaf != NULL and argument.leaf.layout == LAYOUT_LEFT:
                if type(value := <object>argument.value) is Abstract and (<Abstract>value).any_order:
                    set_f_strides(&(<Abstract>value).array, argument.leaf)
                    (<Abstract>value).any_order, found = False, True
        return found

    def find_variant(self):
        """Compile the code that a launch of this example would run."""
        cdef Geometry unfitted = self.call.geometry
        try:  # The kernel's own limits decide a default block and a grid.
            self.function.fit(self.call, NO_DEVICE if self.function.memory == HOST else current_device())
        except LaunchError:  # There may be no GPU that can run this code.
            self.call.geometry = unfitted
            fit_block(&self.call.geometry, self.function.name, _limits.MAX_THREADS)
            if self.call.geometry.sizing != GIVEN:
                self.function.fit_grid(&self.call.geometry, MAX_GRID[0])
        is_general = keeps_general_code(self.call, self.function)
        return self.function if is_general else variant_of_class(self.call, self.function)

    def refuse(self, int leaf, refusal):
        """Raises the ArgumentError for a rule of the framework's own."""
        self.call.refuse(range(self.call.count)[leaf], refusal)

    def arrays(self):
        """For each leaf that was given an array: its index among the leaves, the array, and its Parameter."""
        return [(index, value, parameter) for index, (value, parameter, _, _) in enumerate(self.leaves())
                if self.call.arguments[index].outcome == READ]

    def extents(self):
        """For each name: the leaf and the axis that gave it, and its value. That of "..." counts axes.

        The leaf is -1 for a template's argument.
        """
        return {
            symbol_names[extent.symbol]: (extent.argument, extent.axis, extent.value) for extent in self.call.extents}

    def leaves(self):
        """For each leaf: its value, its Parameter, the position of its parameter, and its offset within that."""
        return [
            (<object>argument.value, <object>argument.leaf.source, argument.position,
             argument.offset - self.call.plan.leaves[argument.position].offset)
            for argument in self.call.arguments.data()[:self.call.count]]
