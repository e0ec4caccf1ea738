"""What a target must do. The defaults here suit one that runs on the host; `gpu` overrides them."""

from libc.stdint cimport uintptr_t

from cuda_mdspan._native.array cimport HOST, NO_DEVICE, Array
from cuda_mdspan._native.call cimport Argument, Call
from cuda_mdspan._native.driver cimport NO_STREAM
from cuda_mdspan._native.geometry cimport GIVEN, describe_geometry, fit_block, fit_grid, is_empty
from cuda_mdspan._native.parameter cimport Parameter
from cuda_mdspan._native.plan cimport Plan
from cuda_mdspan._native.producers cimport READ

from cuda_mdspan._model.errors import ArgumentError
from cuda_mdspan._model.refusals import Refusal, type_name

cdef enum:
    # Enough for a grid-stride loop to meet other blocks, and to go round more than once.
    HOST_RESIDENT_BLOCKS = 8


cdef int refuse_stream(Call call) except -1:
    if call.stream != NO_STREAM and not (type(call.stream_object) is int and call.stream_object == 0):
        if call.stream_object is not None:
            raise ArgumentError(
                f"{call.name}() was compiled for the CPU target, which has no streams, "
                f"but it was given a {type_name(call.stream_object)}. Pass None."
            )
    return 0


cdef class Function:
    """One compiled kernel. A host target's subclass provides `max_threads`, `admit` and `execute`."""

    runs_on = "host"

    def __init__(self, str name, signature):
        self.name, self.plan = name, Plan(signature)

    cdef int check_array(self, const Parameter* parameter, Array* array, bint recorded) except -1:
        """Refuses an array whose memory this target cannot use."""
        if array.memory != HOST:
            raise Refusal("device array")
        return 0

    cdef int check_arrays(self, Call call, bint recorded) except -2:
        """Checks each array of a packed call, and returns their device, or NO_DEVICE."""
        cdef Argument* argument
        cdef int index = 0, device = NO_DEVICE
        try:
            for index in range(call.count):
                argument = &call.arguments[index]
                if argument.outcome == READ:
                    self.check_array(&self.plan.parameters[index], &argument.array, recorded)
                    if argument.array.device != device and argument.array.device != NO_DEVICE:
                        if device != NO_DEVICE:
                            raise Refusal("other device", argument.array.device, device)
                        device = argument.array.device
        except Refusal as refusal:
            call.refuse(index, refusal)
        return device

    cdef int fit(self, Call call, int device) except -1:
        """Completes the call's geometry, or refuses it."""
        fit_block(&call.geometry, self.name, self.max_threads)
        if call.geometry.sizing != GIVEN:
            fit_grid(&call.geometry, self.name, HOST_RESIDENT_BLOCKS)
        self.admit(describe_geometry(&call.geometry))
        return 0

    cdef int run(self, Call call) except -1:
        refuse_stream(call)
        self.fit(call, self.check_arrays(call, False))
        return execute(self, call)

    cdef int check_recordable(self, Call call) except -1:
        return self.fit(call, self.check_arrays(call, True))

    def replay(self, list functions, list calls, int device):
        """Makes the Replay of this target. `device` is that of the calls' arrays, or NO_DEVICE."""
        return Replay(functions, calls)


cdef int execute(Function function, Call call) except -1:
    if not is_empty(&call.geometry):
        function.execute(describe_geometry(&call.geometry), <uintptr_t>call.pointers.data())
    return 0


cdef class Replay:
    """Packed calls, one for each function, ready to run again and again in order."""

    def __init__(self, list functions, list calls):
        self.functions, self.calls, self.device = functions, calls, NO_DEVICE

    cdef int changed(self, int index) except -1:
        """Hears that the bytes of one call have changed."""
        return 0

    cdef int retire(self, object objects) except -1:
        """Takes what only earlier replays may still need. On the host they are over."""
        return 0

    cdef int launch(self, Call call) except -1:
        """Replays once. `call` carries the stream, and the arrays to be ordered against."""
        refuse_stream(call)
        for function, recorded in zip(self.functions, self.calls):
            execute(function, recorded)
        return 0
