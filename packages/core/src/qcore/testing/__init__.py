"""The conformance suite for backends. Run it with `python -m qcore.testing NAME`."""

from qcore.testing._suite import Outcome, run

__all__ = ["Outcome", "run"]
