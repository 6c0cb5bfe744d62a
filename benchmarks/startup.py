"""Time what comes before a steady call: importing, loading a file and the first call."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import qcore
from benchmarks import options, workloads
from benchmarks.display import console, new_table
from benchmarks.engines.qcore import quantize

# It runs in a new interpreter, where nothing is imported yet.
_SERVE = """
import json, sys, time
import torch

def peak_megabytes():
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if "VmHWM" in line) / 1024

torch.set_num_threads(int(sys.argv[3]))
inputs, before, ticks = torch.load(sys.argv[2]), peak_megabytes(), [time.perf_counter()]
import qcore
ticks.append(time.perf_counter())
model = qcore.load(sys.argv[1])
ticks.append(time.perf_counter())
model(*inputs)
ticks.append(time.perf_counter())
milliseconds = [1000 * (end - start) for start, end in zip(ticks, ticks[1:])]
print(json.dumps([*milliseconds, peak_megabytes() - before]))
"""


def measure(workload: workloads.Workload, threads: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        model, inputs = Path(folder, "model.qcore"), Path(folder, "inputs.pt")
        qcore.save(quantize(workload, "onednn", data_free=False), model)
        torch.save(workload.example, inputs)
        command = [sys.executable, "-c", _SERVE, str(model), str(inputs), str(threads)]
        return [model.stat().st_size / 2**20, *json.loads(subprocess.check_output(command))]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.startup", description=__doc__)
    parser.add_argument("workloads", nargs="+", help="any that `python -m benchmarks` takes")
    options.add_workload_options(parser)
    args = parser.parse_args()

    torch.set_grad_enabled(False)
    headers = ["file, MiB", "import, ms", "load, ms", "first call, ms", "peak memory, MiB"]
    table = new_table("In a new process, beyond torch itself", ["workload"], headers)
    for name in args.workloads:
        figures = measure(workloads.load(name, args.data, args.batch), args.threads)
        table.add_row(name, *(f"{each:.0f}" for each in figures))
    console.print(table)


if __name__ == "__main__":
    main()
