"""A committed file still opens."""

from pathlib import Path

import pytest
from safetensors.torch import load_file

import qcore
from support.checks import assert_int8, assert_tracks
from support.files import Toy

FIXTURE = Path(__file__).parent / "fixture"


@pytest.mark.parametrize("skeleton", [lambda: None, Toy], ids=["alone", "into_a_skeleton"])
def test_committed_file_answers_as_its_float_model_did(backend, skeleton):
    expected = load_file(FIXTURE / "float_answer.safetensors")
    loaded = qcore.load(FIXTURE / "toy.qcore", model=skeleton(), backend=backend)
    result = loaded(expected.pop("input"))
    assert_tracks({name: result[name] for name in expected}, expected)
    assert_int8(loaded, share=0.5)
