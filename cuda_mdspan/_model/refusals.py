"""The wording of refused arguments. Native code finds which rule failed; this module explains it."""

import inspect
import reprlib
from typing import Any, NamedTuple

import numpy as np

from cuda_mdspan._model.elements import Element, Kind, cxx_name
from cuda_mdspan._model.errors import ArgumentError
from cuda_mdspan._model.signature import MAX_RANK, Form, Layout, Parameter, Signature


class Refusal(Exception):
    """A failed rule with its facts, on the way to the caller that knows which argument it was."""

    def __init__(self, rule: str, *facts: object) -> None:
        super().__init__(rule, *facts)
        self.rule = rule
        self.facts = facts


class Traced(ArgumentError):
    """The call belongs to a framework. A launch hands it over, and anywhere else this is the refusal."""

    def __init__(self, framework: str) -> None:
        super().__init__(framework)
        self.framework = framework

    def __str__(self) -> str:
        return (
            f"{self.framework} is tracing this call or making its results, which works only in a launch "
            "of a Kernel: not in a Graph, a variable or pack. Give cuda.core's kernels to Kernel.from_core."
        )


class ArrayInfo(NamedTuple):
    """A copy of a native array descriptor. Strides are in bytes."""

    address: int
    element: Element
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    device: int
    stream: int


# An argument that cannot be read as an array: what is wrong with it, and the way out.
_PRODUCER_FAULT = "The library that made it must mend its export."
_UNREADABLE = {
    "export": ("could not be exported ({0})", "Pass a dense, strided array."),
    "malformed": ("has a malformed {0}: {1} is {2}", _PRODUCER_FAULT),
    "version": ("exports version {1} of {0}, which is not supported", "Convert it to another array type."),
    "masked": ("is masked, and a kernel cannot see the mask", "Pass its data and its mask as two arrays."),
    "byte order": ("has a foreign byte order ({0})", "Convert it to the native byte order."),
    "objects": ("holds Python objects", "Convert it to a numeric dtype."),
    "too many axes": (f"has {{0}} axes, and the limit is {MAX_RANK}", "Reshape it."),
    "foreign device": ("is on DLPack device type {0}, which is no CUDA device or host", "Move it first."),
    "conjugated": ("carries a lazy conjugation, which is not in its memory", "Pass x.resolve_conj()."),
    "negated": ("carries a lazy negation, which is not in its memory", "Pass x.resolve_neg()."),
    "sparse": ("is sparse (layout {0})", "Pass x.to_dense(), or its indices and values as arrays."),
    "closed": ("has been closed", "Keep it open until its last launch."),
    "null": ("has elements but a null address", "Pass an array that has memory behind it."),
    "shrunk": (
        "reaches byte {0} of a storage that has been shrunk to {1}",
        "Resize the storage again, or make the view anew.",
    ),
    "not device memory": (
        "claims to be a device array, but the driver does not know its address",
        "Check that its memory has not been freed.",
    ),
    "other device": ("is on device {0}, while an earlier array is on device {1}", "Move them to one device."),
    "device array": (
        "is a device array, and this kernel was compiled for the CPU target",
        "Pass a host array, or compile the module with target='cuda'.",
    ),
    "device texture": (
        "is on a GPU, and this kernel was compiled for the CPU target",
        "Pass a cuda_mdspan.Texture, which serves both targets.",
    ),
    "traced texture": (
        "cannot be part of a call that a framework traces, or whose results JAX makes",
        "Launch outside the traced function, on a result that you allocate.",
    ),
    "open rank": (
        "may be an image of width {0} or a row with {0} channels, and a handle does not say which",
        "Make it with Texture(array, rank=2) or rank=1, or declare a cuda_mdspan::sampler.",
    ),
    "staging off": (
        "is a host array, and CUDA_MDSPAN_STAGING=0 forbids copying it",
        "Pass a device array, or unset the variable.",
    ),
    "not replayable": (
        "is a host array, and its copies to and from the device cannot be captured or recorded in a graph",
        "Pass a device array.",
    ),
    "not storable": ("is a host array, and device code cannot keep its address", "Pass a device array."),
    "no result": ("needs {0}", "{1}"),
    "not a result": (
        "stands only for an array that a launch may write",
        "Pass a value. A template makes its elements const if a read-only argument shares their type.",
    ),
    "fill": ("has a fill that {0}", "{1}"),
    "fill outside capture": (
        "was filled on its library's stream, which is no part of this capture, so no replay would fill it",
        "Make the capturing stream the library's current one, or record the launch in a cuda_mdspan.Graph.",
    ),
    "unseen write": (
        "would be written in a call that JAX runs, which changes no array",
        "Pass cuda_mdspan.output(fill=x) in its place, and use the array that the launch returns.",
    ),
    "not of jax": ("is in a call that JAX runs, which takes arrays of JAX and NumPy", "Convert it first."),
    "on jax's cpu": (
        "is on JAX's CPU device, and this kernel was compiled for the GPU",
        "Move it with jax.device_put, or compile the module with target='cpu'.",
    ),
    "foreign input": ("belongs to a Graph that this launch is not recorded in", "Pass its value instead."),
    "new shape": ("cannot replace {0}", "An array input keeps its shape; record another graph for this one."),
}

