"""Asks the compiler what a kernel takes, through `detail/reflect/reflect.cuh`, and reads its answers."""

import bisect
import functools
import struct
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from cuda_mdspan._model.elements import CXX_NUMBERS, VECTORS, Element, Kind
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._model.signature import MAX_RANK, Axis, Field, Form, Layout, Mapping, Parameter, Signature
from cuda_mdspan._reflect import elf
from cuda_mdspan._reflect.mangling import demangle, read_name
from cuda_mdspan._reflect.samplers import SAMPLER, to_sampler
from cuda_mdspan._reflect.terms import read_axis, show_axis
from cuda_mdspan._reflect.types import ARRAY, DYNAMIC_EXTENT, Type, parse

HEADER = "cuda_mdspan/detail/reflect/reflect.cuh"
NAMESPACE = "::cuda_mdspan::detail::reflect"
#: The file name under which questions are appended to the user's source.
PROBE_FILE = "cuda_mdspan_probe"
#: The line of question 0, so that an error's line says which question is at fault.
FIRST_LINE = 1_000_000
#: `max_parameters` in detail/reflect/traits.cuh.
MAX_PARAMETERS = 1024

VIEW_LAYOUT = "cuda_mdspan::layout_signed_stride"
_NAMED_LAYOUT = "cuda_mdspan::layout_named"
_ALIASES = {VIEW_LAYOUT: "cuda_mdspan::shaped", "cuda::std::layout_right": "cuda_mdspan::c_shaped"}
_LAYOUTS = {
    "cuda::std::layout_right": Layout.RIGHT,
    "cuda::std::layout_left": Layout.LEFT,
    "cuda::std::layout_stride": Layout.STRIDE,
    "cuda::layout_stride_relaxed": Layout.SIGNED,
    VIEW_LAYOUT: Layout.SIGNED,
}
_WRAPPING_ACCESSORS = ("restrict_accessor", "device_accessor", "managed_accessor")
# No Python number is converted to a scale factor or to a pair of 4-bit numbers.
_PASSED_AS_BYTES = (Kind.RECORD, Kind.FP8_E8M0, Kind.FP4X2_E2M1)
_HEAD = struct.Struct("<6q")
_SPAN_MARK = 0x5A5A5A5A
_POINTER, _MDSPAN, _SPAN, _REFERENCE, _EXTENTS = range(1, 6)  # `form` in reflect.cuh


class Answer(NamedTuple):
    """What the compiler said of one parameter."""

    types: tuple[Type, ...]
    numbers: bytes


class Variable(NamedTuple):
    """A `__device__` or `__constant__` variable: an array of `shape` items, or with no shape one item."""

    item: Parameter
    shape: tuple[int, ...]
    is_const: bool


def ask(questions: Iterable[str]) -> str:
    """Code that has the compiler emit its answers. Each question is a type of `detail/reflect/`."""
    members = "".join(f"{question} cuda_mdspan_{number};\n" for number, question in enumerate(questions))
    return (
        f"struct CudaMdspanQuestions {{\n#line {FIRST_LINE}\n{members}}};\n"
        "__device__ CudaMdspanQuestions cuda_mdspan_question{};\n"
    )


def ask_kernels(pointer_types: Iterable[str]) -> str:
    return ask(f"{NAMESPACE}::ask_kernel<{each}>" for each in pointer_types)


def ask_types(types: Iterable[str]) -> str:
    """Asks about the types of variables or fields."""
    return instantiate("cuda_mdspan_question", types)


def instantiate(template: str, types: Iterable[str]) -> str:
    """Instantiates one of our class templates for each type, on a line that says which."""
    lines = (f"template struct {NAMESPACE}::{template}<{at}, {each}>;\n" for at, each in enumerate(types))
    return f"#line {FIRST_LINE}\n{''.join(lines)}"


def spell_variable(name: str, *, managed: bool) -> str:
    """A `__managed__` variable has a `decltype` only as an expression, which would hide a reference."""
    return f"{NAMESPACE}::referent<decltype((::{name}))>::type" if managed else f"decltype(::{name})"


def spell_parameter(address: str, position: int) -> str:
    return f"decltype({NAMESPACE}::nth<{position}>({NAMESPACE}::parameters({address})))::type"


def read_answers(code: bytes) -> dict[int, list[Answer]]:
    """The parameters of each question that was answered, by its number."""
    found: dict[int, list[Answer]] = {}
    relocations = {section: sorted(rows) for section, rows in elf.relocations(code).items()}
    for symbol in elf.symbols(code):
        name = read_name(symbol.name) if "cuda_mdspan_question" in symbol.name else None
        if not name or name.parts[-1:] != ("cuda_mdspan_question",):
            continue
        number, answers, data = name.numbers[0] if name.numbers else 0, list[Answer](), symbol.read(code)
        rows = relocations.get(symbol.shndx, [])
        first, last = (bisect.bisect(rows, (symbol.value + at,)) for at in (0, symbol.size))
        pointers = [
            (offset - symbol.value, *target)
            for offset, pointee in rows[first:last]
            if (target := _read_pointee(pointee.name))
        ]
        for at, (start, kind, types) in enumerate(pointers):
            if kind == "names":
                answers.append(Answer(types, data[start + 8 : pointers[at + 1][0]]))
                continue
            if kind == "last_answer":
                found[number] = answers
            number, answers = number + 1, []
    return found


