"""Prints results as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import median

from results import Results, Table
from shell import NAME
from targets import TARGETS, judge, ratio

LEGEND = """\
A time is the median (least to most). A ratio is the row's figure over ours, and † marks one whose sides come from
different runs. Training starts from rows in memory and includes binning. Peak memory is a whole process's, which for
a peer includes Python, and for groups is the sum over its workers."""


def print_rows(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Prints a table without its empty columns."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    first, *others = zip(*columns, strict=True)
    for cells in (first, ["---"] * len(first), *others):
        print(f"| {' | '.join(cells)} |", flush=True)


def with_spread(seconds: Sequence[float]) -> str:
    factor, unit, digits = (1e6, "µs", 2) if 0 < median(seconds) < 1e-3 else (1, "s", 3)
    least, middle, most = (f"{value * factor:.{digits}f}" for value in (min(seconds), median(seconds), max(seconds)))
    return f"{middle} {unit}" + (f" ({least} to {most})" if len(seconds) > 1 else "")


def figure(value: float | None, form: str, unit: float = 1) -> str:
    return "" if value is None else format(value / unit, form)


def print_table(workload: str, table: Table) -> None:
    print(f"\n### {workload}\n\n{table.title}.\n")
    ours = table.entries.get(NAME)
    rows = (
        (
            name,
            with_spread([sample.seconds for sample in entry.samples]),
            str(ratio(entry, ours, "seconds") or ""),
            figure(entry.median("peak_bytes"), ",.0f", 2**20),
            str(ratio(entry, ours, "peak_bytes") or ""),
            figure(entry.median("quality"), "#.4g"),
            figure(entry.median("leaves"), ".1f"),
            "; ".join(filter(None, (entry.samples[-1].note, "timed on a busy machine" * entry.crowded))),
        )
        for name, entry in sorted(table.entries.items(), key=lambda item: not item[0].startswith(NAME))
    )
    print_rows(("System", "Time", "Ratio", "Peak, MiB", "Ratio", table.metric, "Leaves a tree", "Note"), rows)


def print_summary(results: Results) -> None:
    print("\n### Targets\n")
    rows = []
    for target in TARGETS:
        cells = ("not measured", "", "", "")
        if verdict := judge(target, results):
            rival = "" if verdict.rival.startswith(NAME) else verdict.rival
            cells = (str(verdict.ratio), rival, "yes" if verdict.met else "**no**", "; ".join(verdict.remarks))
        rows.append((target.name, str(target), *cells))
    print_rows(("Workload", "Target", "Measured", "Fastest peer", "Met", "Note"), rows)


def print_report(results: Results, order: Iterable[str]) -> None:
    print(
        f"Threads: {results.threads}" + (f", at {results.scale:g} times the full size." if results.scale != 1 else ".")
    )
    print(f"{LEGEND}\n")
    for run, description in results.runs.items():
        if any(entry.run == run for table in results.tables.values() for entry in table.entries.values()):
            print(f"- {run}: {description}")
    for workload in order:
        if workload in results.tables:
            print_table(workload, results.tables[workload])
    print_summary(results)
