"""Labelled photographs, `imagenet/CLASS.jpg`, or noise in their place."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from benchmarks.workloads.workload import Evaluation, Inputs, full_batches

CALIBRATION_STRIDE = 8
CROP_SHARE = 224 / 256
NOISE_IMAGES = 16
UNLABELLED_EVALUATION_IMAGES = 64  # A mean cosine settles much sooner than top-1.


@dataclass(frozen=True)
class Images:
    data: Path | None
    batch: int
    size: int = 224
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)

    def calibration(self) -> list[Inputs]:
        if self.data is None:
            shape = (self.batch, 3, self.size, self.size)
            return [(torch.randn(shape),) for _ in range(0, NOISE_IMAGES, self.batch)]
        return list(self._batches(_list_images(self.data)[::CALIBRATION_STRIDE]))

    def evaluation(self, labelled: bool) -> Evaluation | None:
        if self.data is None:
            return None
        paths = _list_images(self.data)
        del paths[::CALIBRATION_STRIDE]
        if not labelled:
            del paths[UNLABELLED_EVALUATION_IMAGES:]
        labels = torch.tensor([int(path.stem) for path in paths]) if labelled else None
        return Evaluation(lambda: self._batches(paths), len(paths), labels)

    def _batches(self, paths: Sequence[Path]) -> Iterator[Inputs]:
        for group in full_batches(paths, self.batch):
            yield (torch.from_numpy(np.stack([self._read(path) for path in group])),)

    def _read(self, path: Path) -> NDArray[np.float32]:
        # In NumPy, because waking torch's threads would slow the engine under evaluation.
        with Image.open(path) as image:
            side = min(image.size) * CROP_SHARE
            left, top = (image.width - side) / 2, (image.height - side) / 2
            centre = image.convert("RGB").crop((left, top, left + side, top + side))
        pixels = np.asarray(centre.resize((self.size, self.size))) / 255
        normalized = (pixels - np.array(self.mean)) / np.array(self.std)
        return np.ascontiguousarray(normalized.transpose(2, 0, 1), dtype=np.float32)


def _list_images(data: Path) -> list[Path]:
    paths = sorted(data.glob("imagenet/*.jpg"))
    if not paths:
        raise FileNotFoundError(f"no images match {data / 'imagenet/*.jpg'}")
    return paths