@functools.lru_cache(maxsize=1024)
def _read_pointee(symbol: str) -> tuple[str, tuple[Type, ...]] | None:
    kind, text = read_name(symbol).parts[-1], (demangle(symbol) or "").removesuffix("::symbol")
    return None if kind == "span_anchor" else (kind, parse(text).arguments)


def require_few(kernel: str, answers: list[Answer]) -> None:
    """Refuses a kernel that has too many parameters for the compiler to describe."""
    if answers and answers[0].types and answers[0].types[0].name.startswith(f"{NAMESPACE[2:]}::too_many"):
        raise CompileError(
            f"{kernel}() has more parameters than the limit of {MAX_PARAMETERS}.\n"
            "Pass those of one type as an array: a pointer, or a cuda::std::array."
        )


def to_signature(kernel: str, answers: list[Answer]) -> Signature:
    require_few(kernel, answers)
    return Signature(to_parameter(f"{kernel}(): parameter {at}", each) for at, each in enumerate(answers, 1))


def is_const(answers: list[Answer]) -> bool:
    """Whether the variable that these answers describe is."""
    return answers[1].types[0].arguments[0].name == "true"


def to_variable(name: str, answers: list[Answer]) -> Variable:
    return Variable(to_parameter(f"The variable {name}", answers[0]), to_shape(answers), is_const(answers))


def to_shape(answers: list[Answer]) -> tuple[int, ...]:
    """The extents of a variable or a field that is a C array."""
    return tuple(int(str(extent)) for extent in answers[1].types[0].arguments[1:])


def to_bytes(answer: Answer) -> Parameter:
    """A value of which only the size is known."""
    shown, size = str(answer.types[0]) if answer.types else "struct", _HEAD.unpack_from(answer.numbers)[1]
    return Parameter(shown, size, Form.VALUE, Element(Kind.RECORD, size), shown)


def to_parameter(subject: str, answer: Answer, *, is_field: bool = False) -> Parameter:
    form, size, is_trivial, element_size, alignment, read_only = _HEAD.unpack_from(answer.numbers)
    # A name that is too long to demangle can only be that of a struct.
    declared, pointee, plain = answer.types or [Type("struct")] * 3
    shown, element_type = str(declared), str(pointee)
    element = to_element(plain, element_size)
    if form == _REFERENCE:
        raise CompileError(f"{subject} is the reference {shown}. Declare a value, a pointer or an mdspan.")
    if form == _POINTER:
        return Parameter(shown, size, Form.POINTER, element, element_type, alignment, not read_only)
    if declared.name == SAMPLER:
        return to_sampler(subject, declared, size)
    body = answer.numbers[_HEAD.size :]
    array = Parameter(shown, size, Form.MDSPAN, element, element_type, alignment, not read_only)
    if form == _MDSPAN:
        return _read_mdspan(subject, array, declared, body)
    if form == _SPAN and declared.name == "cuda::std::span":
        return _read_span(array, declared, body)
    if form == _EXTENTS and declared.name == "cuda::std::extents" and element.size <= 8:
        mapping = _read_mapping(Layout.RIGHT, str(plain), body)
        if mapping.rank <= MAX_RANK:
            return replace(to_bytes(answer), form=Form.EXTENTS, mapping=mapping)
    if form in (_SPAN, _EXTENTS) or (element.kind in _PASSED_AS_BYTES and not element.lanes):
        # A field is copied only with its parent, and an array's element is never copied.
        if not is_trivial and not is_field:
            raise CompileError(
                f"{subject} is {shown}, which is not trivially copyable, so bytes cannot make one."
            )
        return to_bytes(answer)
    return Parameter(shown, size, Form.VALUE, element, element_type)


