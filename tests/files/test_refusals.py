"""Each thing that can be wrong with a file, or with saving one, has its own clear error."""

import os

import pytest
import torch
from safetensors.torch import save_file
from torch import nn

import qcore
from support.files import Toy, editing
from support.models import batches, chain, mlp


@pytest.fixture(scope="module")
def toy():
    with torch.no_grad():
        return qcore.quantize(Toy(), "reference", calibration=batches(2, 3, 8, 8))


@pytest.fixture
def saved(toy, path):
    qcore.save(toy, path)
    return path


def assert_refused(path, message, **options):
    with pytest.raises(qcore.QcoreError, match=message):
        qcore.load(path, **options)


def first_node(document, operator):
    return next(each for each in document["parts"][""]["nodes"] if operator in each["target"])


def test_missing_file(tmp_path):
    assert_refused(tmp_path / "absent", "There is no file")
    assert_refused(tmp_path, "There is no file")


@pytest.mark.parametrize("length", [0, 5, 20, 1000, -1])
def test_truncated_file(saved, length):
    saved.write_bytes(saved.read_bytes()[:length])
    assert_refused(saved, "is truncated")


@pytest.mark.parametrize("write", [torch.save, save_file])
def test_foreign_file(path, write):
    write(mlp().state_dict(), path)
    assert_refused(path, "is not a qcore file")


def test_newer_file(saved):
    with editing(saved) as (document, _):
        document.update(version=1000, novelty=True)
    assert_refused(saved, "newer qcore.*version 1000")


def test_missing_backend(saved):
    with editing(saved) as (document, _):
        document["backend"] = "absent"
    assert_refused(saved, "'absent' is not installed.*backend=name")
    assert qcore.report(qcore.load(saved, backend="reference")).backend == "reference"


@pytest.mark.parametrize(
    ("operator", "changes", "message"),
    [
        ("relu", {"target": "aten.from_file.default"}, "is not allowed"),
        ("relu", {"target": "aten.relu_.default"}, "is not allowed"),
        ("relu", {"target": "aten.add.str"}, "is not allowed"),
        ("relu", {"target": "python.eval"}, "is not allowed"),
        ("relu", {"target": "python.neg", "dtype": None}, "not numbered from 0"),
        ("relu", {"args": {}}, "lacks its argument 'input'"),
        ("relu", {"dtype": "quint8"}, "'quint8' is not one of"),
        ("relu", {"dtype": None}, "misstates its result"),
        ("relu", {"shape": [2, 8, 8, 9]}, "does not follow from its input's"),
        ("relu", {"gain": 0}, "no constant weight"),
        ("relu", {"novelty": 1}, "unknown field"),
        ("conv2d", {"gain": 10**6}, "no tensor 1000000"),
    ],
)
def test_bad_node(saved, operator, changes, message):
    with editing(saved) as (document, _):
        first_node(document, operator).update(changes)
    assert_refused(saved, f"is damaged.*{message}")


@pytest.mark.parametrize(
    ("operator", "changes", "message"),
    [
        ("relu", {"x=print(1),y": 1}, "takes no argument"),
        ("relu", {"input": {"type": "node", "index": 50}}, "no earlier node 50"),
        ("relu", {"input": "x0"}, "is not of type Tensor"),
        ("conv2d", {"weight": 1}, "is not of type Tensor"),
        ("conv2d", {"stride": [0, 1]}, "stride is out of range"),
        ("conv2d", {"stride": [1, 1, 1]}, "stride is out of range"),
        ("conv2d", {"stride": [2, 2]}, "does not follow from its options"),
        ("conv2d", {"padding": [-1, -1]}, "padding is out of range"),
        ("conv2d", {"dilation": [2**40, 1]}, "too large"),
        ("conv2d", {"groups": 2}, "does not fit its channels"),
        ("conv_transpose2d", {"output_padding": [2, 2]}, "output_padding is out of range"),
        ("linear", {"weight": {"type": "weight", "index": 0}}, "int8 weight does not fit"),
    ],
)
def test_bad_argument(saved, operator, changes, message):
    with editing(saved) as (document, _):
        first_node(document, operator)["args"].update(changes)
    assert_refused(saved, f"is damaged.*{message}")


