"""What a kernel's name stands for: one function, or the instantiations of a template."""

cdef LeftOut left_out = LeftOut()


@cython.final
cdef class Instances:
    """`instantiate` maps a tuple of Traits to a Function. `needs_shape` has a flag for each argument."""

    cdef object instantiate, find_names
    cdef bytes needs_shape
    cdef list functions
    cdef unordered_map[string, size_t] by_traits

    def __init__(self, instantiate, needs_shape, find_names):
        self.instantiate, self.find_names = instantiate, find_names
        self.needs_shape, self.functions = bytes(needs_shape), []

    cdef bint wants_shape(self, int index) noexcept:
        return index < len(self.needs_shape) and self.needs_shape[index]

    cdef Function find(self, Call call):
        """Find or compile the instantiation for a call that has been read with no plan."""
        cdef Traits* traits
        cdef int index = 0
        call.traits.resize(call.count * sizeof(Traits))
        try:
            for index in range(call.count):
                traits = <Traits*>call.traits.data() + index
                find_traits(&call.arguments[index], traits)
                if self.wants_shape(index):
                    call.traits.append(<char*>call.arguments[index].array.shape, traits.rank * sizeof(int64_t))
        except Refusal as refusal:
            call.refuse(index, refusal)
        found = self.by_traits.find(call.traits)
        if found != self.by_traits.end():
            return <Function>self.functions[dereference(found).second]
        cdef Function function = self.instantiate(tuple([
            describe_traits(&call.arguments[index], self.wants_shape(index)) for index in range(call.count)]))
        self.functions.append(function)
        self.by_traits[call.traits] = len(self.functions) - 1
        return function


cdef class Code:
    """It chooses the function for each call, and puts keywords in their places."""

    cdef readonly str name
    """The name that `get_kernel` was given, or an instantiation's full name."""
    cdef readonly Function _function  # None for a template
    cdef Instances instances
    cdef object find_code  # for a kernel of a lazy module, which has neither until then
    cdef tuple names  # of the parameters, once a call has used keywords
    cdef dict positions
    cdef set agreeing  # The instantiations whose parameters have been seen to have those names.

    def __init__(self, str name not None, code):
        self.name = name
        self.adopt(code)

    cdef int adopt(self, code) except -1:
        if isinstance(code, Instances):
            self.instances = code
        elif isinstance(code, Function):
            self._function = code
        else:
            self.find_code = code
        return 0

    cpdef _resolve(self):
        if self.find_code is not None:
            code = self.find_code()
            if self.find_code is not None:  # Another thread may have come first.
                self.find_code = None
                self.adopt(code)

    @property
    def _is_resolved(self):
        return self.find_code is None

    cdef Function choose(self, Call call):
        """Return the function for `call.values`, and leave them bound to its plan and read."""
        if self._function is not None:
            bind(call, self._function.plan)
            read_arguments(call, 0, call.count)
            return self._function
        if self.find_code is not None:
            self._resolve()
            return self.choose(call)
        if self.instances is None:
            raise ArgumentError("A kernel comes from Module.get_kernel or Kernel.from_core.")
        call.template = self
        read_without_plan(call, call.values)
        return self.choose_for_read(call)

    @cython.final
    cdef Function choose_for_read(self, Call call):
        """Do as `choose` for a call that has been read already, with no plan if this is a template."""
        if unlikely(self.find_code is not None):
            self._resolve()
        cdef Function function = self._function
        if function is None:
            call.template, function = self, self.instances.find(call)
            if self.positions is not None and function not in self.agreeing:
                self.check_names(function)
        # A struct's fields are other leaves than the struct, and are yet to be read.
        cdef bint has_fields = function.plan.has_fields or (call.plan is not None and call.plan.has_fields)
        if function.plan is not call.plan:
            bind(call, function.plan)
            read_arguments(call, 0, call.count if has_fields else 0)
        return function

    def _parameter_names(self):
        self._resolve()
        if self._function is not None:
            return tuple([parameter.name for parameter in self._function.plan.signature.with_names()])
        return () if self.instances is None else tuple(self.instances.find_names())

    @cython.final
    cdef dict find_positions(self):
        if self.positions is None:
            names = self._parameter_names()
            self.names, self.agreeing = names, set()
            self.positions = {sys.intern(name): at for at, name in enumerate(names) if name and names.count(name) == 1}
        return self.positions

    cdef int check_names(self, Function function) except -1:
        """Refuse a specialization that names its parameters otherwise than the template, which binds keywords."""
        for at, parameter in enumerate(function.plan.signature.with_names()):
            if self.positions.get(parameter.name, at) != at:
                raise ArgumentError(
                    f"{function.name}() has its parameter {parameter.name} in another place than its template "
                    "has, so keywords are ambiguous. Give the template arguments to get_kernel.")
        self.agreeing.add(function)
        return 0

    @cython.final
    cdef tuple by_position(self, Values args, tuple keywords):
        """Put keywords in their places. `args` holds the positional arguments, and after its end a value for each."""
        cdef dict positions = self.find_positions()
        cdef Py_ssize_t index, count = len(self.names)
        cdef list values = [<object>args.items[index] if index < args.count else left_out for index in range(count)]
        for index, keyword in enumerate(keywords):
            if (position := positions.get(keyword)) is None:
                raise _argument_errors.unknown_keyword(self.name, keyword, self.names)
            if position < args.count:
                raise ArgumentError(f"{self.name}() got multiple values for argument {keyword!r}.")
            values[position] = <object>args.items[args.count + index]
        return tuple(values)
