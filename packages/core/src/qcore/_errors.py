"""The exceptions that qcore raises and those that it handles itself."""


class QcoreError(RuntimeError):
    """A refusal. The message names the cause and the way out."""

    __module__ = "qcore"


class UnsupportedError(Exception):
    """Raised by a module mapping to leave a layer in float. The message goes in the report."""


class NonFiniteError(ArithmeticError):
    """Raised instead of rounding a NaN or an infinity. Core then repeats the call in float."""


class NotCapturableError(Exception):
    """A module or a call that a graph cannot stand for. The module tree serves it."""
