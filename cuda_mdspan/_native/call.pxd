from cpython.ref cimport PyObject
from libcpp.string cimport string
from libcpp.vector cimport vector

from cuda_mdspan._native.array cimport Array
from cuda_mdspan._native.categories cimport Category
from cuda_mdspan._native.driver cimport Handle, Stream
from cuda_mdspan._native.geometry cimport Geometry
from cuda_mdspan._native.pack_array cimport pack_array
from cuda_mdspan._native.pack_value cimport pack_value
from cuda_mdspan._native.parameter cimport Parameter
from cuda_mdspan._native.plan cimport Plan
from cuda_mdspan._native.producers cimport READ, Outcome, Reader

# The arguments as Python passed them. They are borrowed from the caller.
cdef struct Values:
    PyObject** items
    Py_ssize_t count

cdef struct Argument:
    Category category
    Outcome outcome  # READ if `array` describes it
    Array array


cdef class Placeholder:
    pass


cdef class Call:
    # What the caller gave.
    cdef str name
    cdef str subject  # What to call a refused value, if not an argument of `name`.
    cdef Values values
    cdef object stream_object
    cdef Stream stream
    cdef bint ordered
    cdef Geometry geometry
    # What `read` and `pack` made of it.
    cdef int count
    cdef Reader reader
    cdef vector[Argument] arguments
    cdef Plan plan
    cdef vector[char] data
    cdef vector[void*] pointers
    # Room for the layers above, kept here so that a launch allocates nothing.
    cdef string key
    cdef vector[Stream] other_streams
    cdef Handle function
    cdef Handle event
    cdef int event_device
    cdef int capture  # The `Capture` of the stream, or -1 until that has been asked.
    cdef Call next_idle

    cdef int start(self, str name, Values values, Plan plan) except -1
    cdef int read(self) except -1
    cdef int read_deferred(self) except -1
    cdef int pack(self, Plan plan) except -1
    cdef Stream launch_stream(self) noexcept
    cdef int refuse(self, int index, object refusal) except -1
    cdef int finish(self) except -1


cdef object explain(str subject, object parameter, object value, const Argument* argument, object refusal)
cdef Values from_tuple(tuple values) noexcept
cdef tuple to_tuple(Values values)
cdef Call borrow_call()
cdef int return_call(Call call) except -1


cdef inline int pack_argument(
    const Parameter* parameter, const Argument* argument, object value, char* out
) except -1:
    if argument.outcome == READ and parameter.takes_array:
        return pack_array(parameter, &argument.array, out)
    return pack_value(parameter, value, argument.category, out)
