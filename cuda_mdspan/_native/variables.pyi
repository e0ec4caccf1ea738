from cuda_mdspan._refusals import ArrayInfo
from cuda_mdspan._signature import Parameter

def pack_variable(
    subject: str, parameter: Parameter, value: object
) -> tuple[bytes, ArrayInfo | None, bool, object]: ...
