"""What a kernel does that its signature does not say, read from its PTX.

Each register is followed back to what it was computed from. A value that passes through memory or into
another function is lost from sight.
"""

import functools
import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from cuda_mdspan._reflect.ptx import reach

_FUNCTION = re.compile(r"(?ms)^[^\n/]*\.(?:entry|func)\s+(?:\([^)]*\)\s*)?([\w$]+)[^;{]*\{$(.*?)^\}$")
# fold.cuh leaves this comment, which is read as an instruction.
_FOLD = "// cuda_mdspan_fold"
_INSTRUCTION = re.compile(r"(?m)(?:^|[;{])\s*(?:@\S+\s+)?([a-z]\w*)([\w.:]*)\s([^;]*)(?=;)")
_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}|[^,\s]+")
_REGISTER = re.compile(r"%[\w.]+")
_ADDRESS = re.compile(r"\[([%\w$.]+)(?:\+(\d+))?")
_WITHOUT_RESULT = ("st", "red", "fold", "call", "bar", "sust", "sured", "cp")
_READS_MEMORY = ("ld", "ldu", "atom", "tex", "suld")
# The operands from which an instruction passes a pointer on. Other uses, as in `p & 15`, give numbers.
_POINTER_OPERANDS = {"mov": [1], "cvta": [1], "add": [1, 2], "sub": [1], "mad": [3], "selp": [1, 2]}


class Habits(NamedTuple):
    """Says how a kernel loops and writes. The defaults are for one whose code cannot be read.

    A pointer is given as the position of a parameter and an offset within that, as in "2+16".
    """

    #: Whether a grid of fewer threads than elements still does all the work, as in a grid-stride loop.
    loops: bool = False
    writes_surfaces: bool = False
    #: The outputs of transform_reduce.
    folded: Sequence[str] = ()
    #: Where it changes what was there, as atomics and `+=` do, and where it stores regardless of that.
    updated: Sequence[str] = ()
    overwritten: Sequence[str] = ()
    #: Whether it has an atomic or a transform_reduce whose pointer could not be followed.
    has_lost_update: bool = False

    def accumulates(self, position: int, offset: int) -> bool:
        """Tell whether what the kernel leaves behind a pointer depends on what was there."""
        place = f"{position}+{offset}"
        is_updated = self.has_lost_update or place in self.updated
        return place in self.folded or (is_updated and place not in self.overwritten)


class _Instruction(NamedTuple):
    opcode: str
    modifiers: str
    text: str
    #: The registers in each operand.
    operands: list[list[str]]
    results: list[str]
    inputs: list[str]
    #: The register or symbol in its brackets, if it has any.
    address: str


def read_habits(ptx: str, kernel: str) -> Habits:
    """Follow the function `kernel` and all that it may call."""
    code = _reached_code(ptx, kernel)
    surfaces = any(each.opcode in ("sust", "sured") for each in code)
    return Habits(_loops_over_grid(code), surfaces, *_find_writes(code, kernel))


def only_adds(ptx: str, kernel: str) -> bool:
    """Tell whether a kernel reduces, and the `op` of each of its reductions compiled to one addition."""
    code = _reached_code(ptx, kernel) if _FOLD in ptx else []

    def is_sum(result: list[str] | None = None, *operands: list[str]) -> bool:
        steps = [each for each in code if result and each.results == result]
        is_plain = len(steps) == 1 and re.fullmatch(r"add(\.rn|\.ftz)*\.[fsu]\d+", "".join(steps[0][:2]))
        return bool(is_plain) and all(operands) and sorted(steps[0].operands[1:]) == sorted(operands)

    folds = [each for each in code if each.opcode == "fold"]
    return bool(folds) and all(is_sum(*each.operands[1:]) for each in folds)


def _reached_code(ptx: str, kernel: str) -> list[_Instruction]:
    bodies = function_bodies(ptx)
    reached = [kernel] if kernel in bodies else []
    for name in reached:
        reached += (set(re.findall(r"[\w$]+", bodies[name])) & bodies.keys()).difference(reached)
    # Each function has its own registers, so their names get its number.
    renamed = (re.sub(r"%[a-z]+\d+", rf"\g<0>.{at}", bodies[name]) for at, name in enumerate(reached))
    return [instruction for body in renamed for instruction in _parse(body)]


@functools.lru_cache(maxsize=1)  # A module's kernels are often asked about in turn.
def function_bodies(ptx: str) -> dict[str, str]:
    return dict(_FUNCTION.findall(ptx))


