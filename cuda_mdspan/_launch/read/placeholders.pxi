"""Our own objects that may stand among a call's arguments."""

cdef uintptr_t NOWHERE = <uintptr_t>1 << 40  # The address of an `Abstract` that is compared with no other array.


cdef class TextureHandle:
    """A texture or a surface in one place, with all that keeps it valid. Each target has a subclass."""

    cdef readonly uint64_t value
    cdef readonly int device
    cdef object owner  # Another library's object.
    cdef bint is_cupy
    cdef Hold written  # The last copy into it that was queued.
    cdef bint is_untracked  # Whether kernels may use it that we do not see being queued.

    def __init__(self, uint64_t value, int device):
        self.value, self.device = value, device


cdef class TextureBase:
    """What a launch needs of a Texture. The subclass provides `_copy_on`."""

    cdef public dict _copies  # By device and rank. None once closed.
    cdef public int _home  # The device to prefer, or NO_DEVICE.
    cdef Element lane
    cdef vector[int64_t] extents
    cdef vector[int] ranks  # The default comes first. In a rank below the array's, the last axis is channels.
    cdef bint is_normalized, is_linear

    def __init__(self, lane, shape, ranks, bint is_normalized, bint is_linear):
        self.lane, self.extents, self.ranks = to_element(lane), shape, ranks
        self.is_normalized, self.is_linear, self._copies, self._home = is_normalized, is_linear, {}, NO_DEVICE

    @cython.final
    cdef Element element_at(self, size_t rank) noexcept:
        cdef int64_t lanes = self.extents.back()
        if rank == self.extents.size():
            return self.lane
        return Element(self.lane.size * lanes, lanes, KIND_RECORD, self.lane.kind)


cdef bint is_surface(object value) except -1:
    return "Surface" in type(value).__name__


cdef class Described:
    """An array's descriptor, with the object that it was made for."""

    cdef readonly object source
    cdef Array array

    @property
    def info(self):
        return describe_array(&self.array)


@cython.final
cdef class Abstract(Described):
    """An array with no memory. Strides count elements, and None is C order.

    With `any_order`, the framework can lay it out as its parameter needs, and a `Trace` chooses the strides.
    With an `address`, it is checked for overlap with the others that have one.
    """

    cdef bint any_order

    def __init__(
        self, element, shape, strides=None, bint readonly=False, source=None, bint any_order=False, address=None
    ):
        cdef int64_t steps[MAX_RANK]
        self.any_order = any_order
        self.source, self.array.element, self.array.readonly = source, to_element(element), readonly
        self.array.address = NOWHERE if address is None else address
        self.array.memory, self.array.device = DEVICE, NO_DEVICE
        self.array.producer = <PyObject*>self
        set_rank(&self.array, len(shape))
        for axis in range(self.array.rank):
            self.array.shape[axis], steps[axis] = shape[axis], 0 if strides is None else strides[axis]
        set_element_strides(&self.array, <int64_t*>NULL if strides is None else steps)


@cython.final
cdef class Fixed(Described):
    """A value as it was when a graph or a variable took it, with all that keeps its memory alive."""

    cdef object by_value  # What a parameter that is no array takes: a copy, if `source` can change.
    cdef list owners
    cdef bint is_array, is_written
    cdef void* slot  # The input that it belongs to, or NULL.
    cdef Category category  # of `source`
    # For a result, the shape that its `output` gave if that has names, and the symbols whose values integers gave.
    cdef tuple rule
    cdef list integer_symbols

    @property
    def is_on_host(self):
        return self.array.memory == HOST

    @property
    def is_surface(self):
        return isinstance(self.source, TextureHandle) and is_surface((<TextureHandle>self.source).owner)


@cython.final
cdef class Slot:
    """The present value of a graph's input, and the recorded launches that take it."""

    cdef object value
    cdef list arrays  # in the value
    cdef list uses


cdef class InputBase:
    """What users hold of a slot. It keeps the graph alive, which the graph's own reference must not."""

    cdef Slot slot


@cython.final
cdef class Output:
    """Stands for a result that a launch allocates. `cuda_mdspan.output` makes one."""

    cdef object library_of
    cdef readonly tuple shape
    cdef bint has_names  # Whether an entry of `shape` is a name or an expression.
    cdef readonly object dtype, element, fill
    # A graph has a copy of its own, which holds the result and what each replay copies into that first.
    cdef Fixed result, start

    def __init__(self, library_of, tuple shape, dtype, element, fill):
        self.library_of, self.shape, self.dtype, self.element, self.fill = library_of, shape, dtype, element, fill
        for extent in shape or ():
            self.has_names |= type(extent) is str

    def __repr__(self):
        return "output()" if self.shape is None else f"output({self.shape})"


@cython.final
cdef class LeftOut:
    """Stands for a parameter that a call by keyword does not mention. An extent may yet give it a value."""


cdef inline Borrowed unwrap(Borrowed value, bint takes_array) noexcept:
    """Find what a parameter takes for a value that a graph keeps. Any other value is itself."""
    if type(<object>value) is Slot:
        value = <Borrowed>(<Slot>value).value
    elif type(<object>value) is Output and (<Output>value).result is not None:
        value = <Borrowed>(<Output>value).result
    if type(<object>value) is Fixed and not (takes_array and (<Fixed>value).is_array):
        value = <Borrowed>(<Fixed>value).by_value
    return value


cdef inline object by_value(object value):
    return <object>unwrap(<Borrowed>value, False)
