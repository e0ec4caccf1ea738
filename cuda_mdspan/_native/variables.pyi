from cuda_mdspan._model.refusals import ArrayInfo
from cuda_mdspan._model.signature import Parameter

def pack_variable(
    subject: str, parameter: Parameter, value: object
) -> tuple[bytes, ArrayInfo | None, bool, object]: ...
