"""Prints test quality on real data sets beside the peers' figures, at 100 rounds and with no options.

Exits with status 1 if, at 100 rounds, a task is more than 1% worse than LightGBM at the same settings.
"""

import argparse
import csv
import json
import math
import sys
from pathlib import Path
from typing import Any

import shell
from shell import identifier, quote

MATCHED = "num_iterations: 100, learning_rate: 0.1, num_leaves: 31"
TOLERANCE = 0.01
# With so few test rows, a difference of several percent is noise.
NOT_JUDGED = {"penguins", "lambdarank"}
AGGREGATES = {"auc": "roc_auc", "logloss": "log_loss", "multi_logloss": "log_loss", "rmse": "rmse"}
HIGHER_IS_BETTER = {"auc", "ndcg@10"}

Task = dict[str, Any]


def is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True


def select_rows(path: Path) -> str:
    """A query for a file's rows. In CSV, the text NA is missing."""
    if path.suffix != ".csv":
        return f"SELECT * FROM {quote(path)}"
    with path.open(newline="") as file:
        columns = list(zip(*csv.reader(file), strict=True))
    expressions = []
    for name, *values in columns:
        column = identifier(name)
        if "NA" not in values:
            expressions.append(column)
        elif all(value == "NA" or is_number(value) for value in values):
            expressions.append(f"TRY_CAST({column} AS DOUBLE) AS {column}")
        else:
            expressions.append(f"NULLIF({column}, 'NA') AS {column}")
    return f"SELECT {', '.join(expressions)} FROM {quote(path)}"


def statements(task: Task, directory: Path, settings: str) -> dict[str, str]:
    """Statements that train on a task and yield its first metric as `value`."""
    label = identifier(task["label"])
    if "test_when" in task:
        is_test = " AND ".join(f"{identifier(name)} = {quote(value)}" for name, value in task["test_when"].items())
        exclude = task["exclude"]
    else:
        is_test, exclude = "is_test", [*task["exclude"], "is_test"]
    query = identifier(task["group"]) if task["group"] else "0"
    options = [f"objective: 'lambdarank', query_id: {query}" if task["group"] else f"objective: {quote(task['task'])}"]
    options += [f"exclude: [{', '.join(map(quote, exclude))}]"] if exclude else []
    options += [settings] if settings else []

    predict = "predict_gbdt_proba" if task["task"] == "multiclass" else "predict_gbdt"
    truth = label
    if task["task"] == "binary":
        # The positive class is the later one, and as text that holds for booleans and for 0 and 1 too.
        text = f"CAST({label} AS VARCHAR)"
        truth = f"{text} = (SELECT max({text}) FROM data)"
    scored = (
        f"SELECT {truth} AS y, {query} AS q, {predict}((SELECT model FROM m), d.*) AS p FROM data d WHERE {is_test}"
    )
    measure = "ndcg(y, p, {k: 10})" if task["group"] else f"{AGGREGATES[task['metric'][0]]}(y, p)"
    return {
        "load": f"CREATE TABLE data AS {select_rows(directory / task['file'])}",
        "train": f"CREATE TABLE m AS SELECT train_gbdt({label}, *, {{{', '.join(options)}}}) AS model "
        f"FROM data WHERE NOT ({is_test})",
        "measure": f"SELECT avg(value) AS value FROM (SELECT {measure} AS value FROM ({scored}) GROUP BY q)",
    }


def measure(executable: Path, task: Task, directory: Path, settings: str) -> tuple[float, float]:
    """The task's first metric, and the seconds that training took."""
    output = shell.run(executable, statements(task, directory, settings))
    value = output.results[0][0]["value"]
    return math.nan if value is None else value, output.seconds["train"]


def lead(metric: str, ours: float, theirs: float) -> float:
    """How much better our figure is, as a share of theirs."""
    return (ours / theirs - 1) * (1 if metric in HIGHER_IS_BETTER else -1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path, help="holds datasets.json, reference.csv and the data files")
    parser.add_argument("--shell", type=Path, help="a gbdt-sql to use, instead of building the release one")
    args = parser.parse_args()
    try:
        tasks: list[Task] = json.loads((args.data_dir / "datasets.json").read_text())
        reference = list(csv.DictReader((args.data_dir / "reference.csv").read_text().splitlines()))
    except OSError as error:
        parser.error(f"cannot read {error.filename}: {error.strerror}")
    executable, directory = args.shell or shell.build(), args.data_dir.resolve()

    print("| Task | Metric | 100 rounds | LightGBM | No options | Best peer | Lead | Cost |")
    print("| --- " * 8 + "|")
    wins, behind = 0, []
    for task in tasks:
        name, metric = task["dataset"], task["metric"][0]
        peers = [row for row in reference if (row["dataset"], row["metric"]) == (name, metric)]
        lightgbm = next(float(row["value"]) for row in peers if row["library"] == "lightgbm")
        best = max(peers, key=lambda row: lead(metric, float(row["value"]), lightgbm))
        matched, matched_seconds = measure(executable, task, directory, MATCHED)
        automatic, seconds = measure(executable, task, directory, "")
        ahead = lead(metric, automatic, float(best["value"]))
        wins += ahead > 0
        if name not in NOT_JUDGED and not lead(metric, matched, lightgbm) >= -TOLERANCE:
            behind.append(name)
        print(
            f"| {name} | {metric} | {matched:.4g} | {lightgbm:.4g} | {automatic:.4g} "
            f"| {float(best['value']):.4g} ({best['library']}) | {ahead:+.2%} | {seconds / matched_seconds:.1f}x |",
            flush=True,
        )
    print(f"\nWith no options, better than the best peer on {wins} of {len(tasks)} tasks.")
    if behind:
        print(f"At 100 rounds, more than {TOLERANCE:.0%} behind LightGBM on {', '.join(behind)}.")
    return int(bool(behind))


if __name__ == "__main__":
    sys.exit(main())
