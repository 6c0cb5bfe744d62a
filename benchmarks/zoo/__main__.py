"""Run the zoo, and fail if a model crashes, is wrong or is slower than float."""

import argparse
import multiprocessing
import signal
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.zoo import results, table
from benchmarks.zoo.catalog import SPECIMENS
from benchmarks.zoo.measure import measure
from benchmarks.zoo.results import Measurement, Result

_RESULTS_HEADING = "## Results\n\n"
_HUNG_AFTER_SECONDS = 600


def main() -> int:
    options = _parse_arguments()
    has_failed = False
    for name in options.names or SPECIMENS:
        result = _run_in_own_process(name)
        results.save(result, options.results, name)
        print(table.row(name, result), flush=True)
        has_failed |= bool(result.failures)
    if options.page:
        prose, *_ = options.page.read_text().partition(_RESULTS_HEADING)
        markdown = table.markdown(results.load_all(options.results))
        options.page.write_text(prose + _RESULTS_HEADING + markdown)
    return int(has_failed)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.zoo", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the models to run; else all")
    parser.add_argument(
        "--results", type=Path, default=Path("build/zoo"), help="keeps each model's last result"
    )
    parser.add_argument("--page", type=Path, help="a Markdown page to write all kept results into")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in SPECIMENS]:
        parser.error(f"no model {unknown[0]!r}; choose from {', '.join(SPECIMENS)}")
    return options


def _run_in_own_process(name: str) -> Result:
    start = time.perf_counter()
    # Forked, so that the libraries are imported only once.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        try:
            measurements, crash = process.submit(_measure_named, name).result(), None
        except Exception as error:
            traceback.print_exc()
            measurements, crash = {}, type(error).__name__
    return Result(time.perf_counter() - start, measurements, crash)


def _measure_named(name: str) -> dict[str, Measurement]:
    signal.alarm(_HUNG_AFTER_SECONDS)  # Ends the process, which counts as a crash.
    return measure(SPECIMENS[name])


if __name__ == "__main__":
    sys.exit(main())
