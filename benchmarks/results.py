"""What a run measured, the ratios that follow from it, and its JSON form."""

import json
import statistics
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path

from benchmarks.engines import Role
from benchmarks.timing import median_ratio


@dataclass
class Result:
    """One engine on one workload. `rounds` holds the seconds that each round measured."""

    engine: str
    role: Role
    rounds: list[float] = field(default_factory=list)
    accuracy: float | None = None
    int8_share: float | None = None
    quantize_seconds: float | None = None
    failure: str | None = None

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)


@dataclass
class Contest:
    """All the engines on one workload."""

    workload: str
    multiply_adds: int
    metric: str | None
    results: list[Result]

    def fastest(self, role: Role) -> Result | None:
        finishers = [r for r in self.results if r.role == role and not r.failure]
        return min(finishers, key=lambda result: result.seconds, default=None)

    def speedup(self, result: Result, over: Role) -> float | None:
        """How many times as fast `result` is as the fastest engine in the role `over`."""
        rival = self.fastest(over)
        return median_ratio(rival.rounds, result.rounds) if rival and not result.failure else None


@dataclass
class Run:
    cpu: str
    threads: int
    batch: int | None
    isa: str | None
    peak_per_core: float | None
    contests: list[Contest] = field(default_factory=list)

    @property
    def conditions(self) -> str:
        batch = f", batch {self.batch}" if self.batch else ""
        isa = f", held to {self.isa}" if self.isa else ""
        return f"{self.cpu}, {self.threads} thread{'s' * (self.threads > 1)}{batch}{isa}"

    def speedups(self, over: Role) -> dict[str, dict[str, float]]:
        """Each engine's speed-ups by workload, leaving out those that it did not finish."""
        speedups: dict[str, dict[str, float]] = defaultdict(dict)
        for contest in self.contests:
            for result in contest.results:
                if speedup := contest.speedup(result, over):
                    speedups[result.engine][contest.workload] = speedup
        return dict(speedups)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Run":
        run = json.loads(path.read_text())
        contests = [
            Contest(**contest | {"results": [Result(**result) for result in contest["results"]]})
            for contest in run.pop("contests")
        ]
        return cls(**run, contests=contests)
