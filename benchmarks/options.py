"""Command-line options that more than one benchmark takes."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path


def positive(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"{text} is not positive")
    return int(text)


def add_workload_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=_folder,
        metavar="DIR",
        help="a folder with imagenet/CLASS.jpg and sst2.tsv (default: random inputs, no accuracy)",
    )
    parser.add_argument("--threads", type=positive, default=2, metavar="N", help="default: 2")
    parser.add_argument("--batch", type=positive, metavar="N", help="default: the workload's own")


def _folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise ArgumentTypeError(f"{text} is not a folder")
    return Path(text)
