"""What DLPack leaves out, asked of torch and CuPy by their public calls. Neither is ever imported here."""

import sys
from typing import Any

from cuda_mdspan._model.refusals import Refusal


def refuse_unreadable(tensor: Any) -> None:
    """Refuses a tensor whose memory does not hold its values."""
    if tensor.is_conj():
        raise Refusal("conjugated")
    if tensor.is_neg():
        raise Refusal("negated")
    if "sparse" in str(tensor.layout):
        raise Refusal("sparse", tensor.layout)


def refuse_outside_storage(tensor: Any, address: int, size: int) -> None:
    """Refuses a view of storage that was freed or shrunk, and a wrapper subclass, which has none."""
    start = tensor.storage_offset() * tensor.element_size()
    if address == start:
        raise Refusal("null")
    if start + size > (held := tensor.untyped_storage().nbytes()):
        raise Refusal("shrunk", start + size, held)


def increment_version(tensor: Any) -> None:
    if not tensor.is_inference():
        sys.modules["torch"].autograd.graph.increment_version(tensor)


def torch_stream(device: int) -> int:
    return int(sys.modules["torch"].cuda.current_stream(device).cuda_stream)


def torch_stream_handle(stream: Any) -> int | None:
    """The handle of a `torch.Stream`, which may be of any kind of device."""
    if stream.device.type != "cuda":
        return None
    ids = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
    return int(sys.modules["torch"].cuda.Stream(**ids).cuda_stream)


def current_streams(device: int) -> list[int]:
    """The current stream of each library that may have queued a copy into pinned memory."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    streams = [torch_stream(device)] if torch and torch.cuda.is_initialized() else []
    return streams + ([cupy.cuda.get_current_stream(device).ptr] if cupy else [])


def wait_if_pinned(tensor: Any) -> None:
    """For a reader that is not on a GPU: a copy into the tensor may still be queued."""
    cuda = sys.modules["torch"].cuda
    if cuda.is_initialized() and tensor.is_pinned() and not cuda.is_current_stream_capturing():
        cuda.current_stream().synchronize()
