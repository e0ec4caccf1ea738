"""The exceptions and warnings that users see."""


class Error(Exception):
    """The base of every exception that this package raises."""


class ArgumentError(Error, TypeError):
    """An argument does not suit its parameter. Nothing was queued."""


class CompileError(Error):
    """The source did not compile, or it has no usable kernel or variable of the given name."""


class LaunchError(Error):
    """A launch cannot run as configured, or it failed."""


class BoundsError(LaunchError):
    """Bounds checks or the sanitizer found a bad index or address, or a misused algorithm."""


class CompileWarning(UserWarning):
    """The compiler accepted the source and had something to say about it."""
