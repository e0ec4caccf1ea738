"""Numbers names and expressions once for all kernels, so that a launcher can hold them before it knows its kernel's."""

cdef enum:
    ELLIPSIS = 0  # The symbol of "...".

cdef enum Operation:  # The first five are `OPERATORS` in _model/expressions.py.
    ADD
    SUBTRACT
    MULTIPLY
    DIVIDE
    DIVIDE_UP
    LOAD  # The value so far waits on a stack, and the operand takes its place.

cdef enum Operand:
    A_NUMBER
    A_NAME
    THE_VALUE_SO_FAR  # The left operand then comes from the stack.

# One operation on the value so far.
cdef struct Step:
    Operation operation
    Operand operand
    int64_t number  # or the name's symbol

cdef list symbol_names = ["..."]
cdef dict symbols = {"...": ELLIPSIS}
cdef vector[vector[Step]] programs  # The steps of each symbol. A name has none.
programs.resize(1)


cdef int symbol_of(str text) except -1:
    """Find the symbol of a name, or of an expression as `read_extent` spells it."""
    cdef vector[Step] steps
    if (symbol := symbols.get(text)) is not None:
        return symbol
    if _expressions.is_computed(text):
        add_steps(steps, LOAD, _expressions.parse(text))
    if text not in symbols:  # Another thread may have run meanwhile.
        programs.push_back(steps)
        symbol_names.append(text)
        symbols[text] = len(symbol_names) - 1
    return symbols[text]


cdef int add_steps(vector[Step]& steps, Operation operation, object operand) except -1:
    if type(operand) is int:
        steps.push_back(Step(operation, A_NUMBER, operand))
    elif type(operand) is str:
        steps.push_back(Step(operation, A_NAME, symbol_of(operand)))
    else:
        add_steps(steps, LOAD, operand[1])
        add_steps(steps, _expressions.OPERATORS.index(operand[0]), operand[2])
        if operation != LOAD:
            steps.push_back(Step(operation, THE_VALUE_SO_FAR, 0))
    return 0


cdef inline bint is_expression(int symbol) noexcept:
    return not programs[symbol].empty()
