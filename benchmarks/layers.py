"""Show where a workload's time goes in the onednn backend, by layer and by kernel."""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch

import qcore_onednn
from benchmarks import machine, options, workloads
from benchmarks.display import console, new_table, share_of_peak
from benchmarks.engines.qcore import quantize


def print_profile(records: Sequence[Any], threads: int) -> None:
    peak = machine.peak_per_core()
    total = sum(record.seconds for record in records)

    def figures(group: Sequence[Any]) -> list[str]:
        seconds = sum(record.seconds for record in group)
        multiply_adds = sum(record.multiply_adds for record in group)
        return [
            f"{seconds * 1e6:.1f}",
            f"{seconds / total:.1%}",
            share_of_peak(multiply_adds, seconds, threads, peak),
        ]

    headers = ["µs", "of time", "of peak"]
    layers = new_table("By layer", ["layer", "kernel", "shape"], headers)
    by_kernel = defaultdict(list)
    for record in records:
        layers.add_row(record.name, record.kernel, record.shape, *figures([record]))
        by_kernel[record.kernel].append(record)

    kernels = new_table("By kernel", ["kernel"], ["layers", *headers])
    for group in sorted(by_kernel.values(), key=lambda group: -sum(r.seconds for r in group)):
        kernels.add_row(group[0].kernel, str(len(group)), *figures(group))
    kernels.add_row("all", str(len(records)), *figures(records), style="bold")
    console.print(layers, kernels)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.layers", description=__doc__)
    parser.add_argument("workload", help="any that `python -m benchmarks` takes")
    parser.add_argument("--data-free", action="store_true", help="quantize without calibration")
    options.add_workload_options(parser)
    args = parser.parse_args()

    torch.set_num_threads(args.threads)
    torch.set_grad_enabled(False)
    workload = workloads.load(args.workload, args.data, args.batch)
    quantized = quantize(workload, "onednn", args.data_free)
    records = qcore_onednn.profile(quantized, *workload.example)
    if not records:
        parser.exit(1, f"No part of {args.workload} runs as a native program.\n")
    print_profile(records, args.threads)


if __name__ == "__main__":
    main()
