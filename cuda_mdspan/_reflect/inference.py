"""Works out a template's arguments from its pattern and the traits of a call's arguments.

A mistake here cannot give a wrong result: the instantiation's real signature checks the call as usual.
"""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cuda_mdspan._model.elements import VECTORS, Element, Kind, cxx_name
from cuda_mdspan._model.signature import Field, Form, Layout, Mapping, Parameter
from cuda_mdspan._model.traits import Sort, Traits
from cuda_mdspan._reflect.patterns import HOLE, Pattern, holes_in
from cuda_mdspan._reflect.reflection import VIEW_LAYOUT, split_layout
from cuda_mdspan._reflect.samplers import SAMPLER, sampler_arguments
from cuda_mdspan._reflect.types import DYNAMIC_EXTENT, POINTER, Type

_PROMOTION = (Kind.BOOL, Kind.INT, Kind.UINT, Kind.FLOAT, Kind.COMPLEX)
_ARRAYS = (Sort.ARRAY, Sort.OUTPUT)


class Conflict(Exception):
    """Two arguments want different things. Its `args` are the template argument's position, and what."""


class _Deduction(NamedTuple):
    """What one argument says of one template argument, which plays `role` in that argument's type."""

    argument: int
    traits: Traits
    role: str
    value: str | None

    def __str__(self) -> str:
        return f"{self.value} from argument {self.argument}"


# A part of a parameter's type, its role there, and its value for an argument.
_Matches = Iterator[tuple[Type, str, str | None]]


def needs_shape(parameter: Type) -> bool:
    """Whether a static extent of this parameter is a template argument."""
    parameter = _held(parameter)
    part = parameter.arguments[1] if _is_mdspan(parameter) else parameter
    return part.name.endswith(("::extents", "::span")) and any(map(holes_in, part.arguments[1:]))


def infer(pattern: Pattern, call: Sequence[Traits], *, allow_const: bool) -> dict[int, str]:
    """The template arguments that the call settles, by position. Raises Conflict."""
    parameters = list(map(_held, pattern.parameters))
    deductions: dict[int, list[_Deduction]] = defaultdict(list)
    for argument, (parameter, traits) in enumerate(zip(parameters, call, strict=True), 1):
        for part, role, value in _match(parameter, traits):
            if part.name == HOLE:
                deductions[_position(part)].append(_Deduction(argument, traits, role, value))
    small = all(map(_fits_int32, call))
    values = {at: _settle(at, found, small, allow_const) for at, found in deductions.items()}
    # An accessor is named after its element type, which may be open too.
    for parameter, traits in zip(parameters, call, strict=True):
        if _is_mdspan(parameter) and traits.sort in _ARRAYS and parameter.arguments[3].name == HOLE:
            element = _fill(parameter.arguments[0], values).spell()
            values[_position(parameter.arguments[3])] = f"cuda::std::default_accessor<{element}>"
    return values


def declared_parameter(parameter: Type, name: str | None) -> Parameter:
    """As much as shapes can be checked against before any instantiation: a rank, static extents and names."""
    unknown = Parameter(str(parameter), 0, Form.UNKNOWN, Element(Kind.OPAQUE, 1), "", name=name)
    if not _is_mdspan(parameter := _held(parameter)):
        return unknown
    _, extents, layout, _ = parameter.arguments
    sizes = [each.number for each in extents.arguments[1:]]
    if extents.name == "all_dynamic" and sizes[0] is not None:
        sizes = [None] * sizes[0]
    elif not extents.name.endswith("::extents"):
        return unknown
    static = tuple(None if size == DYNAMIC_EXTENT else size for size in sizes)
    mapping = Mapping(Layout.SIGNED, static, "", 0, True, Field(), (), (), Field())
    return dataclasses.replace(unknown, form=Form.MDSPAN, mapping=mapping, axes=split_layout(layout)[1])


def trial_calls(pattern: Pattern) -> Iterator[tuple[Traits, ...]]:
    """Calls for which most templates can be instantiated."""
    inner = {at for each in pattern.parameters if each.name != HOLE for at in holes_in(each)}
    for kind, rank in (Kind.FLOAT, 1), (Kind.FLOAT, 2), (Kind.FLOAT, 3), (Kind.INT, 1), (Kind.INT, 0):
        array = Traits(Sort.ARRAY, Element(kind, 4), rank, True, True, True, True, (2,) * rank)
        number = Traits(Sort.TYPED_NUMBER, array.element)
        are_numbers = (
            each.name == HOLE and (not rank or _position(each) in inner) for each in pattern.parameters
        )
        yield tuple(number if is_number else array for is_number in are_numbers)


def _held(parameter: Type) -> Type:
    return parameter.arguments[0] if parameter.name == "cuda::std::optional" else parameter


def _has_rank(traits: Traits) -> bool:
    return traits.sort is Sort.ARRAY or traits.shape is not None or traits.rank > 0


def _fits_int32(traits: Traits) -> bool:
    """An output whose shape is open may be far larger than any input."""
    if traits.sort is Sort.OUTPUT:
        return traits.shape is not None and max((math.prod(traits.shape), *traits.shape)) < 2**31
    return traits.fits_int32 or traits.sort is not Sort.ARRAY


def _position(hole: Type) -> int:
    return int(hole.arguments[0].name)


