from cuda_mdspan._native.function import Function, Replay

class GpuReplay(Replay):
    def __init__(self, functions: list[Function], calls: list[object], device: int) -> None: ...
