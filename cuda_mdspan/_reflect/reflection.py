"""Asks the compiler what a kernel takes, through `detail/reflect/reflect.cuh`, and reads its answers."""

import functools
import struct
from collections.abc import Iterable
from typing import NamedTuple

from cuda_mdspan._model.elements import CXX_NUMBERS, Element, Kind
from cuda_mdspan._model.errors import CompileError
from cuda_mdspan._model.signature import MAX_RANK, Field, Form, Layout, Mapping, Parameter, Signature
from cuda_mdspan._reflect import elf
from cuda_mdspan._reflect.mangling import demangle, read_name
from cuda_mdspan._reflect.types import ARRAY, DYNAMIC_EXTENT, Type, parse

HEADER = "cuda_mdspan/detail/reflect/reflect.cuh"
NAMESPACE = "::cuda_mdspan::detail::reflect"
#: The file name under which questions are appended to the user's source.
PROBE_FILE = "cuda_mdspan_probe"
#: The line of question 0, so that an error's line says which question is at fault.
FIRST_LINE = 1_000_000

VIEW_LAYOUT = "cuda_mdspan::layout_signed_stride"
_LAYOUTS = {
    "cuda::std::layout_right": Layout.RIGHT,
    "cuda::std::layout_left": Layout.LEFT,
    "cuda::std::layout_stride": Layout.STRIDE,
    "cuda::layout_stride_relaxed": Layout.SIGNED,
    VIEW_LAYOUT: Layout.SIGNED,
}
_WRAPPING_ACCESSORS = ("restrict_accessor", "device_accessor", "managed_accessor")
_VECTOR_LANES = {
    **{name: name for name in ("short", "int", "long", "float", "double", "__half", "__nv_bfloat16")},
    **{f"u{name}": f"unsigned {name}" for name in ("char", "short", "int", "long")},
    "char": "signed char",
    "longlong": "long long",
    "ulonglong": "unsigned long long",
}
#: CUDA's vector types.
VECTORS = {"dim3": CXX_NUMBERS["unsigned int"].times(3)} | {
    f"{stem}{lanes}{alignment}": CXX_NUMBERS[lane].times(lanes)
    for stem, lane in _VECTOR_LANES.items()
    for lanes in (1, 2, 3, 4)
    for alignment in ("", "_16a", "_32a")
}
# No Python number is converted to a scale factor or to a pair of 4-bit numbers.
_PASSED_AS_BYTES = (Kind.RECORD, Kind.FP8_E8M0, Kind.FP4X2_E2M1)
_HEAD = struct.Struct("<6q")
_SPAN_MARK = 0x5A5A5A5A
_POINTER, _MDSPAN, _SPAN, _REFERENCE = range(1, 5)  # `form` in reflect.cuh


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


def ask_variables(names: Iterable[str], *, managed: bool) -> str:
    """An explicit instantiation may name a private member, such as a class's constant.

    A `__managed__` variable has no `decltype` except as an expression, which would hide that another
    variable is a reference.
    """
    form = f"{NAMESPACE}::referent<decltype((::{{}}))>::type" if managed else "decltype(::{})"
    answer = f"__device__ {NAMESPACE}::ask_variable"
    head = f"template <int, class CudaMdspanT> {answer}<CudaMdspanT> cuda_mdspan_question{{}};"
    return f"{head}\n#line {FIRST_LINE}\n" + "".join(
        f"template {answer}<{subject}> cuda_mdspan_question<{number}, {subject}>;\n"
        for number, subject in enumerate(map(form.format, names))
    )


def read_answers(code: bytes) -> dict[int, list[Answer]]:
    """The parameters of each question that was answered, by its number."""
    found: dict[int, list[Answer]] = {}
    relocations = elf.relocations(code)
    for symbol in elf.symbols(code):
        name = read_name(symbol.name) if "cuda_mdspan_question" in symbol.name else None
        if not name or name.parts != ("cuda_mdspan_question",):
            continue
        number, answers, data = name.numbers[0] if name.numbers else 0, list[Answer](), symbol.read(code)
        pointers = sorted(
            (offset - symbol.value, *target)
            for offset, pointee in relocations.get(symbol.shndx, ())
            if 0 <= offset - symbol.value < symbol.size and (target := _read_pointee(pointee.name))
        )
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
    kind = read_name(symbol).parts[-1]
    return None if kind == "span_anchor" else (kind, parse(demangle(symbol) or "").arguments)


def to_signature(kernel: str, answers: list[Answer]) -> Signature:
    return Signature(to_parameter(f"{kernel}(): parameter {at}", each) for at, each in enumerate(answers, 1))


def is_const(answers: list[Answer]) -> bool:
    """Whether the variable that these answers describe is."""
    return answers[1].types[0].arguments[0].name == "true"


def to_variable(name: str, answers: list[Answer]) -> Variable:
    shape = tuple(int(str(extent)) for extent in answers[1].types[0].arguments[1:])
    return Variable(to_parameter(f"The variable {name}", answers[0]), shape, is_const(answers))