@pytest.mark.parametrize(
    ("role", "change", "message"),
    [
        ("values", lambda x: x.float(), "not an int8 matrix"),
        ("values", lambda x: x.fill_(-128), "go below -127"),
        ("scale", lambda x: x[1:], "scale is not a float32 vector of length 8"),
        ("scale", lambda x: x * 0, "scale is not positive"),
        ("scale", lambda x: x / 0, "scale is not finite"),
        ("gain", lambda x: x.double(), "gain is not a float32 vector"),
        ("bias", lambda x: x[1:], "bias does not fit"),
        ("low", lambda x: x[1:], "range is not a float32 vector"),
        ("low", lambda x: x + 1000, "ends before it begins"),
    ],
)
def test_bad_tensor(saved, role, change, message):
    with editing(saved) as (document, tensors):
        layer = first_node(document, "conv2d")
        roles = document["weights"][0] | layer | layer["range"]
        name = str((roles | {"bias": layer["args"]["bias"]["index"]})[role])
        tensors[name] = change(tensors[name])
    assert_refused(saved, f"is damaged.*{message}")


@pytest.mark.parametrize("guard", [["exec", 1], ["size", 0, 4], ["Not", 1, 2], "True", []])
def test_bad_guard(saved, guard):
    with editing(saved) as (document, _):
        document["parts"][""]["signature"]["guards"].append(guard)
    assert_refused(saved, "is damaged.*a guard")


@pytest.mark.parametrize("depth", [101, 100_000])
def test_deep_nesting(path, depth):
    save_file({}, path, {"qcore": '{"version":1,"parts":' + "[" * depth + "]" * depth + "}"})
    assert_refused(path, "nested more than 100 levels")


def test_names_are_only_data(saved, toy):
    name, x = "x\nraise SystemExit('\x1b[2J')#", torch.randn(1, 3, 8, 8)
    with editing(saved) as (document, _):
        for node in document["parts"][""]["nodes"]:
            node["name"] = name
    loaded = qcore.load(saved)
    assert torch.equal(loaded(x)["scores"], toy(x)["scores"])
    assert "\x1b" not in str(qcore.report(loaded))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda model: delattr(model, "head"), "it lacks 'head.weight'"),
        (lambda model: model.add_module("more", nn.PReLU()), "the file lacks 'more.weight'"),
        (lambda model: setattr(model.head, "bias", None), "it lacks 'head.bias'"),
        (lambda model: setattr(model, "head", nn.Linear(8, 6)), r"'head.weight' is float32\[6, 8"),
        (lambda model: model.half(), "'stem.weight' is float16"),
    ],
)
def test_skeleton_of_another_model(saved, change, message):
    skeleton = Toy()
    change(skeleton)
    assert_refused(saved, f"does not match.*{message}", model=skeleton)


def test_skeleton_that_is_no_float_model(saved, toy):
    assert_refused(saved, "must be the float nn.Module", model=Toy)
    assert_refused(saved, "must be the float nn.Module", model=toy)


def test_skeleton_for_a_file_without_state(saved):
    qcore.save(qcore.load(saved), saved)
    assert_refused(saved, "holds only a graph", model=Toy())


def test_saving_what_a_file_cannot_hold(path):
    with pytest.raises(qcore.QcoreError, match="Expected a model from"):
        qcore.save(mlp(), path)
    model = chain(only=nn.Linear(4, 4))
    model.register_buffer("edges", torch.eye(4).to_sparse())
    q = qcore.quantize(model, "reference", example_inputs=torch.ones(2, 4))
    with pytest.raises(qcore.QcoreError, match="edges: it is not a dense tensor"):
        qcore.save(q, path)


def test_saving_to_a_bad_place(toy, tmp_path):
    with pytest.raises(qcore.QcoreError, match="Cannot write"):
        qcore.save(toy, tmp_path / "absent" / "model.qcore")
    with pytest.raises(qcore.QcoreError, match="not a regular file"):
        qcore.save(toy, tmp_path)


def test_failed_save_leaves_the_earlier_file_whole(toy, path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(qcore.QcoreError, match="No space left"):
        qcore.save(toy, path)
    assert path.read_bytes() == b"earlier"
    assert list(path.parent.iterdir()) == [path]
