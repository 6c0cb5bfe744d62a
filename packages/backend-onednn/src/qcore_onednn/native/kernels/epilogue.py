"""Describe a reference epilogue to the kernels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from qcore.plugins import Epilogue, Grid, Stage, UnsupportedError
from qcore_onednn._native import Activation
from qcore_onednn.native.kernels import gelu
from qcore_onednn.native.tables import Fields
from qcore_onednn.native.values import Matrix

_CLAMPS = {"relu": {"alpha": 0.0}, "relu6": {"alpha": 0.0, "beta": 6.0}}


@dataclass(frozen=True)
class Finish:
    """At most one activation and one operand, in either order."""

    activation: Activation = Activation.clamp
    alpha: float = -math.inf
    beta: float = math.inf
    pieces: int = 0
    arithmetic: str | None = None
    operand_last: bool = False
    operand: Grid | None = None
    output: Grid | None = None

    @classmethod
    def of(
        cls, stages: Sequence[Stage], operands: Sequence[Grid | None], output: Grid | None
    ) -> "Finish":
        arithmetic = [stage.op for stage in stages if stage.op in ("add", "mul")]
        activations = [_activation(stage) for stage in stages if stage.op not in arithmetic]
        if len(arithmetic) > 1 or len(activations) > 1:
            raise UnsupportedError("the epilogue is too long")
        return cls(
            **(activations[0] if activations else {}),
            arithmetic=next(iter(arithmetic), None),
            operand_last=bool(activations) and stages[-1].op in arithmetic,
            operand=next(iter(operands), None),
            output=output,
        )

    @classmethod
    def after(cls, epilogue: Epilogue) -> "Finish":
        return cls.of(epilogue.stages, epilogue.operands, epilogue.output)

    def fields(self, output: Matrix, operand: Matrix | None = None) -> Fields:
        return {
            "activation": self.activation,
            "alpha": self.alpha,
            "beta": self.beta,
            "pieces": self.pieces,
            "operand": operand.fields() if operand else {},
            "multiplies": self.arithmetic == "mul",
            "operand_last": self.operand_last,
            "output": output.fields(),
        }


def _activation(stage: Stage) -> dict[str, Any]:
    """Its fields of a `Finish`."""
    options = stage.options
    if stage.op == "hardtanh":
        return {"alpha": float(options["min_val"]), "beta": float(options["max_val"])}
    if stage.op in _CLAMPS:
        return _CLAMPS[stage.op]
    if stage.op == "gelu":
        curve = {"alpha": gelu.REACH, "beta": gelu.PIECES_PER_UNIT}
        return {
            "activation": Activation.gelu,
            "pieces": gelu.TABLES[options.get("approximate", "none")],
            **curve,
        }
    return {"activation": Activation[stage.op], "alpha": float(options.get("negative_slope", 0))}
