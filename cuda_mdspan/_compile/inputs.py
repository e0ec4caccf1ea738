"""A module's source, linked code and options, made to travel with the headers that they name."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

from cuda_mdspan._compile.linking import Linked
from cuda_mdspan._compile.macros import listed
from cuda_mdspan._compile.options import Options
from cuda_mdspan._compile.scan import Scan
from cuda_mdspan._compile.source import Source


class Inputs(NamedTuple):
    """Each path is absolute, or else starts with "./" and lies among a bundle's headers."""

    source: Source
    link: Sequence[Linked]
    options: Options

    def simplified(self) -> Self:
        """Take the folders out of names, and find each `pre_include`. The architecture is left open."""

        def simplify(each: Source) -> Source:
            folder = each.folder and os.path.abspath(each.folder)
            return Source(each.text, os.path.basename(each.name), directory=folder)

        def locate(header: str) -> str:
            paths = (os.path.abspath(os.path.join(each, header)) for each in folders)
            return next(filter(os.path.isfile, paths), header)

        folders = ["", *self.source.user_folders(self.options)]
        options = {name: value for name, value in self.options.items() if name not in ("arch", "name")}
        if "pre_include" in options:
            options["pre_include"] = [locate(os.fspath(each)) for each in listed(options, "pre_include")]
        link = [
            simplify(each) if isinstance(each, Source) else replace(each, name=os.path.basename(each.name))
            for each in self.link
        ]
        return type(self)(simplify(self.source), link, options)

    def moved(self, place: Callable[[str], str]) -> Self:
        """Replace each path with what `place` gives. With "" it is dropped."""

        def path(old: str) -> str:
            return place(old) if old.startswith(("/", "./")) else old

        def move(each: Source) -> Source:
            return replace(each, directory=path(each.directory))

        lists = [name for name in ("include_path", "pre_include") if name in self.options]
        options = self.options | {name: [*filter(None, map(path, self.options[name]))] for name in lists}
        link = [move(each) if isinstance(each, Source) else each for each in self.link]
        return type(self)(move(self.source), link, options)

    def sources(self) -> list[Source]:
        return [self.source, *(each for each in self.link if isinstance(each, Source))]

    def find_headers(self) -> dict[str, bytes]:
        """Read each of the user's headers that the sources may include, under any condition."""
        found: dict[str, bytes] = {}
        for each in self.sources():
            folders = [*filter(None, [each.folder]), *self.options["include_path"]]
            paths = Scan(each.text, self.options, folders or [os.devnull], ()).files
            found |= {os.path.abspath(path): Path(path).read_bytes() for path in paths}
        return found
