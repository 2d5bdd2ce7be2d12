"""Measurements, and the JSON file that gathers them from one benchmark run after another."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median


@dataclass(frozen=True)
class Sample:
    """One timing of one system."""

    seconds: float
    peak_bytes: int | None = None
    # The figure named by the table's `metric`.
    quality: float | None = None
    # The mean over the trees.
    leaves: float | None = None
    # False if predictions differed from LightGBM's with the same model.
    agrees: bool = True
    # True if other processes took cores that the timing needed.
    crowded: bool = False
    note: str = ""


@dataclass(frozen=True)
class Entry:
    # A key of Results.runs.
    run: str
    samples: list[Sample]

    @property
    def crowded(self) -> bool:
        return any(sample.crowded for sample in self.samples)

    def median(self, figure: str) -> float | None:
        values: list[float] = [value for sample in self.samples if (value := getattr(sample, figure)) is not None]
        return median(values) if values else None


@dataclass
class Table:
    title: str
    metric: str
    entries: dict[str, Entry] = field(default_factory=dict)


@dataclass
class Results:
    threads: int
    scale: float
    # The machine and versions of each run, by the time it began.
    runs: dict[str, str] = field(default_factory=dict)
    tables: dict[str, Table] = field(default_factory=dict)

    def merge(self, workload: str, table: Table) -> None:
        """Takes the table's entries, and keeps earlier ones for other systems if they did the same job."""
        earlier = self.tables.get(workload)
        kept = earlier.entries if earlier and earlier.title == table.title else {}
        self.tables[workload] = Table(table.title, table.metric, kept | table.entries)

    def save(self, path: Path) -> None:
        partial = path.with_name(f"{path.name}.partial")
        partial.write_text(json.dumps(asdict(self), indent=1) + "\n")
        partial.replace(path)


def load(path: Path) -> Results:
    try:
        saved = json.loads(path.read_text())
        results = Results(saved["threads"], saved["scale"], saved["runs"])
        for workload, table in saved["tables"].items():
            entries = {
                name: Entry(entry["run"], [Sample(**sample) for sample in entry["samples"]])
                for name, entry in table["entries"].items()
            }
            results.tables[workload] = Table(table["title"], table["metric"], entries)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SystemExit(f"{path} is not a file of benchmark results: {error!r}") from error
    return results
