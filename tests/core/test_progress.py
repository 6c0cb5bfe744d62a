"""Progress bars show on a terminal, for long work only."""

import sys

import pytest

import qcore
from support.models import batches, mlp


@pytest.mark.parametrize(
    ("is_terminal", "patience", "shows"), [(True, 0, True), (False, 0, False), (True, 600, False)]
)
def test_calibration_bar(is_terminal, patience, shows, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr("qcore._progress._PATIENCE_SECONDS", patience)
    qcore.quantize(mlp(), "reference", calibration=batches(4, 128))
    printed = capsys.readouterr()
    assert not printed.out
    assert "Calibrating" in printed.err if shows else not printed.err
