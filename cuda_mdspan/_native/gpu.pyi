from cuda_mdspan._bounds import FailureRecord
from cuda_mdspan._native.function import Function
from cuda_mdspan._signature import Signature

class GpuFunction(Function):
    def __init__(self, name: str, signature: Signature, bounds: FailureRecord | None = None) -> None: ...
