"""The Graph that users hold. Recording, rebinding and replaying are native, in `_launch/graph/`."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Self

from cuda_mdspan._launch.native import Function, GraphBase
from cuda_mdspan._model.elements import CXX_NUMBERS, Element, Kind
from cuda_mdspan._model.limits import Shape
from cuda_mdspan._model.signature import Form, Parameter, Signature
from cuda_mdspan._module import Module


class Graph(GraphBase):
    """Launches that are recorded once and replayed cheaply, with inputs that can be replaced.

    A graph stands in the stream's place, as in ``kernel[grid, block, graph](*args)``. Each launch is
    checked as it is recorded, and runs only when `launch` replays them all. The graph keeps its arrays
    alive until it is closed, as it is at the end of a ``with`` block. On the GPU they must be device
    arrays. ``str()`` lists the launches, and what each waits for.

    Parameters
    ----------
    parallel : bool
        Whether a launch waits only for those that it shares written memory with, and not for the one before
        it. No kernel may then reach such memory through an integer that it casts.

    Examples
    --------
    >>> graph = Graph()
    >>> dt = graph.input(0.1)
    >>> with graph.while_(more):
    ...     step[grid, block, graph](x, dt, more)
    >>> graph.launch()
    >>> dt.set(0.2)
    >>> graph.launch()
    """

    def while_(self, flag: object) -> contextlib.AbstractContextManager[None]:
        """Repeat the launches of a ``with`` block for as long as `flag` is not zero.

        `flag` is an array of one bool or integer, or an input that holds one. A replay tests it before each
        round, on the device. If the block raises an exception, nothing of it is recorded.
        """
        return self._block(flag, repeats=True)

    def if_(self, flag: object) -> contextlib.AbstractContextManager[None]:
        """Run the launches of a ``with`` block only if `flag` is not zero. The rest is as for `while_`."""
        return self._block(flag, repeats=False)

    @contextlib.contextmanager
    def _block(self, flag: object, *, repeats: bool) -> Iterator[None]:
        block, is_whole = self._open_block(flag, repeats, _find_test), False
        try:
            yield
            is_whole = True
        finally:
            self._close_block(block, is_whole)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _HostTest(Function):
    """Takes the arguments of the kernel in flag.cuh. It has no code, since the host reads a flag itself."""

    max_threads = 1

    def __init__(self) -> None:
        flag = Parameter("const void*", 8, Form.POINTER, Element(Kind.OPAQUE, 1), "void", name="flag")
        word = "unsigned long long"
        number = Parameter(word, 8, Form.VALUE, CXX_NUMBERS[word], word)
        super().__init__("test_flag", Signature([flag, number, number]))

    def admit(self, shape: Shape) -> None:
        pass


@functools.cache
def _find_test(is_on_host: bool) -> Function:
    if is_on_host:
        return _HostTest()
    module = Module(
        "#include <cuda_mdspan/detail/flag.cuh>", target="cuda", check_bounds=False, sanitize=False
    )
    return module.get_kernel("cuda_mdspan_test_flag")._compiled()
