"""A signature in the form that the launch path reads."""

cimport cython
from libc.stdint cimport INT64_MAX
from libc.stdlib cimport calloc, free

from cuda_mdspan._native.array cimport to_element
from cuda_mdspan._native.parameter cimport DYNAMIC, POINTER, UNKNOWN, VALUE, Field, Parameter


cdef Field to_field(object field) except *:
    return Field(field.offset, field.size)


cdef int fill(Parameter* parameter, object source) except -1:
    parameter.form, parameter.size, parameter.alignment = source.form, source.size, source.alignment
    parameter.element = to_element(source.element)
    parameter.writable, parameter.needs_managed = source.writable, source.needs_managed
    parameter.takes_array = parameter.form != VALUE and (parameter.form != UNKNOWN or parameter.size == 8)
    # A pointer is packed as a layout_right mdspan that stores nothing but its handle.
    parameter.index_max, parameter.handle = INT64_MAX, Field(0, 8)
    mapping = source.mapping
    if mapping is not None:
        parameter.layout, parameter.rank = mapping.layout, mapping.rank
        parameter.index_max = min(mapping.index_max, INT64_MAX)
        parameter.signed_strides = mapping.signed_strides
        parameter.handle, parameter.origin = to_field(mapping.handle), to_field(mapping.origin)
        for axis, extent in enumerate(mapping.static_extents):
            parameter.axes[axis].static_extent = DYNAMIC if extent is None else extent
            parameter.axes[axis].extent = to_field(mapping.extents[axis])
            parameter.axes[axis].stride = to_field(mapping.strides[axis])
    return 0


@cython.final
cdef class Plan:
    def __cinit__(self, signature):
        self.signature, self.count = signature, len(signature)
        self.parameters = <Parameter*>calloc(self.count + 1, sizeof(Parameter))
        if self.parameters == NULL:
            raise MemoryError()
        for index, source in enumerate(signature):
            fill(&self.parameters[index], source)
            self.parameters[index].offset = self.size
            self.size += (source.size + 15) // 16 * 16
            if source.form == POINTER or self.parameters[index].rank:
                self.widest = max(self.widest, self.parameters[index].element.size)

    def __dealloc__(self):
        free(self.parameters)
