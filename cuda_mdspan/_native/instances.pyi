from collections.abc import Callable, Sequence

from cuda_mdspan._model.traits import Traits
from cuda_mdspan._native.function import Function

class Instances:
    def __init__(
        self, instantiate: Callable[[tuple[Traits, ...]], Function], needs_shape: Sequence[bool]
    ) -> None: ...
