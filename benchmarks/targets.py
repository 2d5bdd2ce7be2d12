"""The speed targets, and whether the results meet them."""

from dataclasses import dataclass

import peers
from results import Entry, Results, Table
from shell import NAME
from time_scoring import SHUFFLED, TOGETHER
from time_training import LIMITED, STREAMED, TEN_TIMES

# Our test quality may be this much worse than LightGBM's.
QUALITY_TOLERANCE = 0.005
# Trees that differ in size by more than this factor are pointed out.
LEAVES_TOLERANCE = 1.25
TRAINERS = tuple(peers.TRAINERS)
COMPILED_SCORERS = ("onedal", "lleaves", "hessboost")


@dataclass(frozen=True)
class Target:
    """A bound on the least figure among `rivals`, divided by ours."""

    name: str
    workload: str
    rivals: tuple[str, ...]
    bound: float
    at_most: bool = False
    figure: str = "seconds"
    ours: str = NAME

    def __str__(self) -> str:
        return f"at {'most' if self.at_most else 'least'} {self.bound:g}x"


TARGETS = (
    Target("Train dense, 31 leaves", "dense-31", TRAINERS, 3),
    Target("Train dense, 255 leaves", "dense-255", TRAINERS, 3),
    Target("Train dense, 31 leaves, 1 thread", "dense-31-serial", TRAINERS, 1.7),
    Target("Train dense, 255 leaves, 1 thread", "dense-255-serial", TRAINERS, 1.7),
    Target("Train flights", "flights", TRAINERS, 2),
    Target("Train wide", "wide", TRAINERS, 2),
    Target("Train classes", "classes", TRAINERS, 2),
    Target("Train groups", "groups", TRAINERS, 5),
    Target("Score, 31 leaves", "score-31", COMPILED_SCORERS, 3),
    Target("Score, 255 leaves", "score-255", COMPILED_SCORERS, 3),
    Target("Score, 31 leaves, beside LightGBM", "score-31", ("lightgbm",), 20),
    Target("Score, 255 leaves, beside LightGBM", "score-255", ("lightgbm",), 20),
    Target("Score one row", "one-row", ("lightgbm",), 1),
    Target("LightGBM's peak memory over ours", "memory", ("lightgbm",), 2, figure="peak_bytes"),
    Target("The same, if LightGBM streams", "memory", (STREAMED,), 2, figure="peak_bytes"),
    Target("LightGBM's over ours with a limit", "memory", ("lightgbm",), 2, figure="peak_bytes", ours=LIMITED),
    Target("Time with many models, rows together", "joined", (TOGETHER,), 3, at_most=True),
    Target("Time with many models, rows shuffled", "joined", (SHUFFLED,), 3, at_most=True),
    Target("Time with ten times the rows", "scaling", (TEN_TIMES,), 11, at_most=True),
)


@dataclass(frozen=True)
class Ratio:
    value: float
    same_run: bool

    def __str__(self) -> str:
        return f"{self.value:.2f}x" + ("" if self.same_run else " †")


def ratio(entry: Entry, ours: Entry | None, figure: str) -> Ratio | None:
    above, below = entry.median(figure), ours.median(figure) if ours else None
    # The shell reports whole milliseconds, which may be none on a small workload.
    return Ratio(above / below, entry.run == ours.run) if ours and above is not None and below else None


@dataclass(frozen=True)
class Verdict:
    target: Target
    ratio: Ratio
    rival: str
    met: bool
    remarks: list[str]


def quality_shortfall(table: Table) -> float | None:
    """How much worse our test quality is than LightGBM's, as a share of that."""
    ours, theirs = (
        table.entries[name].median("quality") if name in table.entries else None for name in (NAME, "lightgbm")
    )
    if ours is None or not theirs:
        return None
    return (ours / theirs - 1) * (-1 if table.metric.endswith("AUC") else 1)


def judge(target: Target, results: Results) -> Verdict | None:
    """None if either side was not measured."""
    table = results.tables.get(target.workload)
    if table is None or target.ours not in table.entries:
        return None
    ours = table.entries[target.ours]
    rivals = {name: table.entries[name] for name in target.rivals if name in table.entries}
    ratios = {name: found for name, entry in rivals.items() if (found := ratio(entry, ours, target.figure))}
    if not ratios:
        return None
    rival = min(ratios, key=lambda name: ratios[name].value)
    met = ratios[rival].value <= target.bound if target.at_most else ratios[rival].value >= target.bound

    remarks = []
    if absent := [name for name in target.rivals if name not in rivals]:
        remarks.append(f"not run: {', '.join(absent)}")
    if any(entry.crowded for entry in (ours, *rivals.values())):
        remarks.append("timed on a busy machine")
    if not all(sample.agrees for entry in (ours, rivals[rival]) for sample in entry.samples):
        met = False
        remarks.append("predictions differ")
    shortfall = quality_shortfall(table) if target.rivals == TRAINERS else None
    if shortfall is not None and not shortfall <= QUALITY_TOLERANCE:
        met = False
        remarks.append(f"quality {shortfall:.1%} worse than LightGBM's")
    sizes = ratio(rivals[rival], ours, "leaves")
    if sizes and not 1 / LEAVES_TOLERANCE <= sizes.value <= LEAVES_TOLERANCE:
        remarks.append(f"its trees have {sizes.value:.2f}x our leaves")
    return Verdict(target, ratios[rival], rival, met, remarks)
