"""A pickled state is a dict of plain values with a version, so that private names are free to change."""

from cuda_mdspan._model.errors import Error

VERSION = 2


def check_version(version: int) -> None:
    if version > VERSION:
        raise Error(f"The pickle has format {version}, and this cuda-mdspan reads up to {VERSION}. Upgrade.")
