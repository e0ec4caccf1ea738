"""The bundle: a zip file that holds a module's inputs, and what compiling them gave. It is a stored format.

    bundle.json     The fields that `Bundle` reads, starting with "version".
    inputs/N        The source, and then what is linked to it.
    headers/PATH    The user's headers, laid out as they were.
    code/ARCH/...   For the release that wrote it: see `results.py`.

The zip's comment is the SHA-256 of all the bytes before it.
"""

import functools
import hashlib
import io
import json
import os
import zipfile
from collections.abc import Mapping
from importlib.resources.abc import Traversable
from pathlib import Path
from typing import Any

from cuda_mdspan._compile import cache
from cuda_mdspan._compile.failures import handling
from cuda_mdspan._compile.headers import get_include
from cuda_mdspan._compile.includes import Stamps, stamp_of
from cuda_mdspan._compile.inputs import Inputs
from cuda_mdspan._compile.linking import Binary, Linked
from cuda_mdspan._compile.results import decode, encode
from cuda_mdspan._compile.source import Source
from cuda_mdspan._messages.values import type_name
from cuda_mdspan._model.errors import ArgumentError, Error

VERSION = 1
#: Of the file, and of its entries together.
MAX_BYTES = 512 << 20

_MANIFEST, _HEADERS = "bundle.json", "headers/"
_DIGEST_BYTES = 64


class Bundle:
    """Checks a bundle's bytes, and reads all but its code. `label` names it in errors."""

    def __init__(self, data: bytes, label: str) -> None:
        self.data, self.label = data, label
        damaged = Error(f"{label} is not a bundle of cuda-mdspan, or it has been cut or altered.")
        # What zipfile, zlib and json raise on bad input has no common base.
        with handling(Exception, lambda error: error if isinstance(error, Error) else damaged):
            _require_small(label, len(data))
            self._zip = zipfile.ZipFile(io.BytesIO(data))
            _require_small(label, sum(each.file_size for each in self._zip.infolist()))
            fields = json.loads(self.read(_MANIFEST))
            if fields["version"] > VERSION:
                raise Error(
                    f"{label} has format {fields['version']}, and this cuda-mdspan reads up to {VERSION}. "
                    "Upgrade."
                )
            if _seal(memoryview(data)[:-_DIGEST_BYTES]) != data[-_DIGEST_BYTES:]:
                raise damaged
            self._read_fields(fields)

    def _read_fields(self, fields: dict[str, Any]) -> None:
        source, *link = (self._read_input(at, **each) for at, each in enumerate(fields["inputs"]))
        assert isinstance(source, Source)
        self.inputs = Inputs(source, link, options := decode(fields["options"]))
        self._headers = [
            name.removeprefix(_HEADERS) for name in self._zip.namelist() if name.startswith(_HEADERS)
        ]
        self._folders = [each.directory for each in self.inputs.sources()] + options["include_path"]
        names = [each.name for each in self.inputs.sources()] + options.get("pre_include", [])
        for path in (*self._zip.namelist(), *self._headers, *self._folders, *names):
            if os.path.isabs(path) or ".." in path.split("/"):
                raise Error(f"{self.label} has the path {path!r}, which leads outside it.")
        self.name_expressions: list[str] = fields["name_expressions"]
        self.check_bounds: bool = fields["check_bounds"]
        self.track_writes: bool = fields["track_writes"]
        self.values = {name: bytes.fromhex(data) for name, data in fields["values"].items()}
        #: The kernels that it was saved with.
        self.kernels: list[str] = fields["kernels"]
        self.archs: list[str] = fields["archs"]
        #: What the code was compiled with. Only the release that wrote it reads more than "release".
        self.code: dict[str, Any] = fields["code"]

    def _read_input(self, at: int, name: str, folder: str = "", kind: str = "") -> Linked:
        data = self.read(f"inputs/{at}")
        return Binary(kind, name, data) if kind else Source(data.decode(), name, False, folder)

    def read(self, name: str) -> bytes:
        with self._zip.open(name) as entry:  # With a size, no more is inflated than the entry admits to.
            return entry.read(self._zip.getinfo(name).file_size + 1)

    def unpack(self) -> tuple[Inputs, Stamps]:
        """Put the headers where a compiler finds them, at the same paths in every process."""
        files = {name: self.read(_HEADERS + name) for name in self._headers}
        root = cache.save_files(files, self._folders) if files else ""
        if root is None:
            raise Error(
                f"The headers in {self.label} need a cache or a temporary folder that can be written."
            )
        stamps: Stamps = {os.path.join(root, name): stamp_of(data) for name, data in files.items()}
        return self.inputs.moved(lambda path: root and os.path.normpath(os.path.join(root, path))), stamps


def read_bundle(file: str | os.PathLike[str] | Traversable) -> Bundle:
    place = Path(file) if isinstance(file, str | os.PathLike) else file
    if not isinstance(place, Traversable):
        raise ArgumentError(f"A bundle is a path or a file of importlib.resources, not {type_name(file)}.")
    if isinstance(place, Path):
        _require_small(str(place), place.stat().st_size)
    with place.open("rb") as stream:
        return Bundle(stream.read(MAX_BYTES + 1), str(place))


def pack_bundle(
    inputs: Inputs, headers: Mapping[str, bytes], fields: dict[str, Any], code: Mapping[str, bytes]
) -> bytes:
    """Make a bundle's bytes, which depend on nothing but the arguments."""
    entries, listed = {**code, **{_HEADERS + name: data for name, data in headers.items()}}, []
    for at, each in enumerate([inputs.source, *inputs.link]):
        if isinstance(each, Source):
            entries[f"inputs/{at}"], more = each.text.encode(), {"folder": each.directory}
        else:
            entries[f"inputs/{at}"], more = each.code, {"kind": each.kind}
        listed.append({"name": each.name, **more})
    options = encode(dict(sorted(inputs.options.items())))
    fields = {"version": VERSION, "inputs": listed, "options": options, **fields}
    entries[_MANIFEST] = json.dumps(fields, indent=1, default=os.fspath).encode()
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        archive.comment = bytes(_DIGEST_BYTES)
        for name in sorted(entries):
            archive.writestr(zipfile.ZipInfo(name), entries[name], zipfile.ZIP_DEFLATED)
    body = stream.getvalue()[:-_DIGEST_BYTES]
    return body + _seal(body)


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    partial = Path(f"{os.fspath(path)}.{os.urandom(4).hex()}.tmp")  # tempfile's would be private.
    try:
        with partial.open("xb") as stream:
            stream.write(data)
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@functools.cache
def release() -> str:
    """Digest all of this package that decides what a compile is asked, and what its answer means."""
    digest, package = hashlib.sha256(), Path(__file__).parents[1]
    for folder, pattern in ((package, "*.py"), (Path(get_include()), "*.*h")):
        for path in sorted(map(str, folder.rglob(pattern))):
            digest.update(Path(path).read_bytes())
    return digest.hexdigest()


def _seal(body: bytes | memoryview) -> bytes:
    return hashlib.sha256(body).hexdigest().encode()


def _require_small(label: str, size: int) -> None:
    if size > MAX_BYTES:
        raise Error(f"{label} holds more than {MAX_BYTES >> 20} MiB, which is the most for a bundle.")
