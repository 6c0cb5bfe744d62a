"""The float model, as it is."""

import torch

from benchmarks.case import Case
from benchmarks.engines import Prepared


def prepare(case: Case) -> Prepared:
    model = case.workload.model
    return Prepared(lambda: model, torch.from_numpy)