def _fill(part: Type, values: dict[int, str]) -> Type:
    if part.name == HOLE:
        return Type(values.get(_position(part), "void"), cv=part.cv)
    return part._replace(arguments=tuple(_fill(each, values) for each in part.arguments))


def _is_mdspan(part: Type) -> bool:
    return part.name.endswith("mdspan") and len(part.arguments) == 4


def _match(parameter: Type, traits: Traits) -> _Matches:
    if parameter.name == SAMPLER or traits.sort is Sort.TEXTURE:
        yield from _match_sampler(parameter, traits)
    elif traits.sort not in _ARRAYS:
        if traits.sort is not Sort.OTHER:
            yield from _match_element(parameter, traits.element, "scalar")
    elif parameter.name == HOLE:
        if _has_rank(traits) and (type_name := cxx_name(traits.element)):
            yield parameter, "array", f"a rank-{traits.rank} array of {type_name}"
    elif parameter.name in (POINTER, "cuda::std::span"):
        yield from _match_element(parameter.arguments[0], traits.element, "element")
        if traits.shape and parameter.name != POINTER:
            yield parameter.arguments[1], "number", str(traits.shape[0])
    elif _is_mdspan(parameter):
        element, extents, layout, _ = parameter.arguments
        yield from _match_element(element, traits.element, "element")
        yield layout, "layout", None
        # A vector type takes the place of the array's last axis.
        folds = element.name in VECTORS and traits.element.kind not in (Kind.RECORD, Kind.COMPLEX)
        yield from _match_extents(extents, traits, max(traits.rank - folds, 0))


def _match_sampler(parameter: Type, traits: Traits) -> _Matches:
    if parameter.name == HOLE:
        name, count = sampler_arguments(traits, None, None)
        yield parameter, "number", f"{SAMPLER}<{name}, {count}>"
    elif parameter.name == SAMPLER and traits.rank:
        held, rank = parameter.arguments
        name, count = sampler_arguments(traits, None if held.name == HOLE else held, rank.number)
        if name:
            yield held, "const element", name
        yield rank, "number", str(count)


def _match_element(part: Type, element: Element, role: str) -> _Matches:
    role = "const element" if "const" in part.cv else role
    if part.name.endswith("::complex") and part.arguments:
        halved = Element(Kind.FLOAT, element.size // 2) if element.kind is Kind.COMPLEX else element
        part, element, role = part.arguments[0], halved, "scalar" if role == "scalar" else "const element"
    # A Buffer's bytes have no type to offer.
    if element.kind is not Kind.BYTE and (type_name := cxx_name(element)):
        yield part, role, type_name


def _match_extents(extents: Type, traits: Traits, rank: int) -> _Matches:
    if extents.name == HOLE or not extents.arguments:
        if _has_rank(traits):
            yield extents, "extents", f"of rank {rank}"
        return
    yield extents.arguments[0], "index", None
    if extents.name == "all_dynamic" and _has_rank(traits):
        yield extents.arguments[1], "number", str(rank)
    elif traits.shape is not None:
        # With too few axes any extent will do, and the launch then refuses the rank.
        for axis, extent in enumerate(extents.arguments[1:]):
            yield extent, "number", str(traits.shape[axis] if axis < rank else 1)


def _agreed(position: int, deductions: list[_Deduction]) -> str:
    first = deductions[0]
    for each in deductions:
        if each.value != first.value:
            raise Conflict(position, f"{first} and {each}")
    return str(first.value)


def _layout(deductions: list[_Deduction]) -> str:
    deductions = [each for each in deductions if each.traits.sort is not Sort.OUTPUT]
    if all(each.traits.c_contiguous for each in deductions):
        return "cuda::std::layout_right"
    return "cuda::std::layout_left" if all(each.traits.f_contiguous for each in deductions) else VIEW_LAYOUT


def _settle(position: int, deductions: list[_Deduction], small: bool, allow_const: bool) -> str:
    """Arrays decide first, then scalars that have a type, then Python's numbers."""

    def having(*roles: str) -> list[_Deduction]:
        return [each for each in deductions if each.role in roles]

    is_const = allow_const and any(not each.traits.writable for each in having("element", "array"))
    const = "const " * is_const
    small &= all(each.traits.element.size <= 4 for each in having("scalar"))
    index = "int" if small else "cuda::std::int64_t"
    if found := having("element", "const element", "array"):
        agreed, traits = _agreed(position, found), found[0].traits
        if found[0].role != "array":
            return const + agreed
        extents = f"cuda::std::dextents<{index}, {traits.rank}>"
        return f"cuda::std::mdspan<{const}{cxx_name(traits.element)}, {extents}, {_layout(found)}>"
    if found := having("number"):
        return _agreed(position, found)
    if found := having("extents"):
        return f"cuda::std::dextents<{index}, {_agreed(position, found).removeprefix('of rank ')}>"
    if having("index"):
        return index
    if found := having("layout"):
        return _layout(found)
    if typed := [each for each in deductions if each.traits.sort is Sort.TYPED_NUMBER]:
        return _agreed(position, typed)
    ranks = [(_PROMOTION.index(each.traits.element.kind), each.traits.element.size) for each in deductions]
    return str(deductions[ranks.index(max(ranks))].value)
