"""The models and inputs that the benchmarks run.

from benchmarks import workloads

workload = workloads.load("resnet18", data=Path("data"))
q = qcore.quantize(workload.model, calibration=workload.calibration)
q(*workload.example)
print(workload.accuracy(q))
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from benchmarks.workloads import synthetic, text, vision
from benchmarks.workloads.workload import Workload

__all__ = ["Workload", "load"]

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"

# Each builder takes the keywords `data` and `batch`.
_NAMED: dict[str, Callable[..., Workload]] = {
    "resnet18": partial(vision.from_timm, "resnet18.a1_in1k"),
    "resnet50": partial(vision.from_timm, "resnet50.a1_in1k"),
    "mobilenetv2": partial(vision.from_timm, "mobilenetv2_100.ra_in1k"),
    "mobilenetv3": partial(vision.from_timm, "mobilenetv3_large_100.ra_in1k"),
    "efficientnet_b0": partial(vision.from_timm, "efficientnet_b0.ra_in1k"),
    "minilm": partial(text.embedding, _MINILM, 128),
    "distilbert": partial(text.sentiment, _DISTILBERT, 64),
    "vit_b": partial(vision.from_transformers, "google/vit-base-patch16-224"),
    "mlp_b1": synthetic.mlp,
    "mlp_b64": partial(synthetic.mlp, batch=64),
    "unet": vision.unet,
    "lstm": synthetic.lstm,
    "sst2_single": partial(text.corpus_embedding, _MINILM),
    "sst2_batch32": partial(text.corpus_embedding, _MINILM, batch=32),
}

# These take the model's name first, and then its size if one is given.
_LIBRARIES: dict[str, Callable[..., Workload]] = {
    "timm": vision.from_timm,
    "torchvision": vision.from_torchvision,
    "hf": text.embedding,
}


def load(name: str, data: Path | str | None = None, batch: int | None = None) -> Workload:
    """Build a named workload, or `LIBRARY:MODEL[@SIZE]`. Without `data`, its inputs are random."""
    build = _find_builder(name)
    if batch:
        build = partial(build, batch=batch)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)  # Every process must draw the same weights and inputs.
        return build(data=Path(data) if data else None)


def _find_builder(name: str) -> Callable[..., Workload]:
    if name in _NAMED:
        return _NAMED[name]
    library, _, model_and_size = name.partition(":")
    model, _, size = model_and_size.partition("@")
    if library not in _LIBRARIES or not model:
        known = [*_NAMED, *(f"{library}:NAME[@SIZE]" for library in _LIBRARIES)]
        raise ValueError(f"no workload {name!r}; choose from {', '.join(known)}")
    build = partial(_LIBRARIES[library], model)
    return partial(build, int(size)) if size else build
