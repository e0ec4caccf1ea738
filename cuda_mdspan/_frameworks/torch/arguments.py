"""What torch adds to the walk of `_model/trees.py`: its own leaves, and outputs. dynamo traces this."""

import enum
from typing import Any

import numpy as np
import torch

from cuda_mdspan._launch.native import Output
from cuda_mdspan._model.trees import Opened, open_container
from cuda_mdspan._producers.libraries import TracedOutput

#: What `output` returns, eagerly and under dynamo.
AnyOutput = Output | TracedOutput
#: These are told first, which shortens dynamo's work. It cannot ask whether some of them are dataclasses.
_PLAIN = (torch.Tensor, int, float, complex, str, enum.Enum, torch.dtype, np.ndarray, np.dtype, type)


class NumPyScalar:
    """A NumPy scalar whose value a graph holds in a tensor."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.tensor = tensor


def open_argument(value: Any) -> Opened | None:
    """Open a container or an output. A list is opened as a tuple, which is quicker to build at a launch."""
    if value is None or isinstance(value, _PLAIN):
        return None
    if isinstance(value, (Output, TracedOutput)):
        return "output", (), (value.shape, value.dtype, value.fill)
    return ("tuple", (), value) if type(value) is list else open_container(value)


def open_unless_output(value: Any) -> Opened | None:
    return None if isinstance(value, AnyOutput) else open_argument(value)
