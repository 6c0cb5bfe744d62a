"""Run code in other processes and threads."""

import os
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import torch

WITHOUT_VNNI = {
    "QCORE_MAX_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
}


def run_fresh(script, folder, env=None):
    """Run a script in a new interpreter inside `folder` and return its `result` variable."""
    source = "\n".join(
        [
            "import torch, qcore",
            "torch.set_num_threads(1)",
            "torch.set_grad_enabled(False)",
            textwrap.dedent(script),
            "torch.save(result, 'result.pt')",
        ]
    )
    search_path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    done = subprocess.run(
        [sys.executable, "-c", source],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": search_path, **(env or {})},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return torch.load(folder / "result.pt")


def call_together(calls):
    """Start every (function, argument) pair at the same moment, each on a thread of its own."""
    barrier = threading.Barrier(len(calls))

    def call(function, argument):
        barrier.wait(timeout=60)
        with torch.no_grad():
            return [function(argument) for _ in range(5)]

    with ThreadPoolExecutor(len(calls)) as pool:
        futures = [pool.submit(call, *pair) for pair in calls]
        return [future.result() for future in futures]


def exit_with_comparison(q, x, expected):
    raise SystemExit(q(x).tolist() != expected)
