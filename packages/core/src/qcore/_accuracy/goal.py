"""Keep in float the fewest layers that it takes to meet the user's own measure."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, SupportsFloat

from torch import nn

from qcore._accuracy.damage import Damage
from qcore._accuracy.search import shortest_prefix, without_passengers
from qcore._errors import QcoreError

Evaluate = Callable[[Any], SupportsFloat]


@dataclass(frozen=True)
class Goal:
    evaluate: Evaluate
    max_drop: float

    @classmethod
    def of(cls, evaluate: Evaluate | None, max_drop: float | None) -> "Goal | None":
        if evaluate is None and max_drop is None:
            return None
        if not callable(evaluate) or max_drop is None:
            raise QcoreError(
                "evaluate= and max_drop= go together. Pass a function that scores a model, higher "
                "for better, and the largest drop in that score that you accept."
            )
        if not (isinstance(max_drop, SupportsFloat) and float(max_drop) >= 0):
            raise QcoreError(f"max_drop is {max_drop!r}. Pass a number that is 0 or more.")
        return cls(evaluate, float(max_drop))

    def float_layers(
        self,
        float_model: nn.Module,
        build: Callable[[Sequence[str]], nn.Module],
        rank: Callable[[], Sequence[Damage]],
    ) -> list[str]:
        """The modules to keep in float. `build` makes the model in which some are."""
        baseline = self._score(float_model)
        if not math.isfinite(baseline):
            raise QcoreError(f"evaluate scores the float model {baseline}. Return a finite number.")

        @functools.cache
        def score(names: frozenset[str]) -> float:
            return self._score(build(sorted(names)))

        def is_enough(names: Sequence[str]) -> bool:
            # With slack, or 0.8 - 0.79 would be more than 0.01.
            return baseline - score(frozenset(names)) <= self.max_drop * (1 + 1e-9)

        if is_enough([]):
            return []
        ranking = [each.name for each in rank()]
        chosen = shortest_prefix(ranking, is_enough)
        if is_enough(chosen):
            chosen = without_passengers(chosen, is_enough)
            if len(chosen) < len(ranking):
                return chosen
        raise QcoreError(
            f"No model with a layer in int8 was found within max_drop={self.max_drop:g}: float "
            f"scores {baseline:g}, and int8 {score(frozenset()):g}. Accept a larger drop, "
            "calibrate on more typical data, or keep the float model."
        )

    def _score(self, model: nn.Module) -> float:
        result = self.evaluate(model)
        try:
            return float(result)
        except (TypeError, ValueError, RuntimeError):
            raise QcoreError(
                f"evaluate returned a {type(result).__name__}. Return a number, higher for better."
            ) from None
