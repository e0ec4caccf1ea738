"""The wording of each rule that an argument can fail, by the name that a `Refusal` gives."""

import re
from typing import Any

from cuda_mdspan._messages.phrases import Phrases
from cuda_mdspan._messages.values import type_name
from cuda_mdspan._model.arrays import ArrayInfo
from cuda_mdspan._model.signature import MAX_RANK, Parameter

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
    "needs gradient": (
        "requires grad, and a copy of it would count as a constant",
        "Pass x.detach(), or do this in the forward of a torch.autograd.Function.",
    ),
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
    "no value": ("needs {0}", "{1}"),
    "not a result": (
        "stands only for an array that a launch may write",
        "Pass a value. A template makes its elements const if a read-only argument shares their type.",
    ),
    "no fill": (
        "has no fill, and the kernel adds to what it holds, as transform_reduce, atomics and += do",
        "Give it the value to start from, such as output(fill=0) for a sum.",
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
_TO_SHARE = (
    "Pass a copy of the one that is read. If the kernel is written for this, "
    "give may_overlap=True to get_kernel or Kernel.from_core."
)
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
    "read-only": ("a writable array", "is read-only", "{as_const}"),
    "overlap": ("{distinct}", "overlaps itself", "{allow_overlap}"),
    "maybe overlap": (
        "{distinct}",
        "has strides too tangled to show that it never overlaps itself",
        "{allow_overlap}",
    ),
    "shared": ("elements of its own", "shares some with {0}, which is not the very same view", _TO_SHARE),
    "maybe shared": (
        "elements of its own",
        "has strides too tangled to show that it shares none with {0}",
        _TO_SHARE,
    ),
    "restrict": ("elements of its own", "is also {0}, and one of the two has a restrict_accessor", _TO_SHARE),
    "untyped number": (
        "a number that has a type",
        "could be meant as an integer or as a float",
        "Pass np.float32(x), np.int32(x) or whichever the kernel declares.",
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
    "computed": ("{0} = {1}{2}", "has {3} there", "Pass that shape."),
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
    "enumerator": ("an integer or an enumerator's name", "is neither", "The names are: {0}."),
    "range": ("a value from {0} to {1}", "is outside that range", _TO_HOLD),
    "overflow": ("a value within the range of {lane}", "would overflow it", _TO_HOLD),
    "size": ("{takes}", "has {0} bytes", "{as_value}"),
    "length": ("{takes}", "has {0} items", "{as_value}"),
}


def unreadable(rule: str, facts: tuple[object, ...], value: object) -> tuple[str, str] | None:
    """Say what is wrong and the way out. Return None for a rule that depends on the parameter."""
    if rule not in _UNREADABLE:
        return None
    fault, fix = (text.format(*facts) for text in _UNREADABLE[rule])
    return _no_memory(value) or (fault, fix)


def unsuited(
    rule: str, facts: tuple[object, ...], value: object, parameter: Parameter, array: ArrayInfo | None
) -> tuple[str, str, str]:
    """Say what the parameter needs, what is wrong, and the way out."""
    phrases = Phrases(parameter, value, array, facts)
    needs, fault, fix = (text.format(*facts, **phrases.used_by(text)) for text in _UNSUITED[rule])
    return needs, fault, _in_jax(rule, parameter, value) or fix


def _in_jax(rule: str, parameter: Parameter, value: object) -> str | None:
    """Give the way out, where that of other libraries' arrays is closed to JAX's."""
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


def unusable_in_jax(dtype: object) -> tuple[str, str] | None:
    """Say what is wrong and the way out, if no kernel can take a JAX array of this dtype."""
    if str(dtype).startswith("key<"):
        return "holds typed random keys", "Pass jax.random.key_data(key), which is an array of uint32."
    if re.fullmatch(r"u?int[124]|float[46]_.*", str(dtype)):
        return (
            f"holds {dtype}, whose elements XLA packs into less than a byte each",
            "Widen them with x.astype, or pass their bytes with jax.lax.bitcast_convert_type(x, 'uint8').",
        )
    return None


def _no_memory(value: Any) -> tuple[str, str] | None:
    """Say what is wrong and the way out, for an array of a kind that has no memory of its own."""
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
    return unusable_in_jax(getattr(value, "dtype", None)) if package == "jax" else None
