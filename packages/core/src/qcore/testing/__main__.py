"""Check a backend against the reference model and against float, on all that it declares."""

import argparse
import sys
from collections import Counter

from qcore import QcoreError, testing


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m qcore.testing", description=__doc__)
    parser.add_argument("backend", help="the name of its entry point")
    parser.add_argument("--only", metavar="GLOB", help="the cases to run, such as 'conv2d*'")
    options = parser.parse_args()
    counts: Counter[str] = Counter()
    try:
        for outcome in testing.run(options.backend, only=options.only):
            print(outcome, flush=True)
            counts[outcome.status] += 1
    except QcoreError as refusal:
        print(refusal, file=sys.stderr)
        return 2
    print(", ".join(f"{counts[status]} {status}" for status in ("passed", "declined", "failed")))
    return int(counts["failed"] > 0 or counts["passed"] == 0)


if __name__ == "__main__":
    sys.exit(main())
