"""Checks every metric aggregate against scikit-learn on seeded data, with and without weights and tied scores.

Exits with status 1 if any figure differs.
"""

import argparse
import math
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shell
from numpy.typing import NDArray
from shell import quote
from sklearn import metrics

ROWS = 6_000
GROUPS = 12
TOLERANCE = 1e-12
# A power of two, so that adding it to a multiple of 1/1024 is exact and the true figure stays the same.
OFFSET = 2**40

Column = NDArray[Any]
Table = dict[str, Column]
Oracle = Callable[[Table, Column | None], float]


def make_table(seed: int) -> Table:
    random = np.random.default_rng(seed)
    signal = random.normal(size=ROWS)
    probability = 1 / (1 + np.exp(-2 * signal - random.normal(size=ROWS)))
    classes = random.dirichlet([1, 1, 1], size=ROWS)
    return {
        "g": random.integers(GROUPS, size=ROWS),
        "w": random.lognormal(size=ROWS),
        "flag": (signal > 0.5).astype(int),
        "p": probability,
        "tied": probability.round(1),
        "amount": (signal * 10_240).round() / 1024,
        "guess": (random.normal(signal, 0.5) * 10_240).round() / 1024,
        "grade": signal.clip(0, 4).round().astype(int),
        "kind": random.integers(3, size=ROWS),
        **{f"p{kind}": classes[:, kind] for kind in range(3)},
    }


def plain(metric: Callable[..., float], label: str, prediction: str, rows: Table, weight: Column | None) -> float:
    return metric(rows[label], rows[prediction], sample_weight=weight)


def multiclass_log_loss(rows: Table, weight: Column | None) -> float:
    probabilities = np.column_stack([rows[f"p{kind}"] for kind in range(3)])
    return float(metrics.log_loss(rows["kind"], probabilities, sample_weight=weight))


def ndcg(prediction: str, k: int | None, rows: Table, weight: Column | None) -> float:
    """scikit-learn takes the gains themselves, and its weights are for whole queries."""
    gains = (2.0 ** rows["grade"] - 1) * (1 if weight is None else weight)
    return float(metrics.ndcg_score([gains], [rows[prediction]], k=k))


def cases() -> dict[str, Oracle]:
    """Each call, with `$w` where a weight may go, and what it should give."""
    found: dict[str, Oracle] = {
        "rmse(amount, guess$w)": partial(plain, metrics.root_mean_squared_error, "amount", "guess"),
        "mae(amount, guess$w)": partial(plain, metrics.mean_absolute_error, "amount", "guess"),
        "r2_score(amount, guess$w)": partial(plain, metrics.r2_score, "amount", "guess"),
        f"r2_score(amount + {OFFSET}, guess + {OFFSET}$w)": partial(plain, metrics.r2_score, "amount", "guess"),
        "log_loss(kind, MAP {'0': p0, '1': p1, '2': p2}$w)": multiclass_log_loss,
    }
    for score in ("p", "tied"):
        found |= {
            f"roc_auc(flag, {score}$w)": partial(plain, metrics.roc_auc_score, "flag", score),
            f"average_precision(flag, {score}$w)": partial(plain, metrics.average_precision_score, "flag", score),
            f"log_loss(flag, {score}$w)": partial(plain, metrics.log_loss, "flag", score),
            f"ndcg(grade, {score}$w)": partial(ndcg, score, None),
            f"ndcg(grade, {score}$w, k => 10)": partial(ndcg, score, 10),
        }
    return found


def measure(program: Path, table: Table, calls: list[str]) -> list[dict[str, Any]]:
    """A row for each group and one for the whole table, with a column for each call, named by its position."""
    selected = ", ".join(f'{call} AS "{position}"' for position, call in enumerate(calls))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "rows.csv"
        values = np.column_stack(list(table.values()))
        np.savetxt(path, values, fmt="%.17g", delimiter=",", header=",".join(table), comments="")
        statements = {
            "batches": "SET datafusion.execution.batch_size = 500",
            "groups": f"SELECT g, {selected} FROM {quote(path)} GROUP BY g",
            "whole": f"SELECT NULL AS g, {selected} FROM {quote(path)}",
        }
        return [row for result in shell.run(program, statements).results for row in result]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shell", type=Path, help="a gbdt-sql to use, instead of building the release one")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    table = make_table(args.seed)
    checks = [
        (call.replace("$w", ", w" if is_weighted else ""), oracle, is_weighted)
        for call, oracle in cases().items()
        for is_weighted in (False, True)
    ]
    results = measure(args.shell or shell.build(), table, [call for call, _, _ in checks])
    mismatches = []
    for result in results:
        group = result["g"]
        rows = table if group is None else {name: column[table["g"] == group] for name, column in table.items()}
        for position, (call, oracle, is_weighted) in enumerate(checks):
            ours, theirs = result[str(position)], oracle(rows, rows["w"] if is_weighted else None)
            if ours is None or not math.isclose(ours, theirs, rel_tol=TOLERANCE):
                where = "all rows" if group is None else f"group {group}"
                mismatches.append(f"{call} on {where}: {ours}, but scikit-learn gives {theirs}")
    if len(results) != GROUPS + 1:
        mismatches.append(f"{len(results)} rows of results, instead of {GROUPS + 1}")
    print("\n".join(mismatches) or f"{len(results) * len(checks)} figures match scikit-learn within {TOLERANCE}.")
    return 1 if mismatches else 0


if __name__ == "__main__":
    sys.exit(main())