# An argument that does not suit its parameter: what the parameter needs, what came, and the way out.
_TO_VIEW = "Declare it {view} to take any strides, or pass {copy}."
_TO_CONST = "Declare its elements const {element_type} if the kernel only reads them, or pass a copy."
_TO_HOLD = "Pass a value within it, or declare a type that holds this one."
_UNSUITED = {
    "not an array": ("{takes}", "is not one", "{as_array}"),
    "element": ("{element} elements", "holds {held}", "{convert}"),
    "lanes": (
        "a last axis that is contiguous and of length {lanes}, or a structured dtype of {element}",
        "has neither",
        "Reshape it, or declare the elements as scalars.",
    ),
    "rank": ("an array of rank {0}", "has rank {1}", "Reshape it, or declare rank {1}."),
    "extent": ("extent {1} along axis {0}", "has {2}", "{reshape}"),
    "texture": (
        "a texture of rank {0} with {element} elements",
        "has {1}",
        "Declare that sampler, or make the Texture from another array.",
    ),
    "read-only": ("a writable array", "is read-only", _TO_CONST),
    "overlap": ("a writable array whose elements are all distinct", "overlaps itself", _TO_CONST),
    "maybe overlap": (
        "a writable array whose elements are all distinct",
        "has strides too tangled to show that it never overlaps itself",
        _TO_CONST,
    ),
    "not contiguous": ("{contiguous} array", "{stride_fault}", _TO_VIEW),
    "stride sign": ("positive strides", "{stride_fault}", _TO_VIEW),
    "unsigned stride": (
        "strides that fit {index_type}",
        "{stride_fault}",
        "Declare a signed index type to take negative strides.",
    ),
    "partial stride": (
        "strides that are whole {size}-byte elements",
        "steps by part of one along axis {0}",
        "Pass a contiguous copy.",
    ),
    "index range": ("{0} of at most {index_max}, the limit of {index_type}", "exceeds that", "{wider}"),
    "alignment": (
        "an address aligned to {alignment} bytes",
        "starts at {0:#x}",
        "Pass a copy, or declare a type or accessor with a weaker alignment.",
    ),
    "not managed": ("managed memory", "is not in it", "Declare a plain mdspan, or allocate managed memory."),
    "mismatch": ("{0} = {1}, as in {2}", "has {0} = {3}", "Within a call, a name has one value."),
    "rule rank": ("the shape {rule}", "has rank {1}", "Reshape it."),
    "rule extent": ("the shape {rule}", "has {1} in the place of {0}", "Pass another shape."),
    "no shape": ("the shape {rule}", "is only an address, with no shape", "Pass the array itself."),
    "fields": ("the layout of {element_type}", "{0}", "{mirror}"),
    "record with rules": (
        "arrays whose shapes can be checked",
        "holds only their addresses",
        "Pass a dict of its fields.",
    ),
    "field names": ("{takes}", "{0}", "Give each field once, by its C++ name."),
    "not a value": ("{takes}", "is not one", "{as_value}"),
    "range": ("a value from {0} to {1}", "is outside that range", _TO_HOLD),
    "overflow": ("a value within the range of {lane}", "would overflow it", _TO_HOLD),
    "size": ("{takes}", "has {0} bytes", "{as_value}"),
    "length": ("{takes}", "has {0} items", "{as_value}"),
}

