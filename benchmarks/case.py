"""One workload under one set of options. Cheap to import, and to send to a worker."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from benchmarks.cache import cached

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from benchmarks.workloads import Workload


@dataclass(frozen=True)
class Outline:
    """What timing needs of a workload, in a form that loads without torch."""

    calls: list[tuple[NDArray[Any], ...]]
    multiply_adds: int
    metric: str | None
    is_sequence_model: bool
    has_varying_shapes: bool


@dataclass(frozen=True)
class Case:
    name: str
    batch: int | None
    data: Path | None
    threads: int
    isa: str | None
    cache: Path

    @property
    def folder(self) -> Path:
        """The cache's folder for this model and these inputs."""
        source = str(self.data.resolve()) if self.data else "random"
        digest = hashlib.sha256(source.encode()).hexdigest()[:8]
        return self.cache / f"{quote(self.name, safe='@')}-batch-{self.batch or 'own'}-{digest}"

    @cached_property
    def workload(self) -> Workload:
        # Imported late: a peer whose model is in the cache needs no torch.
        import torch

        from benchmarks import workloads

        torch.set_num_threads(self.threads)
        torch.set_grad_enabled(False)
        return workloads.load(self.name, data=self.data, batch=self.batch)

    @cached_property
    def outline(self) -> Outline:
        return cached(self.folder / "outline.pickle", self._draw_outline)

    def _draw_outline(self) -> Outline:
        workload = self.workload
        return Outline(
            calls=[tuple(tensor.numpy() for tensor in call) for call in workload.calls],
            multiply_adds=workload.multiply_adds(),
            metric=workload.evaluation.metric if workload.evaluation else None,
            is_sequence_model=workload.family in ("transformer", "recurrent"),
            has_varying_shapes=workload.dynamic_shapes is not None,
        )
