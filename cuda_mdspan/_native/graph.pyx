"""Recorded launches, and the inputs that can be replaced between replays."""

cimport cython
from cpython.pythread cimport (
    NOWAIT_LOCK, WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock,
    PyThread_release_lock, PyThread_type_lock)
from libc.string cimport memcmp, memcpy, memset
from libcpp.vector cimport vector

from cuda_mdspan._native.array cimport HOST, NO_DEVICE, snapshot
from cuda_mdspan._native.call cimport (
    Argument, Call, Placeholder, borrow_call, explain, from_tuple, pack_argument, return_call)
from cuda_mdspan._native.categories cimport CUPY, EXCHANGE, TORCH, Producer, classify
from cuda_mdspan._native.function cimport Function, Replay
from cuda_mdspan._native.geometry cimport Geometry
from cuda_mdspan._native.launch cimport KernelBase, Recorder
from cuda_mdspan._native.parameter cimport Parameter
from cuda_mdspan._native.producers cimport NEEDS_STREAM, NO_ARRAY, READ, Outcome, Reader
from cuda_mdspan._native.streams cimport read_stream

from cuda_mdspan._model.errors import ArgumentError, LaunchError
from cuda_mdspan._model.refusals import Refusal

cdef struct Use:
    int launch
    int index


@cython.final
cdef class Value:
    """An argument as it was read, with all that keeps its memory alive."""

    cdef object source
    cdef list owners
    cdef Argument argument

    cdef bint on_device(self) noexcept:
        return self.argument.outcome == READ and self.argument.array.memory != HOST


cdef Value read_value(Reader reader, object source, str subject):
    cdef Value value = Value.__new__(Value)
    cdef Argument* argument = &value.argument
    cdef Producer producer = classify(source)
    value.source, argument.category, argument.outcome = source, producer.category, NO_ARRAY
    try:
        argument.outcome = <Outcome>reader.read(source, producer, &argument.array)
        if argument.outcome == NEEDS_STREAM:
            reader.consumer = -1  # Each replay does its own ordering.
            argument.outcome = <Outcome>reader.read(source, producer, &argument.array)
        if argument.category == TORCH:
            reader.owners.append(source.untyped_storage())  # A tensor can be given another.
        if reader.owners:
            value.owners = reader.owners
    except Refusal as refusal:
        error = explain(subject, None, source, argument, refusal)
        raise error from error.__cause__
    finally:
        reader.reset()
    return value


@cython.final
cdef class Slot:
    """A place that feeds any number of parameters."""

    cdef Value value
    cdef vector[Use] uses


@cython.final
cdef class Launch:
    """One recorded launch."""

    cdef KernelBase kernel
    cdef object owner
    cdef Geometry geometry
    cdef list slots
    cdef Function function
    cdef Call call

    cdef tuple bind(self, Slot changing, Value fresh):
        """The function and the packed call, were `changing` to hold `fresh`."""
        cdef Call call = Call.__new__(Call)
        cdef list values = [fresh if slot is changing else (<Slot>slot).value for slot in self.slots]
        cdef Function function = self.kernel._function
        call.geometry = self.geometry
        sources = tuple([(<Value>value).source for value in values])
        call.start(self.kernel.name, from_tuple(sources), None if function is None else function.plan)
        for index, value in enumerate(values):
            call.arguments[index] = (<Value>value).argument
        function = self.kernel.pack_call(call)
        function.check_recordable(call)
        call.finish()
        return function, call


@cython.final
cdef class Input(Placeholder):
    """A placeholder for an array or a scalar in a Graph's launches."""

    cdef GraphBase graph
    cdef Slot slot

    def set(self, value):
        """Replace the value, from the next replay on. If it is refused, the graph is unchanged."""
        if self.graph is None:
            raise ArgumentError("An input comes from Graph.input.")
        self.graph.lock()
        try:
            self.graph.replace(self.slot, value)
        finally:
            PyThread_release_lock(self.graph.mutex)


