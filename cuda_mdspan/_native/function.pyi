from cuda_mdspan._native.plan import Plan
from cuda_mdspan._signature import Signature

class Function:
    runs_on: str
    def __init__(self, name: str, signature: Signature) -> None: ...
    @property
    def name(self) -> str: ...
    @property
    def plan(self) -> Plan: ...
