"""Shield the pipeline from the modes that its caller happens to be in."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def plain_mode() -> Iterator[None]:
    with torch.inference_mode(False), torch.no_grad(), torch.autocast("cpu", enabled=False):
        yield