_ADDRESSES = (
    "Its elements are pointers: pass an array of addresses, such as "
    "numpy.array([x.data.ptr for x in arrays], 'uint64'), with x.data_ptr() for torch or x.ctypes.data on "
    "the CPU target. Keep those arrays alive, and launch on their stream."
)
_FROM_CORE = "Declare the parameter types with cuda_mdspan.Kernel.from_core(kernel, parameters)."


def explain(
    subject: str, parameter: Parameter | None, value: object, array: ArrayInfo | None, refusal: Refusal
) -> ArgumentError:
    """The error for a refused `value`. `subject` says which it is, as in "blur(): argument 2"."""
    came = _describe(value, array)
    if refusal.rule in _UNREADABLE:
        fault, fix = (text.format(*refusal.facts) for text in _UNREADABLE[refusal.rule])
        fault, fix = _no_memory(value) or (fault, fix)
        declared = f" is declared {parameter}, but" if parameter else ":"
        return ArgumentError(f"{subject}{declared} this {came} {fault}.\n{fix}")
    assert parameter is not None
    words = _Words(parameter, value, array, refusal.facts)
    needs, fault, fix = (
        text.format(*refusal.facts, **words.used_by(text)) for text in _UNSUITED[refusal.rule]
    )
    fix = _in_jax(refusal.rule, parameter, value) or fix
    if parameter.form is Form.UNKNOWN:
        return ArgumentError(
            f"{subject} has {parameter.size} bytes and a type that is not known, so it needs {needs}, "
            f"but this {came} {fault}.\n{_FROM_CORE}"
        )
    return ArgumentError(
        f"{subject} is declared {parameter}, which needs {needs}, but this {came} {fault}.\n{fix}"
    )


def overlapping_input(subject: str) -> str:
    return (
        f"{subject} overlaps itself, as a sliding window does, and layout_stride promises otherwise. "
        "Its elements are right, but is_unique() and is_exhaustive() may lie. Declare a cuda_mdspan::view."
    )


def _in_jax(rule: str, parameter: Parameter, value: object) -> str | None:
    """The way out, where that of other libraries' arrays is closed to JAX's."""
    package, kind = type_name(value).partition(".")[::2]
    if package == "jax" and rule == "read-only":
        return (
            "JAX's arrays never change: pass cm.output(), or cm.output(fill=x) to start from this one, and "
            f"use the launch's result. If the kernel only reads it, declare const {parameter.element_type}."
        )
    if package == "jax" and rule == "not a value" and kind.endswith("Tracer"):
        return traced_number(parameter.element_type)
    return None


def traced_number(element_type: str) -> str:
    return (
        "A traced number is known only on the device. Declare a rank-0 view, "
        f"cuda_mdspan::view<const {element_type}, 0>, or make it a static argument of jit."
    )