def to_parameter(subject: str, answer: Answer) -> Parameter:
    form, size, is_trivial, element_size, alignment, read_only = _HEAD.unpack_from(answer.numbers)
    # A name that is too long to demangle can only be that of a struct.
    declared, pointee, plain = answer.types or [Type("struct")] * 3
    shown, element_type = str(declared), str(pointee)
    element = to_element(plain, element_size)
    if form == _REFERENCE:
        raise CompileError(f"{subject} is the reference {shown}. Declare a value, a pointer or an mdspan.")
    if form == _POINTER:
        return Parameter(shown, size, Form.POINTER, element, element_type, alignment, not read_only)
    body = answer.numbers[_HEAD.size :]
    managed = False
    if form == _MDSPAN:
        shown, mapping, promised, managed = _read_mdspan(subject, declared, body)
        alignment = max(alignment, promised)
    elif form == _SPAN and declared.name == "cuda::std::span":
        shown, mapping = _read_span(declared, body)
    elif form == _SPAN or (element.kind in _PASSED_AS_BYTES and not element.lanes):
        if not is_trivial:
            raise CompileError(
                f"{subject} is {shown}, which is not trivially copyable, so bytes cannot make one."
            )
        return Parameter(shown, size, Form.VALUE, Element(Kind.RECORD, size), shown)
    else:
        return Parameter(shown, size, Form.VALUE, element, element_type)
    return Parameter(
        shown, size, Form.MDSPAN, element, element_type, alignment, not read_only, managed, mapping
    )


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


def _read_span(declared: Type, sample: bytes) -> tuple[str, Mapping]:
    element, extent = declared.arguments
    if extent.number == DYNAMIC_EXTENT:
        count_at = 8 * struct.unpack("<2Q", sample).index(_SPAN_MARK)
        shown, static, handle, count = f"span<{element}>", None, Field(8 - count_at, 8), Field(count_at, 8)
    else:
        shown, static, handle, count = f"span<{element}, {extent}>", extent.number, Field(0, 8), Field()
    return shown, Mapping(
        Layout.RIGHT, (static,), "size_t", 2**64 - 1, False, handle, (count,), (Field(),), Field()
    )


def _read_mdspan(subject: str, declared: Type, body: bytes) -> tuple[str, Mapping, int, bool]:
    """Returns the type's name, its mapping, its accessor's alignment, and whether it needs managed memory."""
    if not declared.arguments:
        raise CompileError(f"{subject} is an mdspan whose type has a name too long to read.")
    element, index_type, layout = map(str, declared.arguments[:3])
    accessor, alignment, managed = _read_accessor(subject, declared.arguments[3])
    words = struct.unpack(f"<{len(body) // 8}q", body)
    handle, origin = Field(*words[0:2]), Field(*words[2:4])
    axes = [words[start : start + 5] for start in range(4, len(words) - 5, 5)]
    if layout not in _LAYOUTS or not handle.size:
        raise CompileError(
            f"{subject} is an mdspan with the layout {layout}, which cannot be filled from an array. "
            "Declare layout_right, layout_left, layout_stride or a cuda_mdspan::view, "
            "and convert in the kernel."
        )
    if len(axes) > MAX_RANK:
        raise CompileError(f"{subject} is an mdspan of rank {len(axes)}, and the limit is {MAX_RANK}.")
    index = CXX_NUMBERS[index_type]
    if index.size > 8:
        raise CompileError(f"{subject} has the index type {index_type}. Declare one of at most 64 bits.")
    # The relaxed layout stores signed strides whatever its index type.
    signed = index.kind is not Kind.UINT or bool(origin.size)
    mapping = Mapping(
        layout=_LAYOUTS[layout],
        static_extents=tuple(None if axis[0] == -1 else axis[0] for axis in axes),
        index_type=index_type,
        index_max=2 ** (8 * index.size - signed) - 1,
        signed_strides=signed,
        handle=handle,
        extents=tuple(Field(*axis[1:3]) for axis in axes),
        strides=tuple(Field(*axis[3:5]) for axis in axes),
        origin=origin,
    )
    return _show_mdspan(element, mapping, layout, accessor), mapping, alignment, managed


def _read_accessor(subject: str, accessor: Type) -> tuple[Type, int, bool]:
    """Returns it under its public name, its alignment, and whether it needs managed memory."""
    if accessor.name == "cuda::std::default_accessor":
        return accessor, 1, False
    if accessor.name == "cuda::std::aligned_accessor":
        return accessor, accessor.arguments[1].number or 1, False
    scope, _, name = accessor.name.rpartition("::")
    if scope == "cuda" and (name := name.lstrip("_")) in _WRAPPING_ACCESSORS:
        inner, alignment, managed = _read_accessor(subject, accessor.arguments[0])
        return Type(f"cuda::{name}", (inner,)), alignment, managed or name == "managed_accessor"
    raise CompileError(
        f"{subject} is an mdspan with the accessor {accessor}, which cannot be filled from an array. "
        "Declare the default, aligned, restrict, device or managed accessor, and convert in the kernel."
    )


def _show_mdspan(element: str, mapping: Mapping, layout: str, accessor: Type) -> str:
    is_dynamic = all(extent is None for extent in mapping.static_extents)
    is_default = accessor.name == "cuda::std::default_accessor"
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
