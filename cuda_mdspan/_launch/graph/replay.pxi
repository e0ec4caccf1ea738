"""Replays recorded launches. This is the host's way, and `gpu_replay.pxi` has the GPU's."""


cdef class Replay:
    """A graph's launches, ready to run again and again."""

    cdef list launches
    cdef list steps  # Those that are in no block.
    cdef int device
    cdef list functions
    cdef list tensors  # A `Fixed` for each tensor, and each input that holds it. None if they must be listed again.

    def __init__(self, list launches, list steps, int device):
        self.launches, self.steps, self.device = launches, steps, device
        for launch in launches:
            (<Launch>launch).settle(device)
        self.functions = list({(<Launch>launch).function for launch in launches})

    cdef int changed(self, int index) except -1:
        """Hears that the bytes of one launch have changed."""
        return 0

    cdef int changed_code(self, Function function) except -1:
        """Hear that a launch now runs another variant."""
        if function not in self.functions:
            self.functions.append(function)
        return self.changed_nodes()

    cdef int changed_nodes(self) except -1:
        """Hear of a change that is not only in bytes: other code, or other edges."""
        return 0

    cdef int retire(self, object objects) except -1:
        """Takes what only earlier replays may still need. On the host they are over."""
        return 0

    cdef int list_tensors(self) except -1:
        cdef Launch launch
        cdef Fixed fixed
        cdef const Argument* argument
        found, uses = {}, []
        for launch in self.launches:
            for index in range(launch.call.count if launch.call.may_have_tensors else 0):
                argument = &launch.call.arguments[index]
                if may_be_tensor(argument):
                    uses.append((<object>argument.value, is_tracked(argument, launch.function.track_writes)))
            for output in launch.outputs:
                uses.append(((<Output>output).start, False))
        for fixed, is_written in uses:
            if (tensor := tensor_behind(&fixed.array)) is not None:
                fixed = found.setdefault((id(tensor), fixed.array.address, <uintptr_t>fixed.slot), fixed)
                fixed.is_written |= <bint>is_written
        self.tensors = list(found.values())
        return 0

    cdef int swap_arrays(self, object old, object fresh) except -1:
        """Hear that an input which holds arrays has a new value. Only tensors need to be listed."""
        cdef bint are_single = type(old) is Fixed and type(fresh) is Fixed
        if are_single and (<Fixed>fresh).category == TORCH and self.tensors and old in self.tensors:
            self.tensors[self.tensors.index(old)], (<Fixed>fresh).is_written = fresh, (<Fixed>old).is_written
        elif not (are_single and (<Fixed>old).category == (<Fixed>fresh).category == CUPY):
            self.tensors = None
        return 0

    cdef int announce(self) except -1:
        """As `Function.announce`, in a time that grows with the number of tensors, and not of launches."""
        cdef Launch launch
        cdef bint any_followed = False
        if self.tensors is None:
            self.list_tensors()
        for fixed in self.tensors:
            any_followed |= note_kept(
                <Fixed>fixed, True, "The Graph", "If it is an input, set it again. Otherwise record a new Graph.")
        for function in self.functions:
            any_followed |= (<Function>function).announce(None, max(self.device, 0))
        if any_followed:
            for launch in self.launches:
                launch.function.refuse_gradient(launch.call, [(<Output>each).start.source for each in launch.outputs])
        return 0

    cdef int launch(self, Call call) except -1:
        """Replays once. `call` carries the stream, and the arrays to be ordered against."""
        refuse_stream(call)
        self.announce()
        return replay_steps(self.steps)


def turn_on_host(Launch launch):
    """Launches that may run side by side run last to first, so that a dependence which the graph cannot see shows."""
    return launch.depth, -launch.index


cdef int replay_steps(list steps) except -1:
    cdef Launch launch
    cdef Output output
    for launch in sorted(steps, key=turn_on_host) if steps and (<Launch>steps[0]).waits is not None else steps:
        if launch.role == KERNEL:
            for output in launch.outputs:
                memcpy(<void*>output.result.array.address, <void*>output.start.array.address, result_bytes(output))
            launch.function.run_on_host(launch.call, launch.unfilled)
        elif launch.role == IF_TEST and launch.is_flag_set():
            replay_steps(launch.body)
        while launch.role == WHILE_TEST and launch.is_flag_set():
            replay_steps(launch.body)
            with nogil:  # A body that launches nothing would never let other threads or Ctrl-C in.
                pass
            PyErr_CheckSignals()
    return 0