def _no_memory(value: Any) -> tuple[str, str] | None:
    """What is wrong and the way out, for an array of a kind that has no memory of its own."""
    package, kind = type_name(value).partition(".")[::2]
    if package == "torch" and kind == "DTensor":
        return "is spread over several devices", "Pass x.to_local() for this rank's part, or x.full_tensor()."
    if package == "torch" and kind in ("FakeTensor", "FunctionalTensor"):
        return "only stands for a tensor while torch traces", "Launch outside the traced function."
    if package == "torch" and getattr(value, "is_meta", False):
        return (
            "is a meta tensor, with no data, so it could not be exported",
            "Give it memory: torch.empty_like(x, device='cuda').",
        )
    if package == "torch" and getattr(value, "is_nested", False):
        return "is nested, so it could not be exported", "Pass each of x.unbind(), or x.to_padded_tensor(0)."
    if package == "jax" and kind == "ArrayImpl" and value.is_deleted():
        return (
            "has been deleted or donated, so it could not be exported",
            "Pass the result of the call that it was donated to, or a copy that was made before.",
        )
    if package == "jax" and kind == "ArrayImpl" and len(value.devices()) > 1:
        return "is spread over several devices", "Pass the data of each of x.addressable_shards."
    return None


def unknown_keyword(kernel: str, keyword: str, names: tuple[str | None, ...]) -> ArgumentError:
    known = f"Its parameters are: {', '.join(name or '(no name)' for name in names) or 'not known'}."
    is_ours = keyword in ("stream", "shmem_size", "shared_mem", "grid", "block")
    hint = " A stream and shared memory go in the brackets, or to forall or grid_stride." * is_ours
    return ArgumentError(f"{kernel}() got an unexpected keyword argument {keyword!r}.\n{known}{hint}")


def missing_argument(kernel: str, signature: Signature, position: int) -> ArgumentError:
    name = signature.with_names()[position].name
    return ArgumentError(f"{kernel}() is missing required argument {position + 1}: {name or 'unnamed'!r}.")


def wrong_count(name: str, signature: Signature, args: tuple[object, ...]) -> ArgumentError:
    """The error for too few or too many arguments."""
    bundled = len(args) == 1 and isinstance(args[0], (tuple, list))
    hint = "\nPass the arguments one by one: *args." if bundled else ""
    takes = f"{len(signature)} argument{'s' * (len(signature) != 1)}"
    given = f"{len(args)} {'was' if len(args) == 1 else 'were'} given"
    missing = [repr(each.name) for each in signature.with_names()[len(args) :] if each.name]
    lacks = f" It is missing {', '.join(missing)}." if missing and not bundled else ""
    return ArgumentError(f"{name}({signature}) takes {takes}, but {given}.{lacks}{hint}")


def type_name(value: object) -> str:
    """A type as its users know it: `cupy.ndarray`, `torch.Tensor`, `list`."""
    package = (type(value).__module__ or "builtins").partition(".")[0]
    package = {"cuda": "cuda.core", "jaxlib": "jax"}.get(package, package)
    return (
        type(value).__name__ if package in ("builtins", "__main__") else f"{package}.{type(value).__name__}"
    )


def brief(value: object) -> str:
    """A short repr that cannot fail."""
    try:
        return reprlib.repr(value)
    except Exception:
        return f"a {type_name(value)}"


def _describe(value: object, array: ArrayInfo | None) -> str:
    if array:
        return (
            f"{type_name(value)} ({_held(value, array)}, shape {array.shape}, strides {array.strides} bytes)"
        )
    if value is None or type_name(value) == "cuda_mdspan.Output":
        return repr(value)
    if isinstance(value, (int, float, complex, str, tuple, list)) or _shape(value) == ():
        return f"{type_name(value)} ({brief(value)})"
    return type_name(value)


def _shape(value: Any) -> tuple[int, ...] | None:
    try:
        return tuple(value.shape)
    except Exception:  # A nested tensor, for one, has the attribute and no shape.
        return None


def _held(value: object, array: ArrayInfo) -> str:
    if array.element.kind is Kind.BYTE:
        return "raw bytes"
    if array.element.kind is Kind.OPAQUE and getattr(value, "dtype", None) is not None:
        return str(value.dtype)  # type: ignore[attr-defined]
    return str(array.element)


