"""Numbers names and expressions once for all kernels, so that a launcher can hold them before it knows its kernel's."""

cdef enum:
    ELLIPSIS = 0  # The symbol of "...".

cdef enum Operation:  # The first five are `OPERATORS` in _model/expressions.py.
    ADD
    SUBTRACT
    MULTIPLY
    DIVIDE
    DIVIDE_UP
    PUSH_NUMBER
    PUSH_NAME

cdef struct Step:
    Operation operation
    int64_t operand  # A number or a symbol.

cdef list symbol_names = ["..."]
cdef dict symbols = {"...": ELLIPSIS}
cdef vector[vector[Step]] programs  # For each symbol, its expression in postfix order. A name has no steps.
programs.resize(1)


cdef int symbol_of(str text) except -1:
    """Find the symbol of a name, or of an expression as `read_extent` spells it."""
    cdef vector[Step] steps
    if (symbol := symbols.get(text)) is not None:
        return symbol
    if _expressions.is_computed(text):
        add_steps(steps, _expressions.parse(text))
    if text not in symbols:  # Another thread may have run meanwhile.
        programs.push_back(steps)
        symbol_names.append(text)
        symbols[text] = len(symbol_names) - 1
    return symbols[text]


cdef int add_steps(vector[Step]& steps, object expression) except -1:
    if type(expression) is tuple:
        add_steps(steps, expression[1])
        add_steps(steps, expression[2])
        steps.push_back(Step(_expressions.OPERATORS.index(expression[0]), 0))
    elif type(expression) is int:
        steps.push_back(Step(PUSH_NUMBER, expression))
    else:
        steps.push_back(Step(PUSH_NAME, symbol_of(expression)))
    return 0


cdef inline bint is_expression(int symbol) noexcept:
    return not programs[symbol].empty()