cdef class GraphBase(Recorder):
    cdef PyThread_type_lock mutex
    cdef Reader reader
    cdef list launches  # None once closed
    cdef list slots
    cdef dict constants  # The slot of each array that was passed as it is, by its id.
    cdef Replay replay  # None while recording
    cdef list witnesses  # The slots whose streams stand for all, or None if that must be worked out.
    cdef vector[char] scratch

    def __cinit__(self):
        self.mutex = PyThread_allocate_lock()
        if self.mutex == NULL:
            raise MemoryError()
        self.reader, self.launches, self.slots, self.constants = Reader.__new__(Reader), [], [], {}

    def __del__(self):
        self.close()

    def __dealloc__(self):
        if self.mutex != NULL:
            PyThread_free_lock(self.mutex)

    cdef int lock(self, bint even_if_closed=False) except -1:
        if not PyThread_acquire_lock(self.mutex, NOWAIT_LOCK):
            with nogil:
                PyThread_acquire_lock(self.mutex, WAIT_LOCK)
        if self.launches is None and not even_if_closed:
            PyThread_release_lock(self.mutex)
            raise LaunchError("The Graph has been closed.")
        return 0

    def input(self, value):
        """A placeholder that holds `value`, an array or a scalar, until its `set` gives it another."""
        cdef Input placeholder = Input.__new__(Input)
        self.lock()
        try:
            placeholder.graph, placeholder.slot = self, self.new_slot(value, "Graph.input()")
            self.slots.append(placeholder.slot)
        finally:
            PyThread_release_lock(self.mutex)
        return placeholder

    def launch(self, stream=None, *, order_streams=True):
        """Replay the launches, in order. The first replay ends the recording.

        `stream` and `order_streams` are as for `cuda_mdspan.launch`.
        """
        if isinstance(stream, Recorder):
            raise ArgumentError("A Graph cannot be replayed into a Graph.")
        cdef Call call = borrow_call()
        self.lock()
        try:
            call.stream, call.stream_object, call.ordered = read_stream(stream), stream, order_streams
            if self.replay is None:
                self.end_recording()
            if self.witnesses is None:
                self.choose_witnesses()
            call.reader.wants_streams = True
            sources = tuple([(<Slot>slot).value.source for slot in self.witnesses])
            call.start("Graph.launch", from_tuple(sources), None)
            call.read()
            if self.launches:
                self.replay.launch(call)
        finally:
            PyThread_release_lock(self.mutex)
            return_call(call)

    def close(self):
        """Free the graph. Its arrays are let go once the queued replays are done."""
        self.lock(True)
        try:
            values = [(<Slot>slot).value for slot in self.slots or ()]
            for slot in self.slots or ():
                (<Slot>slot).value = None
            if self.replay is not None:
                self.replay.retire((values, self.launches))
            self.launches = self.slots = self.constants = self.replay = self.witnesses = None
        finally:
            PyThread_release_lock(self.mutex)

    cdef Slot new_slot(self, object source, str subject):
        cdef Slot slot = Slot.__new__(Slot)
        slot.value = read_value(self.reader, source, subject)
        return slot

    cdef Slot slot_for(self, object source, str subject):
        if isinstance(source, Input) and (<Input>source).graph is self:
            return (<Input>source).slot
        cdef Slot slot = self.new_slot(source, subject)
        cdef Slot known = self.constants.get(id(source))
        # An array that was reshaped in place is the same object, and another argument.
        if known is not None and snapshot(&known.value.argument.array) == snapshot(&slot.value.argument.array):
            return known
        return slot

    cdef int record(self, KernelBase kernel, object owner, const Geometry* geometry, tuple args) except -1:
        cdef Launch launch = Launch.__new__(Launch)
        cdef Slot slot
        self.lock()
        try:
            if self.replay is not None:
                raise LaunchError(
                    f"{kernel.name}() cannot be recorded: the Graph's first replay ended its recording.")
            launch.kernel, launch.owner, launch.geometry = kernel, owner, geometry[0]
            launch.slots = [
                self.slot_for(source, f"{kernel.name}(): argument {index + 1}")
                for index, source in enumerate(args)]
            launch.function, launch.call = launch.bind(None, None)
            if self.launches and launch.function.runs_on != (<Launch>self.launches[0]).function.runs_on:
                raise LaunchError(f"{kernel.name}() is compiled for another target than the rest of the Graph.")
            for index, slot in enumerate(launch.slots):
                if slot.uses.empty() and not isinstance(args[index], Input):
                    self.slots.append(slot)
                    if slot.value.argument.outcome == READ:
                        self.constants[id(args[index])] = slot
                slot.uses.push_back(Use(len(self.launches), index))
            self.launches.append(launch)
        finally:
            PyThread_release_lock(self.mutex)
        return 0

    cdef int end_recording(self) except -1:
        cdef Launch launch
        cdef Call call
        devices = {NO_DEVICE}
        for launch in self.launches:
            call = launch.call
            devices |= {
                call.arguments[index].array.device
                for index in range(call.count) if call.arguments[index].outcome == READ}
        if len(devices) > 2:
            raise LaunchError(f"A Graph runs on one device, but its arrays are on {sorted(devices)[1:]}.")
        functions = [launch.function for launch in self.launches]
        calls = [launch.call for launch in self.launches]
        self.replay = functions[0].replay(functions, calls, max(devices)) if calls else Replay([], [])
        return 0

    cdef int choose_witnesses(self) except -1:
        """All of CuPy's arrays share one current stream, as do torch's, so one of each is enough to ask."""
        cdef Slot slot
        chosen = {}
        for slot in self.slots:
            if slot.value.on_device() and not slot.uses.empty():
                shares_stream = slot.value.argument.category in (CUPY, TORCH, EXCHANGE)
                chosen.setdefault(type(slot.value.source) if shares_stream else slot, slot)
        self.witnesses = list(chosen.values())
        return 0

    cdef int replace(self, Slot slot, object source) except -1:
        cdef Value old = slot.value, fresh = read_value(self.reader, source, "Input.set()")
        if not same_shape(&old.argument, &fresh.argument):
            before = f"an array of shape {snapshot(&old.argument.array).shape}" if old.argument.outcome else "a scalar"
            raise explain("Input.set()", None, source, &fresh.argument, Refusal("new shape", before))
        if self.replay is None:
            self.rebind(slot, fresh)
        else:
            self.repack(slot, fresh)
            if old.on_device():
                self.replay.retire(old)
        if type(source) is not type(old.source):
            self.witnesses = None
        slot.value = fresh
        return 0

    cdef int rebind(self, Slot slot, Value fresh) except -1:
        """While recording, a new value may still change a template's instantiation."""
        cdef Launch launch
        launches = dict.fromkeys([self.launches[use.launch] for use in slot.uses])
        bound = [launch.bind(slot, fresh) for launch in launches]
        for launch, (function, call) in zip(launches, bound):
            launch.function, launch.call = function, call
        return 0

    cdef int repack(self, Slot slot, Value fresh) except -1:
        """Packs the new value for each use, and writes none of them until all have passed."""
        cdef Launch launch = None
        cdef const Parameter* parameter
        cdef Use use = Use(0, 0)
        cdef size_t offset = 0
        try:
            for use in slot.uses:
                launch = <Launch>self.launches[use.launch]
                parameter = &launch.function.plan.parameters[use.index]
                if self.scratch.size() < offset + parameter.size:
                    self.scratch.resize(offset + parameter.size)
                memset(self.scratch.data() + offset, 0, parameter.size)
                pack_argument(parameter, &fresh.argument, fresh.source, self.scratch.data() + offset)
                if fresh.argument.outcome == READ and parameter.takes_array:
                    launch.function.check_array(parameter, &fresh.argument.array, True)
                    if fresh.argument.array.device not in (NO_DEVICE, self.replay.device):
                        raise Refusal("other device", fresh.argument.array.device, self.replay.device)
                offset += parameter.size
        except Refusal as refusal:
            error = explain(f"{launch.kernel.name}(): argument {use.index + 1}",
                            launch.function.plan.signature[use.index], fresh.source, &fresh.argument, refusal)
            raise error from error.__cause__
        offset = 0
        for use in slot.uses:
            launch = <Launch>self.launches[use.launch]
            parameter = &launch.function.plan.parameters[use.index]
            memcpy(launch.call.pointers[use.index], self.scratch.data() + offset, parameter.size)
            self.replay.changed(use.launch)
            offset += parameter.size
        return 0


cdef inline bint same_shape(const Argument* old, const Argument* fresh) noexcept:
    if old.outcome != fresh.outcome:
        return False
    return old.outcome != READ or (
        old.array.rank == fresh.array.rank
        and memcmp(old.array.shape, fresh.array.shape, old.array.rank * sizeof(old.array.shape[0])) == 0)
