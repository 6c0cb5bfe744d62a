"""The Python blocks of the README and the manual run, each page in a namespace of its own."""

import os
import re
from pathlib import Path

import pytest
import torch
from torch import nn

from support.models import batches, chain

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^(?:<!-- ([^\n]*) -->\n+)?```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
SKIPPED = {"not run"} | (set() if os.getenv("QCORE_DOWNLOADS") == "1" else {"needs a download"})


def runnable_blocks(page):
    text = page.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        if block[1] not in SKIPPED:
            # Padded, so that a traceback gives the line in the page.
            yield "\n" * text.count("\n", 0, block.start(2)) + block[2]


def small_model():
    return chain(
        conv=nn.Conv2d(3, 16, 3),
        relu=nn.ReLU(),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        head=nn.Linear(16, 10),
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, *data = batches(4, 3, 16, 16)
    namespace = {"__name__": "__main__", "model": small_model(), "batches": data, "x": x}
    for source in runnable_blocks(page):
        if "onnx" in source:
            pytest.importorskip("onnxruntime")
        with torch.enable_grad():  # As a reader would have it.
            exec(compile(source, page, "exec"), namespace)
