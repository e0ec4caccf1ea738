"""One call on its way: its arguments as they were read, and then as bytes."""

cimport cython
from cpython.ref cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS
from libc.string cimport memset

from cuda_mdspan._native.array cimport snapshot
from cuda_mdspan._native.categories cimport CUPY, Producer, classify
from cuda_mdspan._native.driver cimport LEGACY_STREAM, NO_STREAM, Stream, cu
from cuda_mdspan._native.parameter cimport Parameter
from cuda_mdspan._native.plan cimport Plan
from cuda_mdspan._native.producers cimport NEEDS_STREAM, NO_ARRAY, READ, Outcome
from cuda_mdspan._native.streams cimport consumer_stream

from cuda_mdspan._model import refusals as _refusals
from cuda_mdspan._model.refusals import Refusal

# Calls are reused. One is never shared, since a producer may run Python code that launches too.
cdef Call idle_call = None


cdef class Placeholder:
    """A Graph's input. The graph puts its value in its place, so one that gets here is misplaced."""


cdef Values from_tuple(tuple values) noexcept:
    return Values(PySequence_Fast_ITEMS(values), len(values))


cdef tuple to_tuple(Values values):
    return tuple([<object>values.items[index] for index in range(values.count)])


cdef Call borrow_call():
    global idle_call
    cdef Call call = idle_call
    if call is None:
        return Call.__new__(Call)
    idle_call = call.next_idle
    return call


cdef int return_call(Call call) except -1:
    global idle_call
    call.finish()
    call.next_idle = idle_call
    idle_call = call
    return 0


cdef object explain(str subject, object parameter, object value, const Argument* argument, object refusal):
    if isinstance(value, Placeholder):
        refusal = Refusal("foreign input")
    array = snapshot(&argument.array) if argument.outcome == READ else None
    error = _refusals.explain(subject, parameter, value, array, refusal)
    error.__cause__ = refusal.__cause__
    return error


@cython.final
cdef class Call:
    def __cinit__(self):
        self.reader = Reader.__new__(Reader)

    def __dealloc__(self):
        if self.event:
            cu.cuEventDestroy(self.event)

    cdef int start(self, str name, Values values, Plan plan) except -1:
        """`plan` is None where it depends on the arguments."""
        self.name, self.values, self.count, self.plan = name, values, values.count, plan
        if plan is not None and plan.count != self.count:
            raise _refusals.wrong_count(name, plan.signature, to_tuple(values))
        if self.arguments.size() < <size_t>self.count:
            self.arguments.resize(self.count)
            self.pointers.resize(self.count)
        return 0

    cdef int read(self) except -1:
        cdef Argument* argument
        cdef Producer producer
        cdef PyObject* value
        cdef const Parameter* parameters = <Parameter*>NULL if self.plan is None else self.plan.parameters
        cdef int index = 0
        cdef bint deferred = False
        try:
            for index in range(self.count):
                value, argument = self.values.items[index], &self.arguments[index]
                producer = classify(<object>value)
                argument.category, argument.outcome = producer.category, NO_ARRAY
                if producer.category >= CUPY and (parameters == NULL or parameters[index].takes_array):
                    argument.outcome = <Outcome>self.reader.read(<object>value, producer, &argument.array)
                    deferred |= argument.outcome == NEEDS_STREAM
        except Refusal as refusal:
            self.refuse(index, refusal)
        return self.read_deferred() if deferred else 0

    cdef int read_deferred(self) except -1:
        """`__dlpack__` must be told the launch's stream, which the other arguments have now settled."""
        cdef Stream stream = self.launch_stream()
        cdef Argument* argument
        cdef int index = 0
        try:
            for index in range(self.count):
                value, argument = <object>self.values.items[index], &self.arguments[index]
                if argument.outcome == NEEDS_STREAM:
                    self.stream = stream
                    self.reader.consumer = consumer_stream(stream, argument.array.device, self.ordered)
                    argument.outcome = <Outcome>self.reader.read(value, classify(value), &argument.array)
        except Refusal as refusal:
            self.refuse(index, refusal)
        return 0

    cdef int pack(self, Plan plan) except -1:
        cdef Parameter* parameter
        cdef Argument* argument
        cdef int index = 0
        if plan is not self.plan:
            self.start(self.name, self.values, plan)
        if self.data.size() < plan.size:
            self.data.resize(plan.size)
        memset(self.data.data(), 0, plan.size)
        try:
            for index in range(self.count):
                parameter, argument = &plan.parameters[index], &self.arguments[index]
                self.pointers[index] = self.data.data() + parameter.offset
                pack_argument(parameter, argument, <object>self.values.items[index], <char*>self.pointers[index])
                if not parameter.takes_array:
                    argument.outcome = NO_ARRAY
        except Refusal as refusal:
            self.refuse(index, refusal)
        return 0

    cdef Stream launch_stream(self) noexcept:
        """The caller's stream, else that of the first array that has one, else the default stream."""
        cdef int index
        if self.stream != NO_STREAM:
            return self.stream
        for index in range(self.count):
            if self.arguments[index].outcome != NO_ARRAY and self.arguments[index].array.stream != NO_STREAM:
                return self.arguments[index].array.stream
        return LEGACY_STREAM

    cdef int refuse(self, int index, object refusal) except -1:
        parameter = None if self.plan is None else self.plan.signature[index]
        subject = self.subject or f"{self.name}(): argument {index + 1}"
        error = explain(subject, parameter, <object>self.values.items[index], &self.arguments[index], refusal)
        raise error from error.__cause__

    cdef int finish(self) except -1:
        self.stream_object = self.plan = None
        return self.reader.reset()