def _parse(body: str) -> Iterator[_Instruction]:
    code = re.sub(r"//.*|\.loc\b.*", "", body.replace(_FOLD, "fold"))
    for opcode, modifiers, text in _INSTRUCTION.findall(code):
        operands = [*map(_REGISTER.findall, _OPERAND.findall(text))]
        results = operands[0] if operands and opcode not in _WITHOUT_RESULT else []
        inputs = [register for operand in operands[bool(results) :] for register in operand]
        address = found[1] if (found := _ADDRESS.search(text)) else ""
        yield _Instruction(opcode, modifiers, text, operands, results, inputs, address)


def _loops_over_grid(code: list[_Instruction]) -> bool:
    """Look for a counter that grows by a step made of gridDim.x. Any other use of that proves nothing."""
    computations = [each for each in code if each.results and each.opcode not in (*_READS_MEMORY, "setp")]
    edges = defaultdict[str, list[str]](list)
    for each in computations:
        for register in each.inputs:
            edges[register] += each.results
    steps, blocks = reach(["%nctaid.x"], edges), reach(["%ctaid.x"], edges)
    for each in computations:
        if each.opcode in ("add", "sub", "mad") and steps.intersection(each.inputs):
            cycle = reach(each.results, edges).intersection(each.inputs)
            if cycle and steps.intersection(each.inputs) - cycle:
                return True
    # More blocks would not help a kernel that knows its grid, and whose blocks' numbers lead to no data.
    uses = (each for each in code if each.opcode in _READS_MEMORY or not each.results)
    return len(steps) > 1 and not any(blocks.intersection(each.inputs) for each in uses)


def _find_writes(code: list[_Instruction], kernel: str) -> tuple[list[str], list[str], list[str], bool]:
    """Find the last four fields of Habits. A set of pointers is a mask of their bits."""
    edges, loaded = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for each in code:
        for at in _POINTER_OPERANDS.get(each.opcode, ()):
            for register in each.operands[at]:
                edges[register] += each.results
    for register, place in _parameter_loads(code, kernel):
        loaded[place].append(register)
    pointers = defaultdict[str, int](int)
    for number, registers in enumerate(loaded.values()):
        for register in reach(registers, edges):
            pointers[register] |= 1 << number

    contents, has_lost_update = _find_contents(code, pointers), False
    folded = updated = overwritten = 0
    for each in code:
        target = pointers[each.address]
        if each.opcode == "st":
            kept = _any_of(contents.get(register, 0) for register in each.operands[1])
            updated, overwritten = updated | target & kept, overwritten | target & ~kept
        elif each.opcode in ("fold", "atom", "red") and not re.search("exch|shared", each.modifiers):
            updated, folded = updated | target, folded | target * (each.opcode == "fold")
            has_lost_update |= not target

    def places(mask: int) -> list[str]:
        return [place for number, place in enumerate(loaded) if mask >> number & 1]

    return places(folded), places(updated), places(overwritten), has_lost_update


def _parameter_loads(code: list[_Instruction], kernel: str) -> Iterator[tuple[str, str]]:
    """Find the registers that get 64 bits of the kernel's parameters, and from where."""
    aliases = {
        each.results[0]: each.text.split()[-1]
        for each in code
        if each.opcode == "mov" and "_param_" in each.text
    }
    for each in code:
        if (
            each.opcode == "ld"
            and re.match(r"\.param.*64$", each.modifiers)
            and (found := _ADDRESS.search(each.text))
        ):
            function, _, position = aliases.get(found[1], found[1]).rpartition("_param_")
            for at, register in enumerate(each.results if function == kernel else ()):
                yield register, f"{position}+{int(found[2] or 0) + 8 * at}"


def _find_contents(code: list[_Instruction], pointers: dict[str, int]) -> dict[str, int]:
    """For each register, find the pointers on whose contents it depends whichever way the code goes."""
    definitions = [each for each in code if each.results]
    contents = {register: -1 for each in definitions for register in each.results}
    has_changed = True
    while has_changed:
        has_changed = False
        for opcode, _, _, operands, results, inputs, address in definitions:
            if opcode in _READS_MEMORY:
                mask = pointers[address]
            elif opcode == "selp":
                first, second = (_any_of(contents.get(each, 0) for each in operands[at]) for at in (1, 2))
                mask = first & second
            else:
                mask = _any_of(contents.get(each, 0) for each in inputs)
            for register in results:
                has_changed |= contents[register] & ~mask != 0
                contents[register] &= mask
    return contents


def _any_of(masks: Iterable[int]) -> int:
    return functools.reduce(operator.or_, masks, 0)
