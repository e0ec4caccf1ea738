"""A launch as an operation of JAX. It is checked and packed while JAX traces, and `_launch/xla` runs it."""

import functools
import hashlib
import threading
from typing import Any, NamedTuple

import jax
import numpy as np

from cuda_mdspan._frameworks.tracing import Result, map_leaves
from cuda_mdspan._launch.native import (
    Abstract,
    Function,
    GpuFunction,
    KernelBase,
    Launcher,
    Trace,
    XlaLaunch,
    xla_handler,
)
from cuda_mdspan._model.elements import Element, Kind, from_dtype, to_dtype
from cuda_mdspan._model.errors import ArgumentError, CompileError
from cuda_mdspan._model.refusals import Refusal
from cuda_mdspan._model.rules import traced_number
from cuda_mdspan._model.signature import Form, Parameter

_TARGET = "cuda_mdspan"
jax.ffi.register_ffi_target(_TARGET, xla_handler(False), platform="cpu")
jax.ffi.register_ffi_target(_TARGET, xla_handler(True), platform="CUDA")

# The launches of each content. Modules of one source have the same, and each has its own variables.
_launches: dict[bytes, list[tuple[Function, bytes | None]]] = {}
_lock = threading.RLock()


class _Buffer(NamedTuple):
    """An array as XLA sees it. `operand` is what it holds before the launch, and None if that is nothing."""

    leaf: int
    operand: Any
    is_result: bool
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    #: Its axes, from the longest stride to the shortest.
    layout: tuple[int, ...]


def launch(kernel: Any, launcher: Launcher, args: tuple[object, ...]) -> Any:
    trace = _trace(kernel, launcher, args)
    buffers = [_to_buffer(trace, *each) for each in trace.arrays()]
    operands = [each for each in buffers if each.operand is not None]
    results = [each for each in buffers if each.is_result]
    if not results:
        raise ArgumentError(
            f"{kernel.name}() has no result, so JAX would leave it out.\n"
            "Pass cuda_mdspan.output() for an array that it writes, and use what the launch returns."
        )
    _check_platform(trace, operands)
    operand_at, result_at = ({each.leaf: at for at, each in enumerate(some)} for some in (operands, results))
    slots = [
        (each.leaf, operand_at.get(each.leaf, -1), result_at.get(each.leaf, -1), each.shape)
        for each in buffers
    ]
    origin, gpus = kernel._origin(), _gpus() if isinstance(trace.function, GpuFunction) else ()
    key = _register(XlaLaunch(trace, slots, gpus), origin.recipe)
    arrays = jax.ffi.ffi_call(
        _TARGET,
        _result_types(results, operands),
        # XLA must neither drop nor merge a call that writes more than its results.
        has_side_effect=origin.writes_variables or _writes_to_address(trace),
        # The extents are packed, so the buffers must not gain an axis.
        vmap_method="sequential",
        input_layouts=[each.layout for each in operands],
        output_layouts=[each.layout for each in results],
        input_output_aliases={at: result_at[leaf] for leaf, at in operand_at.items() if leaf in result_at},
    )(*(each.operand for each in operands), key=np.int64(key))
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def _trace(kernel: KernelBase, launcher: Launcher, args: tuple[object, ...]) -> Trace:
    try:
        return Trace(launcher, map_leaves(args, _describe), {})
    except (ArgumentError, CompileError) as error:
        # A template takes a traced number for an array, and fails before any parameter can refuse it.
        has_number = any(isinstance(each, jax.core.Tracer) and not each.shape for each in args)
        if kernel._function is None and has_number and "rank-0 view" not in str(error):
            error.args = (f"{error}\n{traced_number('T')}",)
        raise


def _describe(value: Any) -> Any:
    if isinstance(value, jax.Array):
        is_plain = isinstance(value.dtype, np.dtype)  # A random key's is not.
        element = from_dtype(value.dtype) if is_plain else Element(Kind.OPAQUE, value.dtype.itemsize)
        return Abstract(element, value.shape, readonly=True, source=value, any_order=True)
    if isinstance(value, jax.core.Tracer):
        raise ArgumentError(
            f"A kernel takes JAX's arrays, and not {jax.typeof(value)}. Of a Ref, pass ref[...]."
        )
    return value.copy() if isinstance(value, np.ndarray) and not value.flags.forc else value


