"""Time single operators on one thread: qcore against FBGEMM and oneDNN in torch."""

import argparse
import statistics
from collections.abc import Iterator

import torch
from torch import Tensor, nn

import qcore
from benchmarks import machine
from benchmarks.display import console, new_table
from benchmarks.operators.peers import PEERS, Call, Layer
from benchmarks.timing import median_ratio, steady_latency

ROUNDS = 15
CONV_CHANNELS = ((128, 128), (128, 256), (256, 256))
LINEAR_SIZES = (  # m, n, k
    (64, 800, 320),
    (64, 768, 512),
    (16, 256, 512),
    (128, 128, 128),
    (256, 512, 256),
    (1024, 1024, 1024),
)


def operators() -> Iterator[tuple[str, Layer, Tensor]]:
    for stride in (1, 2):
        for inputs, outputs in CONV_CHANNELS:
            # Channels-last is every engine's own layout, so none pays for a transposition.
            images = torch.randn(4, inputs, 32, 32).contiguous(memory_format=torch.channels_last)
            name = f"conv 3x3, {inputs} to {outputs}, stride {stride}"
            yield name, nn.Conv2d(inputs, outputs, 3, stride), images
    for m, n, k in LINEAR_SIZES:
        yield f"linear {m} x {n} x {k}", nn.Linear(k, n), torch.randn(m, k)


def measure(layer: Layer, x: Tensor) -> list[str]:
    """The figures of one row of the table."""
    quantized = qcore.quantize(nn.Sequential(layer), backend="onednn", calibration=[x])
    peers = [build(layer, x) for build in PEERS.values()]
    ours, *theirs = _take_turns(
        [
            [lambda: quantized(x)],
            *(peer.float_to_float for peer in peers),
            *([peer.int8_to_int8] for peer in peers),
        ]
    )
    times = [f"{statistics.median(rounds) * 1e6:.1f}" for rounds in (ours, *theirs)]
    return times + [f"{median_ratio(rounds, ours):.2f}x" for rounds in theirs[: len(peers)]]


def _take_turns(entries: list[list[Call]]) -> list[tuple[float, ...]]:
    """Each entry's seconds in each round: those of the fastest of its ways to do the work."""
    rounds = [
        [min(steady_latency(call, ()) for call in ways) for ways in entries] for _ in range(ROUNDS)
    ]
    return list(zip(*rounds, strict=True))


def main() -> None:
    argparse.ArgumentParser(prog="python -m benchmarks.operators", description=__doc__).parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    table = new_table(
        f"{machine.cpu_name()}, 1 thread. Microseconds, float in and float out unless marked",
        ["operator"],
        ["qcore", *PEERS, *(f"{p} int8 in, out" for p in PEERS), *(f"vs {p}" for p in PEERS)],
    )
    for name, layer, x in operators():
        table.add_row(name, *measure(layer, x))
    console.print(table)


if __name__ == "__main__":
    main()
