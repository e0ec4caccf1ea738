from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

from cuda_mdspan._native.array cimport Array
from cuda_mdspan._native.driver cimport Stream

# DLPack 1.x, as its specification lays it out.
cdef struct DLTensor:
    void* data
    int32_t device_type
    int32_t device_id
    int32_t ndim
    uint8_t code
    uint8_t bits
    uint16_t lanes
    int64_t* shape
    int64_t* strides
    uint64_t byte_offset

cdef struct DLManagedTensor:
    DLTensor tensor
    void* context
    void (*deleter)(DLManagedTensor*) noexcept

cdef struct DLManagedTensorVersioned:
    uint32_t major
    uint32_t minor
    void* context
    void (*deleter)(DLManagedTensorVersioned*) noexcept
    uint64_t flags
    DLTensor tensor

cdef struct ExchangeAPI:
    uint32_t major
    uint32_t minor
    ExchangeAPI* previous
    void* allocator
    int (*export_managed)(object, DLManagedTensorVersioned**) except -1
    void* import_managed
    int (*export_borrowed)(object, DLTensor*) noexcept  # It fails with an exception set.
    int (*current_stream)(int32_t, int32_t, Stream*) except -1

cdef enum:
    DL_CPU = 1
    DL_CUDA = 2
    DL_PINNED = 3
    DL_MANAGED = 13

cdef object failed_export(object error)
cdef ExchangeAPI* find_exchange_api(object cls) except? NULL
cdef bint read_borrowed(ExchangeAPI* api, object value, Array* array) except -1
cdef object read_managed(ExchangeAPI* api, object value, Array* array)
cdef int exporting_device(object value) except -2
cdef object read_capsule(object value, object stream, Array* array)
