from cuda_mdspan._native.array cimport Element
from cuda_mdspan._native.parameter cimport Parameter
from cuda_mdspan._native.categories cimport Category


cdef int scalar_element(object value, Category category, Element* element) except -1
cdef int pack_value(const Parameter* parameter, object value, Category category, char* out) except -1
