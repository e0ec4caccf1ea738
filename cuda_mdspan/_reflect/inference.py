"""Works out a template's arguments from its pattern and the traits of a call's arguments.

A mistake here cannot give a wrong result: the instantiation's real signature checks the call as usual.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from cuda_mdspan._model.elements import Element, Kind, cxx_name
from cuda_mdspan._model.traits import Sort, Traits
from cuda_mdspan._reflect.names import for_display, split_template
from cuda_mdspan._reflect.patterns import Pattern
from cuda_mdspan._reflect.reflection import VIEW_LAYOUT

# The header that declares each name that inference may write.
_HEADERS = {
    "__half": "cuda_fp16.h",
    "__nv_bfloat16": "cuda_bf16.h",
    "__nv_fp8": "cuda_fp8.h",
    "cuda::std::complex": "cuda/std/complex",
    "cuda::std::layout": "cuda/std/mdspan",
    "cuda_mdspan::layout": "cuda_mdspan/mdspan.cuh",
}

_PROMOTION = (Kind.BOOL, Kind.INT, Kind.UINT, Kind.FLOAT, Kind.COMPLEX)


class Conflict(Exception):
    """Two arguments want different things of one template argument."""

    def __init__(self, position: int, first: tuple[int, str], second: tuple[int, str]) -> None:
        self.position, self.first, self.second = position, first, second


class _Clue(NamedTuple):
    """One argument's say about one template argument, which plays `role` in that argument's type."""

    role: str
    argument: int
    traits: Traits
    value: str | None = None


def headers_for(names: Sequence[str]) -> list[str]:
    """What the template arguments in `names` need, and the source may not have included."""
    return [header for word, header in _HEADERS.items() if any(word in name for name in names)]


def open_positions(pattern: Pattern) -> set[int]:
    return {int(position) for text in pattern.parameters for position in re.findall(r"\$(\d+)", text)}


def needs_shape(parameter: str) -> bool:
    """Whether a static extent of this parameter is a template argument."""
    name, arguments = split_template(parameter)
    if arguments and name.endswith("mdspan"):
        name, arguments = split_template(arguments[1])
    return name.endswith(("::extents", "::span")) and any("$" in text for text in (arguments or ())[1:])


def infer(pattern: Pattern, call: Sequence[Traits], *, allow_const: bool) -> dict[int, str]:
    """The template arguments that the call settles, by position. Raises Conflict."""
    clues: dict[int, list[_Clue]] = defaultdict(list)
    for argument, (parameter, traits) in enumerate(zip(pattern.parameters, call, strict=True), 1):

        def note(
            hole: str, role: str, value: str | None = None, a: int = argument, t: Traits = traits
        ) -> None:
            if re.fullmatch(r"\$\d+", hole):
                clues[int(hole[1:])].append(_Clue(role, a, t, value))

        if traits.sort is Sort.ARRAY:
            _match_array(parameter, traits, note)
        elif traits.sort is not Sort.OTHER:
            _match_element(parameter, traits.element, "scalar", note)
    small = all(traits.fits_int32 for traits in call if traits.sort is Sort.ARRAY)
    settled = {position: _settle(position, found, small, allow_const) for position, found in clues.items()}
    values = {position: text for position, text in settled.items() if text is not None}
    # An accessor is named after its element type, which may be open too.
    return {
        position: re.sub(r"\$(\d+)", lambda hole: values.get(int(hole[1]), "void"), text)
        for position, text in values.items()
    }


def _match_element(text: str, element: Element, role: str, note: Callable[..., None]) -> None:
    text = for_display(text)
    if text.startswith("const "):
        text, role = text.removeprefix("const "), "const element"
    name, arguments = split_template(text)
    if name.endswith("::complex") and arguments:
        halved = Element(Kind.FLOAT, element.size // 2) if element.kind is Kind.COMPLEX else element
        text, element, role = arguments[0], halved, "scalar" if role == "scalar" else "const element"
    # A Buffer's bytes have no type to offer.
    if element.kind is not Kind.BYTE and (type_name := cxx_name(element)):
        note(text, role, type_name)


def _match_array(parameter: str, traits: Traits, note: Callable[..., None]) -> None:
    name, arguments = split_template(parameter)
    if parameter.endswith("*"):
        _match_element(parameter[:-1], traits.element, "element", note)
    elif arguments is None:
        if type_name := cxx_name(traits.element):
            note(parameter, "array", f"a rank-{traits.rank} array of {type_name}")
    elif name == "cuda::std::span":
        _match_element(arguments[0], traits.element, "element", note)
        if traits.shape:
            note(arguments[1], "number", str(traits.shape[0]))
    elif name.endswith("mdspan") and len(arguments) == 4:
        element, extents, layout, accessor = arguments
        _match_element(element, traits.element, "element", note)
        note(layout, "layout")
        note(accessor, "accessor", f"cuda::std::default_accessor<{element}>")
        # A vector type takes the place of the array's last axis.
        is_vector = re.search(r"[a-z6][1-4](_\d\da)?( const)?$", element) and "$" not in element
        folds = bool(is_vector) and traits.element.kind not in (Kind.RECORD, Kind.COMPLEX)
        _match_extents(extents, traits, max(traits.rank - folds, 0), note)


def _match_extents(text: str, traits: Traits, rank: int, note: Callable[..., None]) -> None:
    name, arguments = split_template(text)
    if arguments is None:
        note(text, "extents", f"of rank {rank}")
        return
    note(arguments[0], "index")
    if name == "all_dynamic":
        note(arguments[1], "number", str(rank))
    elif traits.shape is not None:
        # With too few axes any extent will do, and the launch then refuses the rank.
        for axis, hole in enumerate(arguments[1:]):
            note(hole, "number", str(traits.shape[axis] if axis < rank else 1))


def _agreed(position: int, clues: list[_Clue]) -> str:
    first = clues[0]
    for clue in clues:
        if clue.value != first.value:
            raise Conflict(position, (first.argument, str(first.value)), (clue.argument, str(clue.value)))
    return str(first.value)


def _layout(clues: list[_Clue]) -> str:
    if all(clue.traits.c_contiguous for clue in clues):
        return "cuda::std::layout_right"
    return "cuda::std::layout_left" if all(clue.traits.f_contiguous for clue in clues) else VIEW_LAYOUT


def _settle(position: int, clues: list[_Clue], small: bool, allow_const: bool) -> str | None:
    """Arrays decide first, then scalars that have a type, then Python's numbers."""

    def having(*roles: str) -> list[_Clue]:
        return [clue for clue in clues if clue.role in roles]

    is_const = allow_const and any(not clue.traits.writable for clue in having("element", "array"))
    const = "const " * is_const
    small &= all(clue.traits.element.size <= 4 for clue in having("scalar"))
    index = "int" if small else "cuda::std::int64_t"
    if found := having("element", "const element", "array"):
        agreed, traits = _agreed(position, found), found[0].traits
        if found[0].role != "array":
            return const + agreed
        extents = f"cuda::std::dextents<{index}, {traits.rank}>"
        return f"cuda::std::mdspan<{const}{cxx_name(traits.element)}, {extents}, {_layout(found)}>"
    if found := having("number", "accessor"):
        return _agreed(position, found)
    if found := having("extents"):
        return f"cuda::std::dextents<{index}, {_agreed(position, found).removeprefix('of rank ')}>"
    if having("index"):
        return index
    if found := having("layout"):
        return _layout(found)
    if typed := [clue for clue in clues if clue.traits.sort is Sort.TYPED_NUMBER]:
        return _agreed(position, typed)
    return max(
        clues, key=lambda clue: (_PROMOTION.index(clue.traits.element.kind), clue.traits.element.size)
    ).value
