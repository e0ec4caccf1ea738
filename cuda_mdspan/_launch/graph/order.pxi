"""Finds what each launch of a parallel graph waits for. Each limit here only adds edges, and keeps the time linear."""

cdef enum:
    MOST_VIEWS = 256  # that are told apart within one stretch of memory
    MOST_STEPS_BACK = 4096  # An edge to an earlier step than this stays, even if other edges imply it.
    NO_STEP = -1

cdef object NEAR_STEPS = (<object>1 << MOST_STEPS_BACK) - 1


@cython.final
cdef class History:
    """The last step that wrote a view, and those that have read it since."""

    cdef int writer
    cdef vector[int] readers

    def __cinit__(self):
        self.writer = NO_STEP

    cdef int add_waits(self, set waits, bint is_written, int since) except -1:
        """Add the steps after `since` that another use of this memory must wait for."""
        cdef size_t count = self.readers.size() if is_written else 0
        if self.writer > since:
            waits.add(self.writer)
        while count and self.readers[count - 1] > since:
            count -= 1
            waits.add(self.readers[count])
        return 0


@cython.final
cdef class Stretch:
    """The uses so far of views whose spans are joined, though their elements may only interleave."""

    cdef dict histories  # by view
    cdef int first  # The step that stands for all earlier uses.

    def __cinit__(self):
        self.histories, self.first = {}, NO_STEP

    cdef int use(self, View view, bint is_written, int step, set waits) except -1:
        cdef History own = self.histories.get(view), history
        cdef View other
        waits.add(self.first)
        if own is None:
            if len(self.histories) == MOST_VIEWS:
                for history in self.histories.values():
                    history.add_waits(waits, True, NO_STEP)
                self.histories, self.first = {}, step
            own = self.histories[view] = History()
        own.add_waits(waits, is_written, NO_STEP)
        for other, history in self.histories.items():
            if other is not view and other.start < view.end and view.start < other.end:
                if find_shared(&view.array, &other.array) != DISTINCT:
                    history.add_waits(waits, is_written, own.writer)  # That writer has waited for the rest.
        if is_written:
            own.writer = step
            own.readers.clear()
        else:
            own.readers.push_back(step)
        return 0


cdef list find_waits(list uses_by_step, dict places):
    """Find the earlier steps that each must follow. One whose uses are None follows all, and all later ones follow it.

    `places` gives the stretch of each view, unless nothing in that is written.
    """
    cdef list found = []
    cdef dict stretches = {}
    cdef set waits, ends = set()
    cdef Stretch stretch
    cdef int alone = NO_STEP
    for step, uses in enumerate(uses_by_step):
        waits = set()
        if uses is None:
            waits, stretches, alone = set(ends), {}, step
        for view, is_written in uses or ():
            if (place := places.get(view)) is not None:
                if (stretch := stretches.get(place)) is None:
                    stretch = stretches[place] = Stretch()
                stretch.use(view, is_written, step, waits)
        waits = waits - {step, NO_STEP} or {alone} - {step, NO_STEP}
        ends -= waits
        ends.add(step)
        found.append(waits)
    return found


cdef list drop_implied(list waits_by_step):
    """Leave out each edge that the others imply."""
    cdef list found = [], ancestors = [], kept
    cdef object reached, back  # Bit k stands for the step k + 1 places before.
    for step, waits in enumerate(waits_by_step):
        kept, reached = [], 0
        for earlier in sorted(waits, reverse=True):
            back = step - earlier - 1
            if not reached >> back & 1:
                kept.append(earlier)
                if back < MOST_STEPS_BACK:
                    reached |= (ancestors[earlier] << 1 | 1) << back
        found.append(kept[::-1])
        ancestors.append(reached & NEAR_STEPS)
    return found


cdef bint is_number(object value) except -1:
    return type(value) is float or isinstance((<Fixed>value).source if type(value) is Fixed else value, numbers.Number)


@cython.final
cdef class Order:
    """Keeps the `waits` of a graph's launches true to their values."""

    cdef Reach reach  # None if they must be found again
    cdef list starts, ends  # of the stretches that hold arrays other than the inputs'
    cdef set apart, moved  # The inputs that shared no stretch when the waits were found, and those set since.

    cdef int hear_set(self, Slot slot, object old) except -1:
        """Most new values change no edge: a number, or an array that shares no memory, as the last did not."""
        if self.reach is None or (is_number(old) and is_number(slot.value)):
            return 0
        if (slot in self.apart and type(old) is Fixed and type(slot.value) is Fixed and (<Fixed>old).is_array
                and are_alike(&(<Fixed>old).array, &(<Fixed>slot.value).array)):
            self.moved.add(slot)
        else:
            self.reach = None
        return 0

    cdef bint is_current(self, set slots) except -1:
        if self.reach is None or (self.moved and not self.moved <= self.find_apart(slots)):
            return False
        self.moved.clear()
        return not self.reach.has_new_variables()

    cdef set find_apart(self, set slots):
        cdef list spans = []
        cdef set apart = set()
        for slot in slots:
            for fixed in (<Slot>slot).arrays:
                array = &(<Fixed>fixed).array
                if count_elements(array, array.rank):
                    spans.append((lowest_address(array), lowest_address(array) + span(array), slot))
        for stretch in join_spans(spans):
            start, end, slot = stretch[0]
            if len(stretch) == 1 and bisect.bisect_right(self.ends, start) == bisect.bisect_left(self.starts, end):
                apart.add(slot)
        return apart

    cdef int derive(self, list steps, set slots, Replay replay) except -1:
        """Give each launch its `waits`. If there is a `replay` yet, it hears of any change."""
        cdef Reach reach = Reach()
        cdef list scopes = [], spans, stretches, stretch, waits
        cdef dict places = {}
        cdef Launch launch
        self.reach = None
        gather_uses(reach, steps, scopes)
        spans = [((<View>view).start, (<View>view).end, view) for view in reach.views.values()]
        for place, stretch in enumerate(join_spans(spans)):
            if any([(<View>view).is_written for _, _, view in stretch]):
                places.update({view: place for _, _, view in stretch})
        for members, uses_by_step in scopes:
            for launch, positions in zip(members, drop_implied(find_waits(uses_by_step, places))):
                waits = [(<Launch>members[at]).index for at in positions]
                launch.depth = max([(<Launch>members[at]).depth + 1 for at in positions], default=0)
                if replay is not None and waits != launch.waits:
                    replay.changed_nodes()
                launch.waits = waits
        stretches = join_spans(reach.fixed)
        self.starts = [stretch[0][0] for stretch in stretches]
        self.ends = [max([end for _, end in stretch]) for stretch in stretches]
        self.apart, self.moved, self.reach = self.find_apart(slots), set(), reach
        return 0


cdef list gather_uses(Reach reach, list steps, list scopes):
    """Add the steps and their uses to `scopes`, and return all of those uses. A block is one step, with its body's."""
    cdef list uses_by_step = [], uses, inner
    cdef Launch launch
    for launch in steps:
        launch.why_alone = reach.why_alone(launch)
        uses = None if launch.why_alone else reach.list_uses(launch)
        if launch.body is not None:
            inner = gather_uses(reach, launch.body, scopes)
            uses = None if inner is None else uses + inner
        uses_by_step.append(uses)
    scopes.append((steps, uses_by_step))
    return None if None in uses_by_step else list(dict.fromkeys([use for uses in uses_by_step for use in uses]))
