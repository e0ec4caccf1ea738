"""Records a graph's launches and blocks, under the lock that its replays take too."""

cdef enum:
    MOST_NESTED_BLOCKS = 32


cdef class Recording(Recorder):
    cdef PyThread_type_lock mutex
    cdef unsigned long holder  # The thread that has the mutex, or 0.
    cdef bint must_close
    cdef list launches  # None once closed
    cdef list steps  # Those that are in no block.
    cdef list blocks  # The launch that began each one that is still open.
    cdef set slots
    cdef Fixer fixer
    cdef list unsettled  # The launches whose inputs have changed since they were last compared for overlap.
    cdef set with_textures  # The launches that have taken one.
    cdef Replay replay  # None while recording

    def __cinit__(self):
        self.mutex = PyThread_allocate_lock()
        if self.mutex == NULL:
            raise MemoryError()
        self.launches, self.slots, self.unsettled, self.with_textures = [], set(), [], set()
        self.steps, self.blocks, self.fixer = [], [], Fixer()

    def __dealloc__(self):
        if self.mutex != NULL:
            PyThread_free_lock(self.mutex)

    cdef int lock(self, bint even_if_closed=False) except -1:
        if not PyThread_acquire_lock(self.mutex, NOWAIT_LOCK):
            if self.holder == PyThread_get_thread_ident():
                raise LaunchError(
                    "A signal handler or a finalizer interrupted the Graph. Until that returns, it can only be closed.")
            with nogil:
                PyThread_acquire_lock(self.mutex, WAIT_LOCK)
        self.holder = PyThread_get_thread_ident()
        if self.launches is None and not even_if_closed:
            self.unlock()
            raise LaunchError("The Graph has been closed.")
        return 0

    cdef int unlock(self) except -1:
        try:
            if self.must_close:
                self.release()
        finally:
            self.holder = 0
            PyThread_release_lock(self.mutex)
        return 0

    cdef int release(self) except -1:
        raise NotImplementedError

    cdef object record(self, Code code, object owner, const Geometry* geometry, tuple args):
        cdef list found = []
        cdef Launch launch = Launch.__new__(Launch)
        self.lock()
        try:
            self.require_recording(code.name)
            launch.code, launch.owner = code, owner
            if geometry != NULL:
                launch.wanted = geometry[0]
            launch.values = self.fixer.fix_arguments(code, args, self.slots, found)
            return self.add(launch, {value for value in found if type(value) is Slot})
        finally:
            self.unlock()

    cdef int require_recording(self, str name) except -1:
        if self.replay is not None:
            raise LaunchError(f"{name}() cannot be recorded: the Graph's first replay ended its recording.")
        return 0

    cdef object add(self, Launch launch, set slots):
        """Check a launch, put it at the end of the innermost open block, and return its results."""
        launch.pack()
        cdef Launch first = self.launches[0] if self.launches else launch
        if launch.function.memory != first.function.memory:
            memory = "host" if first.function.memory == HOST else "device"
            other = "the rest of the Graph" if first.role == KERNEL else f"the Graph's flag, which is a {memory} array"
            raise LaunchError(f"{launch.code.name}() is compiled for another target than {other}.")
        results = results_of(launch.call)
        launch.keep_results(self.fixer)
        launch.index = len(self.launches)
        launch.has_several_inputs = sum([bool((<Slot>slot).arrays) for slot in slots]) > 1
        for slot in slots:
            (<Slot>slot).uses.append(launch)
        self.launches.append(launch)
        self.open_steps().append(launch)
        if launch.call.handles is not None:
            self.with_textures.add(launch)
        return results

    cdef list open_steps(self):
        return (<Launch>self.blocks[len(self.blocks) - 1]).body if self.blocks else self.steps

    cdef Launch add_test(self, Code code, object flag, Role role):
        cdef Launch test = Launch.__new__(Launch)
        test.code, test.role, test.values = code, role, (flag,)
        from_brackets(&test.wanted, 1, 1, 0)
        self.add(test, {flag} if type(flag) is Slot else set())
        return test

    def _open_block(self, flag, bint repeats, find_test):
        """Begin a block. `find_test` gives the function that tests a flag on the host, or one on a GPU."""
        cdef str name = "Graph.while_" if repeats else "Graph.if_"
        cdef Launch test
        self.lock()
        try:
            self.require_recording(name)
            if len(self.blocks) == MOST_NESTED_BLOCKS:
                raise LaunchError(f"{name}(): blocks can be nested only {MOST_NESTED_BLOCKS} deep.")
            self.fixer.call.subject = f"{name}(): the flag"
            flag = self.fixer.fix(flag, self.slots, [])
            memory = read_flag(name, flag).memory
            is_on_host = ((<Launch>self.launches[0]).function.memory if self.launches else memory) == HOST
            test = self.add_test(Code(name, find_test(is_on_host)), flag, WHILE_TEST if repeats else IF_TEST)
            test.body = []
            self.blocks.append(test)
            return test
        finally:
            self.unlock()

    def _close_block(self, Launch test not None, bint is_whole):
        """End a block. Unless it `is_whole`, forget it with all that is in it."""
        cdef bint is_kept = False
        self.lock(True)
        try:
            if test not in (self.blocks or ()):  # The graph was closed, or a block around this one was forgotten.
                return
            try:
                if is_whole and self.open_steps() is not test.body:
                    raise LaunchError(f"{test.code.name}(): this block ends before one that began inside it.")
                if is_whole and test.role == WHILE_TEST:
                    self.add_test(test.code, test.values[FLAG_POSITION], REPEAT_TEST)
                is_kept = is_whole
            finally:
                del self.blocks[self.blocks.index(test):]
                if not is_kept:
                    self.forget_from(test.index)
        finally:
            self.unlock()

    cdef int forget_from(self, int index) except -1:
        """Forget the last step that is open, which begins with the launch at `index`."""
        dropped = set(self.launches[index:])
        del self.launches[index:]
        self.open_steps().pop()
        self.with_textures -= dropped
        self.unsettled = [launch for launch in self.unsettled if launch not in dropped]
        for slot in self.slots:
            (<Slot>slot).uses = [launch for launch in (<Slot>slot).uses if launch not in dropped]
        return 0
