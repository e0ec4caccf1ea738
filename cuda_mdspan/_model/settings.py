"""The environment's switches."""

import os

from cuda_mdspan._model.errors import ArgumentError

_ON, _OFF = ("1", "true", "on", "yes"), ("0", "false", "off", "no")


def switch(variable: str) -> bool | None:
    """Whether an environment variable is on. None if it is unset or empty."""
    text = os.environ.get(variable, "")
    if text.lower() not in ("", *_ON, *_OFF):
        raise ArgumentError(f"{variable} must be 1 or 0, not {text!r}.")
    return text.lower() in _ON if text else None
