"""Look at qcore's backends and files."""

import argparse
import json
import sys
from collections.abc import Sequence

import torch

import qcore
from qcore._capture.structure import unflatten
from qcore._interface import example_tensors
from qcore._runtime.model import tiers_of


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        options.command(options)
    except qcore.QcoreError as refusal:
        print(f"qcore: {refusal}", file=sys.stderr)
        return 1
    return 0


def _parser() -> argparse.ArgumentParser:
    on_a_file = argparse.ArgumentParser(add_help=False)
    on_a_file.add_argument("file", metavar="FILE", help="a file that qcore.save wrote")
    on_a_file.add_argument("--backend", help="the one to use in place of the file's")
    on_a_file.add_argument("--json", action="store_true", help="print the report as JSON")

    parser = argparse.ArgumentParser(prog="qcore", description=__doc__)
    add = parser.add_subparsers(required=True, metavar="COMMAND").add_parser
    add("backends", help="list the installed backends").set_defaults(command=_backends)
    add("inspect", parents=[on_a_file], help="print a file's report").set_defaults(command=_inspect)
    bench = add("bench", parents=[on_a_file], help="time a file's model, layer by layer")
    bench.add_argument("--batch", type=_positive, help="the size of each input's first axis")
    bench.add_argument("--threads", type=_positive, default=torch.get_num_threads())
    bench.set_defaults(command=_bench)
    return parser


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _backends(_: argparse.Namespace) -> None:
    for name, status in qcore.backends().items():
        print(f"{name}: {status.reason or 'usable'}")


def _inspect(options: argparse.Namespace) -> None:
    report = qcore.report(qcore.load(options.file, backend=options.backend))
    print(json.dumps(report.to_dict(), indent=2) if options.json else report)


def _bench(options: argparse.Namespace) -> None:
    torch.set_num_threads(options.threads)
    q = qcore.load(options.file, backend=options.backend)
    part = tiers_of(q).root.captured
    tensors = example_tensors(part, options.batch)
    report = qcore.report(q, unflatten(part.signature.arguments, iter(tensors), {}))
    shapes = [list(tensor.shape) for tensor in tensors]
    if options.json:
        setting = {"input_shapes": shapes, "threads": options.threads}
        print(json.dumps(report.to_dict() | setting, indent=2))
    else:
        print(f"{report}\ninputs: {', '.join(map(str, shapes))}\nthreads: {options.threads}")
