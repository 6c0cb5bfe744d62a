"""What the zoo measures of a model, and what counts as a failure."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

MODES = ("with data", "without data")
WRONG_BELOW_DB = 10.0


@dataclass(frozen=True)
class Measurement:
    parts: tuple[str, ...]
    """The paths of the modules that were captured."""
    int8_share: float
    snr_db: float
    speedup: float

    @property
    def is_whole(self) -> bool:
        return self.parts == ("",)


@dataclass(frozen=True)
class Result:
    seconds: float
    measurements: dict[str, Measurement] = field(default_factory=dict)
    """By mode."""
    crash: str | None = None

    @property
    def failures(self) -> list[str]:
        found = [f"crashed: {self.crash}"] if self.crash else []
        for mode, measured in self.measurements.items():
            if measured.snr_db < WRONG_BELOW_DB:
                found.append(f"wrong {mode}")
            if measured.speedup < 1:
                found.append(f"slower {mode}")
        return found


def save(result: Result, folder: Path, name: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_bytes(msgspec.json.encode(result))


def load_all(folder: Path) -> dict[str, Result]:
    return {
        path.stem: msgspec.json.decode(path.read_bytes(), type=Result)
        for path in sorted(folder.glob("*.json"))
    }
