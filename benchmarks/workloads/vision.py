"""Image models. Each library is imported on demand, since that takes seconds."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from benchmarks.workloads import hub, models
from benchmarks.workloads.images import Images
from benchmarks.workloads.workload import Family, Workload

IMAGENET_CLASSES = 1000
BATCH_NORM_IMAGES = 16


def from_timm(name: str, size: int | None = None, *, data: Path | None, batch: int = 1) -> Workload:
    """Pretrained if `name` has a tag, as in `resnet50.a1_in1k`; else with random weights."""
    import timm

    pretrained = "." in name
    config = timm.get_pretrained_cfg(name)
    if config is None:
        raise ValueError(f"timm has no model {name!r}")
    size = size or config.input_size[-1]
    sizing: dict[str, Any] = {"img_size": size} if config.fixed_input_size else {}
    model = timm.create_model(name, pretrained=pretrained, **sizing)
    images = Images(data, batch, size, config.mean, config.std)
    labelled = config.num_classes == IMAGENET_CLASSES
    return _workload(model, images, labelled) if pretrained else _untrained(model, images)


def from_torchvision(name: str, size: int = 224, *, data: Path | None, batch: int = 1) -> Workload:
    """A classifier with random weights."""
    import torchvision

    if name not in torchvision.models.list_models(torchvision.models):
        raise ValueError(f"torchvision has no classifier {name!r}")
    return _untrained(torchvision.models.get_model(name), Images(data, batch, size))


def from_transformers(name: str, *, data: Path | None, batch: int = 1) -> Workload:
    processor = hub.pretrained("AutoImageProcessor", name)
    model = hub.pretrained("AutoModelForImageClassification", name)
    images = Images(data, batch, model.config.image_size, processor.image_mean, processor.image_std)
    return _workload(models.ImageLogits(model), images, labelled=True)


def unet(*, data: Path | None, batch: int = 1) -> Workload:
    return _untrained(models.UNet(), Images(data, batch, size=128))


def _untrained(model: nn.Module, images: Images) -> Workload:
    workload = _workload(model, images, labelled=False)
    samples = torch.cat([batch for (batch,) in workload.calibration])
    models.settle_batch_norms(model, samples[:BATCH_NORM_IMAGES])
    return workload


def _workload(model: nn.Module, images: Images, labelled: bool) -> Workload:
    has_attention = any("Attention" in type(module).__name__ for module in model.modules())
    family: Family = "transformer" if has_attention else "feedforward"
    calibration = images.calibration()
    return Workload(model.eval(), calibration[:1], calibration, images.evaluation(labelled), family)
