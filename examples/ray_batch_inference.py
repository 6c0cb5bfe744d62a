"""Run a saved qcore model over a dataset with Ray Data, and check the answers against float.

Needs `pip install "ray[data]"`. It starts a cluster on this machine alone. On a real one, call
`ray.init()` in place of `local_cluster()`, and save the model where every node can read it. The
nodes' CPUs may differ, since each packs the weights for its own.
"""

import contextlib
import os
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import nn

import qcore

# Ray reads these at import. Despite its name, the first keeps it on loopback on Linux too.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")

import ray

ACTORS = 2
THREADS_PER_ACTOR = 1
IMAGES = 1000
BATCH_SIZE = 64
TOLERATED_ERROR = 0.05


class Predictor:
    """Ray builds one in each actor, so the file is loaded once and not for every batch."""

    def __init__(self, path: Path) -> None:
        torch.set_num_threads(THREADS_PER_ACTOR)
        self.model = qcore.load(path)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        images = torch.tensor(batch["image"])  # A copy, because Ray's arrays are read-only.
        return {"id": batch["id"], "logits": self.model(images).numpy()}


def predict(path: Path, images: torch.Tensor) -> torch.Tensor:
    rows = [{"id": index, "image": image.numpy()} for index, image in enumerate(images)]
    predictions = ray.data.from_items(rows).map_batches(
        Predictor,
        fn_constructor_args=(path,),
        batch_size=BATCH_SIZE,
        compute=ray.data.ActorPoolStrategy(size=ACTORS),
        num_cpus=THREADS_PER_ACTOR,
    )
    in_order = sorted(predictions.take_all(), key=lambda row: row["id"])
    return torch.from_numpy(np.stack([row["logits"] for row in in_order]))


@contextlib.contextmanager
def local_cluster(folder: Path) -> Iterator[None]:
    # Even with usage statistics off, Ray asks the clouds' metadata services where it runs, unless
    # it finds this file in its home folder.
    (folder / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=str(folder))
    with ray.init("local", num_cpus=ACTORS * THREADS_PER_ACTOR, include_dashboard=False):
        yield


@torch.no_grad()
def main() -> None:
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 32, 3, stride=2), nn.ReLU(), nn.Conv2d(32, 64, 3, stride=2), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(64 * 7 * 7, 10)),
    ).eval()
    images = torch.randn(IMAGES, 3, 32, 32)
    q = qcore.quantize(model, calibration=torch.randn(8, 16, 3, 32, 32).unbind())

    with tempfile.TemporaryDirectory() as folder, local_cluster(Path(folder)):
        path = Path(folder, "model.qcore")
        qcore.save(q, path)
        logits = predict(path, images)

    expected = model(images)
    error = (logits - expected).norm() / expected.norm()
    print(f"{len(logits)} images on {ACTORS} actors, with an error of {error:.2%} against float")
    if not error < TOLERATED_ERROR:
        raise SystemExit("The answers differ from the float model's.")


if __name__ == "__main__":
    main()
