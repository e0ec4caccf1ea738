from cuda_mdspan._native.array cimport Array
from cuda_mdspan._native.parameter cimport Parameter


cdef int pack_array(const Parameter* parameter, const Array* array, char* out) except -1
