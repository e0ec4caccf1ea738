"""Reads the value for a `__device__` or `__constant__` variable with the readers of a launch."""

from cuda_mdspan._native.array cimport HOST, snapshot
from cuda_mdspan._native.call cimport Call, from_tuple
from cuda_mdspan._native.driver cimport NO_STREAM
from cuda_mdspan._native.plan cimport Plan
from cuda_mdspan._native.producers cimport READ

from cuda_mdspan._model.signature import Signature


def pack_variable(str subject, parameter, value):
    """Returns the bytes and, for an array, its description, whether it is on the host, and its owners."""
    cdef Plan plan = Plan(Signature([parameter]))
    cdef Call call = Call.__new__(Call)
    call.stream, call.ordered, call.subject = NO_STREAM, True, subject
    values = (value,)
    call.start(subject, from_tuple(values), plan)
    call.read()
    call.pack(plan)
    data = call.data.data()[:parameter.size]
    if call.arguments[0].outcome != READ:
        return data, None, False, None
    return data, snapshot(&call.arguments[0].array), call.arguments[0].array.memory == HOST, call.reader.owners
