"""A model with its inputs, and what can be measured of it without a stopwatch."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

T = TypeVar("T")
Inputs = tuple[Tensor, ...]
Family = Literal["feedforward", "transformer", "recurrent"]


@dataclass(frozen=True)
class Evaluation:
    """Held-out samples, read on demand. Those without labels are compared with float."""

    batches: Callable[[], Iterable[Inputs]]
    size: int
    labels: Tensor | None = None

    @property
    def metric(self) -> str:
        return "cosine" if self.labels is None else "top-1"

    @torch.no_grad()
    def outputs(self, model: Callable[..., Any]) -> Tensor:
        """One row per sample, without those that only fill up the last batch."""
        # Copied, because an engine may write its next output over this one.
        outputs = [torch.as_tensor(model(*batch)).clone() for batch in self.batches()]
        return torch.cat(outputs)[: self.size].flatten(1)


@dataclass(frozen=True)
class Workload:
    model: nn.Module
    """In eval mode. It takes tensors by position and returns one tensor."""
    calls: list[Inputs]
    """What is timed: one call, or a pass over many of varying shapes."""
    calibration: list[Inputs]
    evaluation: Evaluation | None
    family: Family = "feedforward"

    @property
    def example(self) -> Inputs:
        return self.calls[0]

    @property
    def dynamic_shapes(self) -> tuple[dict[int, Any], ...] | None:
        """For `torch.export`: the axes of each input that vary between the calls, if any do."""
        axes = tuple(
            {
                axis: torch.export.Dim.DYNAMIC
                for axis, size in enumerate(first.shape)
                if any(other.shape[axis] != size for other in others)
            }
            for first, *others in zip(*self.calls, strict=True)
        )
        return axes if any(axes) else None

    def targets(self) -> Tensor:
        """What `accuracy` compares with: the labels, or else the float model's outputs."""
        evaluation = self._require_evaluation()
        return evaluation.outputs(self.model) if evaluation.labels is None else evaluation.labels

    def accuracy(self, model: Callable[..., Any], targets: Tensor | None = None) -> float:
        """Top-1 in percent, or the mean cosine to float. Pass `targets()` to compute it once."""
        evaluation = self._require_evaluation()
        outputs = evaluation.outputs(model)
        targets = self.targets() if targets is None else targets
        if evaluation.labels is None:
            return torch.cosine_similarity(outputs.double(), targets.double()).mean().item()
        return 100 * (outputs.argmax(1) == targets).double().mean().item()

    def multiply_adds(self) -> int:
        """Those of the convolutions and matrix products, in all the calls."""
        shapes = [tuple(tensor.shape for tensor in call) for call in self.calls]
        call_by_shape = dict(zip(shapes, self.calls, strict=True))
        return sum(
            times * _count_multiply_adds(self.model, call_by_shape[shape])
            for shape, times in Counter(shapes).items()
        )

    def _require_evaluation(self) -> Evaluation:
        if self.evaluation is None:
            raise ValueError("accuracy needs data: load the workload with data=FOLDER")
        return self.evaluation


def full_batches(samples: Sequence[T], batch: int) -> Iterator[list[T]]:
    """Batches of one size, which a fixed-shape export needs. The last wraps around to fill up."""
    for start in range(0, len(samples), batch):
        yield [samples[index % len(samples)] for index in range(start, start + batch)]


def _count_multiply_adds(model: nn.Module, inputs: Inputs) -> int:
    # The counter cannot see into fused attention, encoder layers or LSTMs. These three
    # settings make torch run each of them as plain matrix products.
    with (
        sdpa_kernel(SDPBackend.MATH),
        torch.enable_grad(),
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        FlopCounterMode(display=False) as counter,
    ):
        model(*inputs)
    return counter.get_total_flops() // 2
