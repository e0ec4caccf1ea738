"""A texture for the CPU target. Its handle is the address of a `texture` of detail/cpu/textures.cuh."""

import numpy as np
from numpy.typing import NDArray

from cuda_mdspan._launch.native import TextureHandle
from cuda_mdspan._model.textures import ADDRESSES, Format


class CpuTexture(TextureHandle):
    def __init__(self, form: Format) -> None:
        self._bytes = np.empty(form.size, np.uint8)
        fields = [self._bytes.ctypes.data, *(*form.extents, 1, 1)[:3], form.rank, form.channels]
        fields += [form.lane.kind, form.lane.size, form.filter == "linear", ADDRESSES.index(form.address)]
        self._fields = np.array(fields, np.uint64)
        super().__init__(self._fields.ctypes.data, -1)

    def write(self, contents: NDArray[np.uint8]) -> None:
        self._bytes[:] = contents

    def read(self) -> NDArray[np.uint8]:
        return self._bytes
