from cuda_mdspan._model.signature import Signature
from cuda_mdspan._native.function import Function
from cuda_mdspan._targets.gpu.bounds import FailureRecord

class GpuFunction(Function):
    def __init__(self, name: str, signature: Signature, bounds: FailureRecord | None = None) -> None: ...