def _to_buffer(trace: Trace, leaf: int, value: Any, parameter: Parameter) -> _Buffer:
    if parameter.needs_managed:
        trace.refuse(leaf, Refusal("not managed"))
    if not isinstance(value, Abstract):
        if parameter.writable or not isinstance(value, np.ndarray):
            trace.refuse(leaf, Refusal("unseen write" if parameter.writable else "not of jax"))
        # As bytes a constant may have any dtype, and JAX does not narrow it.
        data = np.frombuffer(value.tobytes("A"), np.uint8)
        return _Buffer(leaf, data, False, data.shape, data.dtype, (0,))
    info, source = value.info, value.source
    layout = tuple(sorted(range(len(info.shape)), key=lambda axis: -info.strides[axis]))
    if not isinstance(source, Result):
        return _Buffer(leaf, source, False, info.shape, source.dtype, layout)
    dtype = to_dtype(info.element)
    if dtype.type is np.void:
        trace.refuse(leaf, Refusal("no result", "a dtype that JAX has", "Declare numbers or a vector type."))
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        fix = "Call jax.config.update('jax_enable_x64', True), or declare a narrower type."
        trace.refuse(leaf, Refusal("no result", f"{dtype}, which is turned off in JAX", fix))
    fill = source.fill
    if isinstance(fill, Abstract):
        fill = fill.source
    elif fill is not None:
        fill = jax.numpy.full(info.shape, np.array(fill, dtype))
    return _Buffer(leaf, fill, True, info.shape, dtype, layout)


def _check_platform(trace: Trace, operands: list[_Buffer]) -> None:
    """A tracer is on no device yet. The handler checks those calls."""
    if any(isinstance(each.operand, jax.core.Tracer) for each in operands):
        return
    is_for_gpu = isinstance(trace.function, GpuFunction)
    for leaf, value, _ in trace.arrays():
        array = value.source if isinstance(value, Abstract) else None
        if isinstance(array, jax.Array) and is_for_gpu == (
            "cpu" in {each.platform for each in array.devices()}
        ):
            trace.refuse(leaf, Refusal("on jax's cpu" if is_for_gpu else "device array"))


def _result_types(results: list[_Buffer], operands: list[_Buffer]) -> list[jax.ShapeDtypeStruct]:
    """In `shard_map`, a result differs between the devices along which any operand does."""
    types = [jax.typeof(each.operand) for each in operands]
    varying = frozenset().union(*(each.manual_axis_type.varying for each in types))
    if not varying:
        return [jax.ShapeDtypeStruct(each.shape, each.dtype) for each in results]
    axes = jax.sharding.ManualAxisType(varying=varying)
    sharding = jax.NamedSharding(jax.sharding.get_abstract_mesh(), jax.P())
    return [
        jax.ShapeDtypeStruct(each.shape, each.dtype, sharding=sharding, manual_axis_type=axes)
        for each in results
    ]


def _writes_to_address(trace: Trace) -> bool:
    return any(
        parameter.form is Form.POINTER and parameter.writable and not isinstance(value, Abstract | None)
        for value, parameter, _, _ in trace.leaves()
    )


def _register(launch: XlaLaunch, recipe: str) -> int:
    """The launch's key. It comes from the content, since JAX's caches and exports outlive the process."""
    content = hashlib.sha256(ascii((recipe, launch.function.name, launch.content)).encode()).digest()
    identity = launch.function, launch.runner_launch
    with _lock:
        alike = _launches.setdefault(content, [])
        number = alike.index(identity) if identity in alike else len(alike)
        key = int.from_bytes(content[:7]) + number
        if number == len(alike):
            launch.register(key)
            alike.append(identity)
    return key


@functools.cache
def _gpus() -> tuple[int, ...]:
    try:
        return tuple({device.local_hardware_id for device in jax.local_devices(backend="cuda")})
    except RuntimeError:  # JAX has no such back end.
        return ()
