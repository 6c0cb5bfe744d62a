"""One case's model in each of its forms: float, mapped, and lowered."""

import dataclasses
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

import qcore
from qcore import plugins
from qcore._registry import Backend
from qcore._runtime.executable import Executable
from qcore._runtime.model import tiers_of
from qcore.testing._cases import Case
from qcore.testing._models import model_for

_SAMPLES = 16


class Subject:
    def __init__(self, backend: Backend, case: Case) -> None:
        self.backend, self.case = backend, case
        self.model, shape = model_for(case, backend.config.ops)
        self.x = torch.randn(_SAMPLES, *shape)
        """What it is calibrated on, so that no difference comes from clipping."""
        data: Any = {"calibration": [self.x]} if case.calibrated else {"example_inputs": self.x}
        # By way of a file, since `quantize` would move the layers of a faulty backend to float.
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "case.qcore")
            qcore.save(qcore.quantize(self.model, "reference", **data), path)
            self.q = qcore.load(path, backend=backend.name)
        self.declined: dict[str, list[str]] = defaultdict(list)
        """The layers that mappings left in float, by reason."""
        mappings = {key: self._noting_refusals(build) for key, build in backend.mappings.items()}
        no_lowering: Any = lambda model: None  # noqa: E731
        unlowered = dataclasses.replace(backend, mappings=mappings, lower=no_lowering)
        self.mapped: Any = Executable(tiers_of(self.q).parts[""].captured.graph, unlowered).module
        """The `fx.GraphModule` that `qcore_lower` receives."""

    def _noting_refusals(self, build: plugins.ModuleBuilder) -> plugins.ModuleBuilder:
        def noting(reference: Any) -> nn.Module:
            try:
                return build(reference)
            except plugins.UnsupportedError as refusal:
                if not isinstance(reference, plugins.Quantize):
                    self.declined[str(refusal)].append(reference.name)
                raise

        return noting
