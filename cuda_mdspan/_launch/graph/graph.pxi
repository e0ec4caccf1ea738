"""A graph of recorded launches, and the inputs that can be replaced between replays."""


@cython.final
cdef class Input(InputBase):
    """A placeholder for an array, a scalar or a struct in a Graph's launches."""

    cdef GraphBase graph

    def set(self, value):
        """Replace the value, from the next replay on. If it is refused, the graph is unchanged."""
        if self.graph is None:
            raise ArgumentError("An input comes from Graph.input.")
        self.graph.lock()
        try:
            self.graph.replace(self.slot, value)
        finally:
            self.graph.unlock()


cdef class GraphBase(Recording):
    cdef Order order  # None unless the graph is parallel
    cdef Call call  # It carries the stream of a replay, and the arrays to be ordered against.
    cdef tuple ordered_arrays  # Their streams stand for those of all arrays. None if that must be worked out.

    def __cinit__(self):
        self.call = Call()

    def __init__(self, *, bint parallel=False):
        self.order = Order() if parallel else None

    def __str__(self):
        cdef list lines = []
        self.lock(True)
        try:
            if self.launches is None:
                return "a closed Graph"
            if self.order is not None:
                self.update_order()
            spell_steps(self.steps, lines, "")
        finally:
            self.unlock()
        return "\n".join(lines) or "an empty Graph"

    def __del__(self):
        self.close()

    def input(self, value):
        """A placeholder that holds `value`, an array, a scalar or a struct, until its `set` gives it another."""
        cdef Input placeholder = Input.__new__(Input)
        cdef Slot slot = Slot.__new__(Slot)
        placeholder.graph, placeholder.slot, slot.arrays, slot.uses = self, slot, [], []
        self.lock()
        try:
            slot.value = self.fixer.fix_input(slot, value, "Graph.input()", slot.arrays)
            self.slots.add(slot)
        finally:
            self.unlock()
        return placeholder

    def launch(self, stream=None, *, order_streams=True):
        """Replay the launches. The first replay ends the recording.

        `stream` and `order_streams` are as for `cuda_mdspan.launch`.
        """
        if isinstance(stream, GraphBase):
            raise ArgumentError("A Graph cannot be replayed into a Graph.")
        if torch_examined and may_be_tracing():
            libraries.refuse_traced(None)
        self.lock()
        cdef Call call = self.call
        try:
            call.start(TO_READ, NULL, stream, order_streams)
            if self.unsettled:
                self.compare_inputs()
            if self.replay is None:
                self.end_recording()
            if unlikely(self.order is not None):
                self.update_order()
            if self.ordered_arrays is None:
                self.choose_ordered_arrays()
            call.name = "Graph.launch"
            read_without_plan(call, from_tuple(self.ordered_arrays))
            if self.with_textures:
                call.handles = [each for launch in self.with_textures for each in (<Launch>launch).open_handles()]
            if self.launches:
                self.replay.launch(call)
        finally:
            call.finish()
            self.unlock()

    def close(self):
        """Free the graph. Its arrays are let go once the queued replays are done."""
        if self.holder == PyThread_get_thread_ident():
            self.must_close = True  # The call that this one interrupted will do it.
        else:
            self.lock(True)
            self.must_close = True
            self.unlock()

    cdef int release(self) except -1:
        values = [(<Slot>slot).value for slot in self.slots or ()]
        for slot in self.slots or ():
            (<Slot>slot).value = (<Slot>slot).arrays = (<Slot>slot).uses = None
        cdef Replay replay = self.replay
        launches = self.launches
        self.launches = self.slots = self.replay = self.ordered_arrays = self.with_textures = self.unsettled = None
        self.fixer = self.steps = self.blocks = self.order = None
        return 0 if replay is None else replay.retire((values, launches))

    cdef int update_order(self) except -1:
        if not self.order.is_current(self.slots):
            self.order.derive(self.steps, self.slots, self.replay)
        if self.replay is None:  # Launches may yet be added, and a new number may choose another instantiation.
            self.order.reach = None
        return 0

    cdef int compare_inputs(self) except -1:
        """Refuse inputs that still overlap at a replay. Between two calls of `set`, a swap may look like that."""
        cdef Call call
        while self.unsettled:
            call = (<Launch>self.unsettled[len(self.unsettled) - 1]).call
            call.awaits_inputs = False
            try:
                compare_neighbours(call)
            except BaseException:
                call.awaits_inputs = True
                raise
            self.unsettled.pop()
        return 0

    cdef int end_recording(self) except -1:
        if self.blocks:
            raise LaunchError("A Graph cannot be replayed inside its own while_ or if_ block.")
        used = {(<Launch>launch).call.array_device for launch in self.launches} | {NO_DEVICE}
        if len(used) > 2:
            raise LaunchError(f"A Graph runs on one device, but its arrays are on {sorted(used)[1:]}.")
        if self.launches and (<Launch>self.launches[0]).function.memory != HOST:
            self.replay = GpuReplay(self.launches, self.steps, current_device() if len(used) == 1 else max(used))
        else:
            self.replay = Replay(self.launches, self.steps, NO_DEVICE)
        return 0

    cdef int choose_ordered_arrays(self) except -1:
        """Choose the fewest arrays whose streams stand for those of all."""
        cdef Launch launch
        cdef const Argument* argument
        chosen = {}
        for launch in self.launches:
            for index in range(launch.call.count):
                argument = &launch.call.arguments[index]
                if argument.outcome == READ and argument.array.memory != HOST:
                    value = (<Fixed>argument.value).source
                    chosen.setdefault(type(value) if has_current_stream(category_of(argument)) else id(value), value)
        self.ordered_arrays = tuple(chosen.values())
        return 0

    cdef int replace(self, Slot slot, object source) except -1:
        cdef list arrays = [], old_arrays = slot.arrays
        old, fresh = slot.value, self.fixer.fix_input(slot, source, "Input.set()", arrays)
        if (arrays or old_arrays) and shapes_of(arrays) != shapes_of(old_arrays):
            before = " and ".join([f"an array of shape {shape}" for shape in shapes_of(old_arrays)]) or "a scalar"
            array = fresh.info if type(fresh) is Fixed and arrays else None
            raise _argument_errors.explain("Input.set()", None, source, array, Refusal("new shape", before))
        slot.value, slot.arrays = fresh, arrays
        try:
            self.pack_uses(slot)
        except BaseException:
            slot.value, slot.arrays = old, old_arrays
            self.pack_uses(slot)
            raise
        if unlikely(self.order is not None):
            self.order.hear_set(slot, old)
        if arrays:
            self.replace_ordered_array(old, source)
        if self.replay is not None and arrays:
            self.replay.swap_arrays(old, fresh)
        if self.replay is not None and not (old is None or is_python_number(classify(old).category)):
            self.replay.retire(old)
        return 0

    cdef int replace_ordered_array(self, object old, object source) except -1:
        before = (<Fixed>old).source if type(old) is Fixed and has_current_stream((<Fixed>old).category) else None
        if self.ordered_arrays and type(source) is type(before):
            self.ordered_arrays = tuple([source if each is before else each for each in self.ordered_arrays])
        else:
            self.ordered_arrays = None
        return 0

    cdef int pack_uses(self, Slot slot) except -1:
        cdef Launch launch
        for launch in slot.uses:
            if launch.has_several_inputs and slot.arrays and not launch.call.awaits_inputs:
                launch.call.awaits_inputs = True
                self.unsettled.append(launch)
            if self.replay is None:
                launch.pack()
            else:
                launch.update(slot, self.replay.device)
                if unlikely(launch.function is not launch.replayed):
                    launch.replayed, launch.changes_of_code = launch.function, launch.changes_of_code + 1
                    self.replay.changed_code(launch.function)
                self.replay.changed(launch.index)
            if launch.call.handles is not None:
                self.with_textures.add(launch)
        return 0


cdef list shapes_of(list arrays):
    return sorted([shape_tuple(&(<Fixed>each).array) for each in arrays])