class _Words:
    """The phrases that fill the templates above. Each is worked out only where a template names it."""

    def __init__(self, parameter: Parameter, value: object, array: Any, facts: tuple[Any, ...]) -> None:
        self.parameter, self.value, self.array, self.facts = parameter, value, array, facts
        self.mapping: Any = parameter.mapping
        self.element, self.element_type = parameter.element, parameter.element_type
        self.size, self.lanes, self.alignment = self.element.size, self.element.lanes, parameter.alignment
        self.lane = self.element.lane if self.lanes else self.element
        self.index_type = self.mapping.index_type if self.mapping else "int64_t"
        self.index_max = self.mapping.index_max if self.mapping else 2**63 - 1
        left = self.mapping is not None and self.mapping.layout is Layout.LEFT
        self.contiguous = "an F-contiguous" if left else "a C-contiguous"
        # An array variable is checked as an mdspan that stores no address.
        self.is_variable = parameter.mapping is not None and parameter.mapping.handle.size == 0
        self.copy = "an F-contiguous array" if left else "a contiguous array"

    def used_by(self, template: str) -> dict[str, object]:
        names = (part.partition("}")[0] for part in template.split("{")[1:])
        return {name: getattr(self, name) for name in names if name.isidentifier()}

    @property
    def held(self) -> str:
        return _held(self.value, self.array)

    @property
    def view(self) -> str:
        element = self.element_type if self.element.kind is not Kind.OPAQUE else cxx_name(self.array.element)
        folded = bool(self.lanes) and self.array.element.size != self.size
        rank = self.mapping.rank if self.mapping else len(self.array.shape) - folded
        # Only a const view takes a broadcast array.
        writable = self.parameter.writable and self.array.strides[self.facts[0]] != 0
        return f"cuda_mdspan::view<{'' if writable else 'const '}{element or 'T'}, {rank}>"

    @property
    def reshape(self) -> str:
        if self.is_variable:
            return "Pass an array of the variable's shape."
        return "Declare that extent dynamic, or pass another shape."

    @property
    def wider(self) -> str:
        if self.index_max >= 2**63 - 1:
            return "No memory holds such an array: check its shape and strides."
        return "Declare a wider index type, such as int64_t."

    @property
    def stride_fault(self) -> str:
        axis = self.facts[0]
        stride = self.array.strides[axis]
        if stride <= 0:
            return f"is {'reversed' if stride else 'broadcast'} along axis {axis}"
        steps = [
            step for step, extent in zip(self.array.strides, self.array.shape, strict=True) if extent > 1
        ]
        if steps != sorted(steps, reverse=self.contiguous == "a C-contiguous"):
            return "has its axes in another order"
        return f"{'skips' if stride > self.facts[1] else 'repeats'} elements along axis {axis}"

    @property
    def convert(self) -> str:
        if self.array.element.kind is Kind.BYTE:
            return "Give the Buffer a shape and a dtype with StridedMemoryView.from_buffer."
        if self.element.kind is Kind.RECORD and not self.lanes:
            return f"Pass an array with a structured dtype of {self.size} bytes."
        found = self.array.element
        if self.element.kind is Kind.BYTE and self.size == 8:
            return _ADDRESSES
        if found.kind is Kind.COMPLEX and self.lane.kind is not Kind.COMPLEX:
            part = Element(Kind.FLOAT, found.size // 2)
            then = "" if part == self.lane else f" Then convert that to {self.lane}."
            return (
                f"A conversion would drop the imaginary parts. Pass x.view({part}) for both parts, or in "
                f"torch view_as_real(x).{then} Or declare its elements {cxx_name(found)}."
            )
        other = cxx_name(found)
        if other and not (self.parameter.writable or self.is_variable):
            other = f"const {other}"
        return f"Convert the array to {self.lane}" + (f", or declare its elements {other}." if other else ".")

    @property
    def takes(self) -> str:
        form, kind = self.parameter.form, self.element.kind
        if form is Form.MDSPAN:
            return "an array"
        if form is Form.SAMPLER:
            return "a cuda_mdspan.Texture"
        if form is Form.POINTER:
            return "an array, a Buffer, an integer address or None"
        if form is Form.UNKNOWN:
            return "a value of that size" + (" or a contiguous array" if self.size == 8 else "")
        if form is Form.STRUCT:
            return f"the fields {', '.join(str(field.name) for field in self.parameter.fields)}"
        if form in (Form.ARRAY, Form.EXTENTS):
            return f"a sequence of {self.mapping.rank if self.mapping else self.parameter.count} items"
        if form is Form.OPTIONAL:
            return f"None, or what {self.parameter.fields[0]} takes"
        if self.lanes:
            return f"a sequence of {self.lanes} {'integers' if self.lane.kind <= Kind.UINT else 'numbers'}"
        if kind is Kind.RECORD:
            return f"a NumPy record or a ctypes object of {self.size} bytes"
        if kind in (Kind.INT, Kind.UINT, Kind.BYTE, Kind.BOOL):
            return "a bool" if kind is Kind.BOOL else "an integer"
        return "a number" if kind is Kind.COMPLEX else "a real number"

    @property
    def as_array(self) -> str:
        if self.value is None:
            return "None is no mdspan: pass an empty array."
        if self.element.kind is Kind.BYTE and self.size == 8 and isinstance(self.value, (list, tuple)):
            return _ADDRESSES
        if isinstance(self.value, (list, tuple)):
            return "Make an array of it first, with cupy.asarray or numpy.asarray."
        if inspect.isroutine(self.value):
            return "Call it, and pass the result."
        if hasattr(self.value, "toarray"):
            return "It is sparse: pass x.toarray(), or its indices and data as arrays."
        if isinstance(self.value, (int, float, complex, np.generic)):
            if self.mapping is None:
                return "Check the order of the arguments. To pass a number, declare it by value."
            if isinstance(self.value, int):
                return "Check the order of the arguments. An address has no shape: pass the array itself."
            return "Check the order of the arguments. A number is no array, even for rank 0."
        return "Pass a CuPy, torch, JAX or NumPy array, or any object with an array interface or DLPack."

    @property
    def rule(self) -> str:
        words: dict[object, str] = {None: "_", ...: "..."}
        return repr(" ".join(words.get(axis, str(axis)) for axis in self.parameter.axes or ()))

    @property
    def mirror(self) -> str:
        by_name = "pass a dict of its fields, or " if self.array is None else ""
        return f"To match the C++ layout, {by_name}give the dtype the same offsets. Raw bytes pass unchecked."

    @property
    def as_value(self) -> str:
        if self.parameter.form is Form.SAMPLER:
            return "Pass Texture(array). For another library's texture, declare a cudaTextureObject_t."
        if self.parameter.form is Form.STRUCT:
            return f"Pass a dict, a dataclass or a tuple, or a record of {self.size} bytes, padding included."
        if self.parameter.form > Form.STRUCT:
            return "Pass a tuple or a list."
        if self.lanes:
            return f"Pass a tuple with one {self.lane} value for each field of {self.element_type}."
        if self.element.kind is Kind.RECORD:
            return f"Pass a value that mirrors {self.element_type}, padding included."
        if _shape(self.value) is not None and not isinstance(self.value, np.generic):
            return "Check the order of the arguments. For the number in a one-element array, pass x.item()."
        if isinstance(self.value, (tuple, list)):
            return "Check the order of the arguments. It takes one number, such as x.shape[0]."
        if inspect.isroutine(self.value):
            return "Call it, and pass the result."
        if isinstance(self.value, (float, np.floating)) and self.element.kind in (Kind.INT, Kind.UINT):
            return "Convert it with int() or divide with //, or declare the parameter float."
        if isinstance(self.value, (float, complex, np.generic, str)):
            return "Convert it yourself, or declare a type that holds it."
        return "Check the order of the arguments."