def to_element(plain: Type, size: int) -> Element:
    """The element for a type that has no qualifiers and is no enum."""
    if number := CXX_NUMBERS.get(str(plain)):
        return number
    if size == 0:
        return Element(Kind.OPAQUE, 1)
    if plain.is_pointer:
        return Element(Kind.BYTE, size)
    element = VECTORS.get(plain.name)
    if plain.name == ARRAY and (lane := CXX_NUMBERS.get(str(plain.arguments[0]))):
        element = lane.times(size // lane.size) if size // lane.size < 10_000 else None
    return element if element and element.size == size else Element(Kind.RECORD, size)


def _read_span(array: Parameter, declared: Type, sample: bytes) -> Parameter:
    element, extent = declared.arguments
    if extent.number == DYNAMIC_EXTENT:
        count_at = 8 * struct.unpack("<2Q", sample).index(_SPAN_MARK)
        shown, static, handle, count = f"span<{element}>", None, Field(8 - count_at, 8), Field(count_at, 8)
    else:
        shown, static, handle, count = f"span<{element}, {extent}>", extent.number, Field(0, 8), Field()
    mapping = Mapping(
        Layout.RIGHT, (static,), "size_t", 2**64 - 1, False, handle, (count,), (Field(),), Field()
    )
    return replace(array, type=shown, mapping=mapping)


def split_layout(layout: Type) -> tuple[Type, tuple[str | None, ...] | None]:
    """The layout whose rules apply, and each axis's name or expression if it is that of a `shaped`."""
    if layout.name != _NAMED_LAYOUT:
        return layout, None
    return layout.arguments[0], tuple(read_axis(each.name) for each in layout.arguments[1:])


def _read_mdspan(subject: str, array: Parameter, declared: Type, body: bytes) -> Parameter:
    if not declared.arguments:
        raise CompileError(f"{subject} is an mdspan whose type has a name too long to read.")
    element, index_type = map(str, declared.arguments[:2])
    rules, names = split_layout(declared.arguments[2])
    layout = str(rules)
    accessor, alignment, wrappers = _read_accessor(subject, declared.arguments[3])
    mapping = _read_mapping(_LAYOUTS.get(layout, Layout.RIGHT), index_type, body)
    if layout not in _LAYOUTS or not mapping.handle.size:
        raise CompileError(
            f"{subject} is an mdspan with the layout {layout}, which cannot be filled from an array. "
            "Declare layout_right, layout_left, layout_stride or a cuda_mdspan::view, "
            "and convert in the kernel."
        )
    if mapping.rank > MAX_RANK:
        raise CompileError(f"{subject} is an mdspan of rank {mapping.rank}, and the limit is {MAX_RANK}.")
    if CXX_NUMBERS[index_type].size > 8:
        raise CompileError(f"{subject} has the index type {index_type}. Declare one of at most 64 bits.")
    pairs = zip(names or (), mapping.static_extents, strict=False)
    axes = None if names is None else tuple(name or extent for name, extent in pairs)
    shown = _show_mdspan(element, mapping, layout, accessor, axes)
    return replace(
        array,
        type=shown,
        alignment=max(alignment, array.alignment),
        needs_managed="managed_accessor" in wrappers,
        is_restrict="restrict_accessor" in wrappers,
        mapping=mapping,
        axes=axes,
    )


def _read_mapping(layout: Layout, index_type: str, body: bytes) -> Mapping:
    words = struct.unpack(f"<{len(body) // 8}q", body)
    handle, origin = Field(*words[0:2]), Field(*words[2:4])
    axes = [words[start : start + 5] for start in range(4, len(words) - 5, 5)]
    index = CXX_NUMBERS[index_type]
    # The relaxed layout stores signed strides whatever its index type.
    signed = index.kind is not Kind.UINT or bool(origin.size)
    return Mapping(
        layout=layout,
        static_extents=tuple(None if axis[0] == -1 else axis[0] for axis in axes),
        index_type=index_type,
        index_max=2 ** (8 * index.size - signed) - 1,
        signed_strides=signed,
        handle=handle,
        extents=tuple(Field(*axis[1:3]) for axis in axes),
        strides=tuple(Field(*axis[3:5]) for axis in axes),
        origin=origin,
    )


def _read_accessor(subject: str, accessor: Type) -> tuple[Type, int, set[str]]:
    """Returns it under its public name, its alignment, and the names of the accessors that wrap another."""
    if accessor.name == "cuda::std::default_accessor":
        return accessor, 1, set()
    if accessor.name == "cuda::std::aligned_accessor":
        return accessor, accessor.arguments[1].number or 1, set()
    scope, _, name = accessor.name.rpartition("::")
    if scope == "cuda" and (name := name.lstrip("_")) in _WRAPPING_ACCESSORS:
        inner, alignment, wrappers = _read_accessor(subject, accessor.arguments[0])
        return Type(f"cuda::{name}", (inner,)), alignment, wrappers | {name}
    raise CompileError(
        f"{subject} is an mdspan with the accessor {accessor}, which cannot be filled from an array. "
        "Declare the default, aligned, restrict, device or managed accessor, and convert in the kernel."
    )


def _show_mdspan(
    element: str, mapping: Mapping, layout: str, accessor: Type, axes: tuple[Axis, ...] | None
) -> str:
    is_dynamic = all(extent is None for extent in mapping.static_extents)
    is_default = accessor.name == "cuda::std::default_accessor"
    if axes is not None and layout in _ALIASES and is_default and mapping.index_max == 2**63 - 1:
        return f"{_ALIASES[layout]}<{', '.join([element, *map(show_axis, axes)])}>"
    if layout == VIEW_LAYOUT and is_dynamic and is_default:
        index = "" if mapping.index_max == 2**63 - 1 else f", {mapping.index_type}"
        return f"cuda_mdspan::view<{element}, {mapping.rank}{index}>"
    if is_dynamic:
        extents = f"dextents<{mapping.index_type}, {mapping.rank}>"
    else:
        sizes = ("dynamic_extent" if extent is None else str(extent) for extent in mapping.static_extents)
        extents = f"extents<{mapping.index_type}, {', '.join(sizes)}>"
    policies = (layout if is_default else f"{layout}, {accessor}").replace("cuda::std::", "")
    return f"mdspan<{element}, {extents}, {policies}>"
