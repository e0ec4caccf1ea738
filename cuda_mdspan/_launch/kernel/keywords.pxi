"""Takes a template's arguments out of a call's keywords. They choose another kernel, which gets the rest."""


cdef class Templated(Code):
    """A subclass whose kernel may be a template provides `_template_keywords` and `_with_template_arguments`."""

    cdef tuple template_names  # None until a call has used keywords.
    cdef tuple plain_keywords  # The last that had none of those. Each place in a program has its own constant.
    cdef dict chosen  # The kernel for each set of template arguments.

    def _template_keywords(self):
        return ()

    @cython.final
    cdef inline Code choose_kernel(self, Values args, tuple keywords):
        """Return the kernel that is to run a call. `args` and `keywords` are as for `by_position`."""
        return self if keywords is self.plain_keywords else self.look_up_kernel(args, keywords)

    @cython.final
    cdef Code look_up_kernel(self, Values args, tuple keywords):
        cdef list given = []
        if self.template_names is None:
            self.chosen, self.template_names = {}, tuple(map(sys.intern, self._template_keywords()))
        for index, keyword in enumerate(keywords if self.template_names else ()):
            if keyword in self.template_names:
                value = <object>args.items[args.count + index]
                # 1 and True are other arguments, though they are equal. So are 0.0 and -0.0.
                is_zero = classify(value).category in (PYTHON_FLOAT, NUMPY_SCALAR) and value == 0
                given += (keyword, value, repr(value) if is_zero else type(value))
            elif keyword not in self.find_positions():
                raise _argument_errors.unknown_keyword(self.name, keyword, self.names, self.template_names)
        if not given:
            self.plain_keywords = keywords
            return self
        try:
            chosen = self.chosen.get(key := tuple(given))
        except TypeError:  # A size that torch is tracing cannot be hashed.
            chosen = key = None
        if chosen is None:
            chosen = self._with_template_arguments(dict(zip(given[::3], given[1::3])))
            if key is not None:
                self.chosen[key] = chosen
        return chosen

    @cython.final
    cdef inline tuple arrange(self, Values args, tuple keywords, Code chosen):
        """Put a call's arguments by position for the kernel that it chose, without the template's."""
        return self.by_position(args, keywords) if keywords is self.plain_keywords else self.leave_out_template(
            args, keywords, chosen)

    @cython.final
    cdef tuple leave_out_template(self, Values args, tuple keywords, Code chosen):
        cdef dict rest = {
            keyword: <object>args.items[args.count + index]
            for index, keyword in enumerate(keywords) if keyword not in self.template_names}
        if rest:
            values = to_tuple(args) + tuple(rest.values())
            return chosen.by_position(Values(PySequence_Fast_ITEMS(values), args.count), tuple(rest))
        self.find_positions()  # Any keyword lets a call leave out the integers that follow from its shapes.
        return to_tuple(args) + (left_out,) * (len(self.names) - args.count)

    cpdef tuple _bind(self, tuple args, dict keywords):
        """Return the kernel that a call's keywords choose, and its arguments by position."""
        if not keywords:
            return self, args
        cdef tuple values = args + tuple(keywords.values()), names = tuple(keywords)
        cdef Values given = Values(PySequence_Fast_ITEMS(values), len(args))
        chosen = self.choose_kernel(given, names)
        return chosen, self.arrange(given, names, chosen)
