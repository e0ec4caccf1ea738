"""The names by which traced graphs refer to kernels. They mean the same in another process."""

import hashlib
import importlib
import itertools
import sys
import threading
import weakref
from typing import Any, NamedTuple

from cuda_mdspan._model.errors import Error


class Origin(NamedTuple):
    """What a kernel was made from, and what its launches share beside their arguments."""

    recipe: str
    has_variables: bool
    writes_variables: bool


_serials = itertools.count()
_alive: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
#: A kernel that has a key is kept for good, since any graph may hold that.
_by_key: dict[str, Any] = {}
_lock = threading.RLock()


def has_torch() -> bool:
    """Whether a torch has been imported that is new enough for the operators."""
    return "torch" in sys.modules and hasattr(getattr(sys.modules["torch"], "library", None), "EffectType")


def add(kernel: Any) -> None:
    _alive[next(_serials)] = kernel
    if has_torch():  # torch.export.load needs the operators to exist.
        importlib.import_module("cuda_mdspan._frameworks.torch.operators")


def key_of(kernel: Any) -> str:
    _give_keys(kernel.name)
    with _lock:
        return next(key for key, each in _by_key.items() if each is kernel)


def find(key: str) -> Any:
    if key not in _by_key:
        name, digest, _ = key.rsplit(" ", 2)
        _give_keys(name)
        first = _by_key.get(f"{name} {digest} 0")
        if key not in _by_key and (first is None or first._origin().has_variables):
            raise Error(
                f"The graph launches {name}, and this process has not made that kernel.\n"
                "Call get_kernel for it first, with the same source, options, target and shapes."
            )
        return _by_key.get(key, first)
    return _by_key[key]


def _give_keys(name: str) -> None:
    """Kernels that were made alike each have their own variables, so they are numbered as they were made."""
    with _lock:
        known = set(_by_key.values())
        for reference in _alive.valuerefs():
            if (kernel := reference()) is not None and kernel.name == name and kernel not in known:
                digest = hashlib.sha256(ascii(kernel._origin().recipe).encode()).hexdigest()[:16]
                keys = (f"{name} {digest} {number}" for number in itertools.count())
                _by_key[next(key for key in keys if key not in _by_key)] = kernel
