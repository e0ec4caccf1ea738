from collections.abc import Callable, Sequence

from cuda_mdspan._native.function import Function
from cuda_mdspan._traits import Traits

class Instances:
    def __init__(
        self, instantiate: Callable[[tuple[Traits, ...]], Function], needs_shape: Sequence[bool]
    ) -> None: ...
