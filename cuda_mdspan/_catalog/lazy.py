"""A module's catalog, whose first compile may be put off."""

import threading
from collections.abc import Mapping

from cuda_mdspan._catalog.catalog import Catalog
from cuda_mdspan._catalog.description import Contract, ModuleDescription
from cuda_mdspan._launch.native import Function, Instances
from cuda_mdspan._model.process import no_fork


class LazyCatalog:
    """`values` are the bytes that variables start with. If the compile fails, the next use tries again."""

    def __init__(self, given: ModuleDescription, values: Mapping[str, bytes]) -> None:
        self.given, self.values = given, values
        self._lock = threading.RLock()
        self._catalog: Catalog | None = None

    @property
    def is_made(self) -> bool:
        return self._catalog is not None

    def get(self) -> Catalog:
        if self._catalog is None:
            with no_fork(), self._lock:
                if self._catalog is None:
                    catalog = Catalog(self.given)
                    for name, data in self.values.items():
                        catalog.variables.store(name, data)
                    self._catalog = self._catalog or catalog  # A signal handler may have made one meanwhile.
        return self._catalog

    def find(self, name: str, contract: Contract) -> Function | Instances:
        with no_fork(), self.get().lock:
            return self.get().find(name, contract)
