"""What a module's compiles gave, by request, so that a bundle can answer in the compiler's place.

Only the release that wrote them reads these, so their form is free to change. That of `encode` is not.
"""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from cuda_mdspan._compile.cache import Compiled
from cuda_mdspan._compile.diagnostics import Rejected
from cuda_mdspan._compile.includes import Stamps
from cuda_mdspan._model.facts import Fact, Field
from cuda_mdspan._model.signature import Parameter, Signature
from cuda_mdspan._reflect.patterns import Pattern
from cuda_mdspan._reflect.reflection import Answer
from cuda_mdspan._reflect.types import Type

_Value = TypeVar("_Value")
_RECORDS = {kind.__name__: kind for kind in (Answer, Fact, Field, Pattern, Type)}


class Results:
    """Those of a module whose first compile is for `arch`. These keep nothing, as suits most modules."""

    arch = ""
    #: The architectures whose code is at hand.
    archs: Sequence[str] = ()

    def keep(self, request: object, compute: Callable[[], _Value], arch: str = "") -> _Value:
        """Return what `compute` gives, or raise the Rejected that it raises.

        `request` is JSON, and with the module and the architecture it must decide the result.
        """
        return compute()


class Recorder(Results):
    """Gathers results, and their code as files. What a kept result was computed from is left out."""

    def __init__(self, arch: str) -> None:
        self.arch, self._files, self._kept = arch, dict[str, bytes](), dict[str, Any]()
        self._is_computing = False

    def keep(self, request: object, compute: Callable[[], _Value], arch: str = "") -> _Value:
        if self._is_computing:
            return compute()
        self._is_computing = True
        try:
            value = compute()
            self._kept[_key(request)] = self._encode(value)
        except Rejected as error:
            self._kept[_key(request)] = {"Rejected": [str(error), error.in_source, error.faults]}
            raise
        finally:
            self._is_computing = False
        # The module that is being saved has shown the warnings already.
        return cast(_Value, value._replace(log="")) if isinstance(value, Compiled) else value

    def entries(self) -> dict[str, bytes]:
        return self._files | {_index(self.arch): json.dumps(self._kept, sort_keys=True).encode()}

    def _encode(self, value: Any) -> Any:
        if isinstance(value, Compiled):
            return {"Compiled": [self._file(value.code), value.symbols, self._file(value.ptx)]}
        if isinstance(value, Signature):
            return {"Signature": [*map(self._encode, value.with_names())]}
        if isinstance(value, Parameter):
            return {"Parameter": self._encode(value.__getstate__())}
        return encode(value, self._encode)

    def _file(self, data: bytes) -> str:
        name = f"code/{self.arch}/{hashlib.sha256(data).hexdigest()[:32]}"
        self._files[name] = data
        return name


class Player(Results):
    """Answers from a bundle's entries, and computes what they lack. `stamps` are those of its headers."""

    def __init__(self, read: Callable[[str], bytes], arch: str, archs: Sequence[str], stamps: Stamps) -> None:
        self.arch, self.archs, self._read, self._stamps = arch, archs, read, stamps
        self._kept: dict[str, Mapping[str, Any]] = {}

    def keep(self, request: object, compute: Callable[[], _Value], arch: str = "") -> _Value:
        if (arch := arch or self.arch) not in self._kept:
            self._kept[arch] = json.loads(self._read(_index(arch))) if arch in self.archs else {}
        key, kept = _key(request), self._kept[arch]
        return self._decode(kept[key]) if key in kept else compute()

    def _decode(self, value: Any) -> Any:
        match value:
            case {"Rejected": [message, in_source, faults]}:
                raise Rejected(message, in_source, faults)
            case {"Compiled": [code, symbols, ptx]}:
                identity = hashlib.sha256(f"{code} {ptx}".encode()).digest()
                return Compiled(self._read(code), symbols, "", self._stamps, identity, self._read(ptx))
            case {"Signature": parameters}:
                return Signature(map(self._decode, parameters))
            case {"Parameter": state}:
                parameter = Parameter.__new__(Parameter)
                parameter.__setstate__(self._decode(state))
                return parameter
        return decode(value, self._decode)


def encode(value: Any, inner: Callable[[Any], Any] | None = None) -> Any:
    """Turn built-in values into JSON that keeps their types. A bundle's options are stored so, for good."""
    inner = inner or encode
    if isinstance(value, list):
        return [*map(inner, value)]
    if isinstance(value, tuple):
        return {type(value).__name__ if type(value) in _RECORDS.values() else "tuple": [*map(inner, value)]}
    if isinstance(value, dict):
        return {"dict": [[key, inner(each)] for key, each in value.items()]}
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    return {"...": None} if value is ... else value


def decode(value: Any, inner: Callable[[Any], Any] | None = None) -> Any:
    inner = inner or decode
    if not isinstance(value, dict):
        return [*map(inner, value)] if isinstance(value, list) else value
    ((kind, held),) = value.items()
    if kind == "dict":
        return {key: inner(each) for key, each in held}
    if kind in ("bytes", "..."):
        return ... if held is None else bytes.fromhex(held)
    return tuple(map(inner, held)) if kind == "tuple" else _RECORDS[kind](*map(inner, held))


def _key(request: object) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()[:32]


def _index(arch: str) -> str:
    return f"code/{arch}/results.json"
