"""The keys by which traced graphs name kernels. A key means the same in another process."""

import contextlib
import hashlib
import itertools
import threading
import weakref
from typing import Any

from cuda_mdspan._model.errors import CompileError, Error

_serials = itertools.count()
_alive: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
#: A kernel that has a key is kept for good, since any graph may hold that.
_by_key: dict[str, Any] = {}
_lock = threading.RLock()


def add(kernel: Any) -> None:
    _alive[next(_serials)] = kernel


def key_of(kernel: Any) -> str:
    kernel._origin()  # A lazy module compiles now, and its own errors must show.
    _give_keys(kernel.name)
    with _lock:
        return next(key for key, each in _by_key.items() if each is kernel)


def find(key: str) -> Any:
    """Return the kernel that has a key, or else one that was made alike and has no variables."""
    name, digest, number = key.rsplit(" ", 2)
    if key not in _by_key:
        _give_keys(name)
    if f"{name} {digest} 0" not in _by_key:
        digest = _present_digest(name, digest)
    if kernel := _by_key.get(f"{name} {digest} {number}"):
        return kernel
    first = _by_key.get(f"{name} {digest} 0")
    if first is None or first._module() is None or first._module()._has_variables():
        raise Error(
            f"The graph launches {name}, and this process has not made that kernel.\n"
            "Call get_kernel for it first, with the same source, options, target and shapes."
        )
    return first


def _present_digest(name: str, stored: str) -> str:
    """Translate the digest of a program that an earlier release saved. An unknown one stays as it is."""
    for kernel in list(_by_key.values()):
        if kernel.name == name and (module := kernel._module()):
            recipes = kernel._origin().former_recipes(module._catalog.stamps)
            if stored in map(_digest, recipes):
                return _digest(kernel._origin().recipe)
    return stored


def _digest(recipe: str) -> str:
    return hashlib.sha256(ascii(recipe).encode()).hexdigest()[:16]


def _give_keys(name: str) -> None:
    """Give a key to each kernel called `name`. Those made alike are numbered in the order they were made."""
    with _lock:
        known = set(_by_key.values())
        for reference in _alive.valuerefs():
            if (kernel := reference()) is not None and kernel.name == name and kernel not in known:
                with contextlib.suppress(CompileError):  # That of a lazy module is for its own callers.
                    digest = _digest(kernel._origin().recipe)
                    keys = (f"{name} {digest} {number}" for number in itertools.count())
                    _by_key[next(key for key in keys if key not in _by_key)] = kernel
