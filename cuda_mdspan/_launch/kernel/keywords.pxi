"""Takes a template's arguments out of a call's keywords. They choose another kernel, which gets the rest."""


cdef class Templated(Code):
    """A subclass whose kernel may be a template provides `_template_keywords` and `_with_template_arguments`."""

    cdef tuple template_names  # None until a call has used keywords.
    cdef tuple plain_keywords  # The last that had none of those. Each place in a program has its own constant.
    cdef dict chosen  # The kernel for each set of template arguments, which this keeps alive.

    def _template_keywords(self):
        return ()

    @cython.final
    cdef inline tuple arrange(self, Values args, tuple keywords, Borrowed* kernel):
        """Do as `by_position`, and replace `kernel` if the keywords choose another."""
        if keywords is self.plain_keywords or not self.has_template_keyword(keywords):
            return self.by_position(args, keywords)
        return self.choose_kernel(args, keywords, kernel)

    @cython.final
    cdef bint has_template_keyword(self, tuple keywords) except -1:
        cdef bint found = False
        if self.template_names is None:
            names = tuple(map(sys.intern, self._template_keywords()))
            self.chosen, self.template_names = self.chosen or {}, names
        for keyword in keywords if self.template_names else ():
            if keyword in self.template_names:
                found = True
            elif keyword not in self.find_positions():
                raise _argument_errors.unknown_keyword(self.name, keyword, self.names, self.template_names)
        if not found:
            self.plain_keywords = keywords
        return found

    @cython.final
    cdef tuple choose_kernel(self, Values args, tuple keywords, Borrowed* kernel):
        cdef list given = []
        cdef dict rest = {}
        for index, keyword in enumerate(keywords):
            value = <object>args.items[args.count + index]
            if keyword in self.template_names:
                given += (keyword, value, type(value))  # 1 and True are other arguments, though they are equal.
            else:
                rest[keyword] = value
        try:
            chosen = self.chosen.get(key := tuple(given))
        except TypeError:  # A size that torch is tracing cannot be hashed.
            chosen = key = None
        if chosen is None:
            chosen = self._with_template_arguments(dict(zip(given[::3], given[1::3])))
            chosen = self.chosen.setdefault(key or chosen, chosen)
        kernel[0] = <Borrowed>chosen
        if rest:
            return (<Code>chosen)._by_position(to_tuple(args), rest)
        self.find_positions()  # Any keyword lets a call leave out the integers that follow from its shapes.
        return to_tuple(args) + (left_out,) * (len(self.names) - args.count)

    cpdef tuple _bind(self, tuple args, dict keywords):
        """Return the kernel that a call's keywords choose, and its arguments by position."""
        cdef Borrowed kernel = <Borrowed>self
        cdef tuple values = args + tuple(keywords.values())
        if keywords:
            args = self.arrange(Values(PySequence_Fast_ITEMS(values), len(args)), tuple(keywords), &kernel)
        return <object>kernel, args
