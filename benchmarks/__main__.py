"""Compare qcore with float eager and the other int8 engines, which take turns on each workload."""

import argparse
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import engines, machine, options, tables
from benchmarks.case import Case
from benchmarks.contest import SETUP_WORKER, cause_of, hold_contest
from benchmarks.display import cell, console
from benchmarks.results import Run
from benchmarks.worker import Workers

STANDARD_WORKLOADS = (
    "resnet18",
    "resnet50",
    "mobilenetv2",
    "mobilenetv3",
    "efficientnet_b0",
    "minilm",
    "distilbert",
    "vit_b",
    "mlp_b1",
    "mlp_b64",
)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "workloads",
        nargs="*",
        default=STANDARD_WORKLOADS,
        metavar="WORKLOAD",
        help=f"default: {', '.join(STANDARD_WORKLOADS)}. Also unet, lstm, sst2_single, "
        "sst2_batch32, timm:NAME[@SIZE] (pretrained if NAME has a tag, as in resnet50.a1_in1k), "
        "torchvision:NAME[@SIZE] and hf:NAME[@TOKENS]",
    )
    options.add_workload_options(parser)
    parser.add_argument(
        "--engines",
        type=engines.select,
        default=engines.DEFAULT,
        metavar="A,B,...",
        help=f"any of {', '.join(engines.NAMES)} (default: %(default)s)",
    )
    parser.add_argument("--rounds", type=options.positive, metavar="N", help="turns per engine")
    parser.add_argument("--isa", choices=machine.ISA_CAPS, help="cap the instruction set")
    parser.add_argument("--no-accuracy", action="store_true", help="measure speed alone")
    parser.add_argument(
        "--cache",
        type=Path,
        metavar="DIR",
        help="keep the peers' models and accuracy here; empty it after upgrading a peer",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results here too")
    return parser.parse_args()


def print_header(run: Run, left_out: list[engines.Engine]) -> None:
    console.print(run.conditions + cell(run.peak_per_core, "; peak {:.3g} multiply-adds/s a core"))
    for name in sorted({engine.name for engine in left_out}):
        console.print(f"{name} is left out, because it cannot be held to an instruction set")
    console.print()


def main() -> None:
    args = parse_arguments()
    machine.configure_workers(args.isa)
    with TemporaryDirectory() as scratch, closing(Workers()) as workers:
        peak = workers.call(SETUP_WORKER, machine.peak_per_core)
        run = Run(machine.cpu_name(), args.threads, args.batch, args.isa, peak)
        left_out = [engine for engine in args.engines if args.isa and not engine.obeys_isa_cap]
        taking_part = [engine for engine in args.engines if engine not in left_out]
        print_header(run, left_out)
        cache = args.cache or Path(scratch)
        for name in args.workloads:
            case = Case(name, args.batch, args.data, args.threads, args.isa, cache)
            try:
                contest = hold_contest(
                    case, taking_part, workers, args.rounds, with_accuracy=not args.no_accuracy
                )
            except Exception as error:
                console.print(f"{name} could not be loaded: {cause_of(error)}\n")
                continue
            run.contests.append(contest)
            tables.print_contest(contest, run)
            if args.json:  # After each workload, so that an interrupted run keeps what it has.
                run.save(args.json)
    tables.print_geometric_means(run)
    if len(run.contests) < len(args.workloads):
        sys.exit("Some workloads could not be loaded.")


if __name__ == "__main__":
    main()
