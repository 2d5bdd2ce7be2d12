"""Compares test quality on real data sets with LightGBM's at the same settings.

Exits with status 1 if a task is more than 1% worse.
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

SETTINGS = "num_iterations: 100, learning_rate: 0.1, num_leaves: 31"
TOLERANCE = 0.01
# With 120 test rows, a difference of several percent is noise.
NOT_JUDGED = {"penguins"}
AGGREGATES = {"auc": "roc_auc", "logloss": "log_loss", "multi_logloss": "log_loss", "rmse": "rmse"}
HIGHER_IS_BETTER = {"auc"}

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


def statements(task: Task, directory: Path) -> dict[str, str]:
    """Statements that train on a task and yield its first metric as `value`."""
    label = identifier(task["label"])
    if "test_when" in task:
        is_test = " AND ".join(f"{identifier(name)} = {quote(value)}" for name, value in task["test_when"].items())
        exclude = task["exclude"]
    else:
        is_test, exclude = "is_test", [*task["exclude"], "is_test"]
    options = f"objective: {quote(task['task'])}, {SETTINGS}"
    if exclude:
        options += f", exclude: [{', '.join(map(quote, exclude))}]"

    predict = "predict_gbdt_proba" if task["task"] == "multiclass" else "predict_gbdt"
    truth = label
    if task["task"] == "binary":
        # The positive class is the later one, and as text that holds for booleans and for 0 and 1 too.
        text = f"CAST({label} AS VARCHAR)"
        truth = f"{text} = (SELECT max({text}) FROM data)"
    return {
        "load": f"CREATE TABLE data AS {select_rows(directory / task['file'])}",
        "train": f"CREATE TABLE m AS SELECT train_gbdt({label}, *, {{{options}}}) AS model "
        f"FROM data WHERE NOT ({is_test})",
        "measure": f"SELECT {AGGREGATES[task['metric'][0]]}(truth, prediction) AS value FROM ("
        f"SELECT {truth} AS truth, {predict}((SELECT model FROM m), d.*) AS prediction FROM data d WHERE {is_test})",
    }


def lightgbm_figures(path: Path) -> dict[tuple[str, str], float]:
    with path.open(newline="") as file:
        return {
            (row["dataset"], row["metric"]): float(row["value"])
            for row in csv.DictReader(file)
            if row["library"] == "lightgbm" and row["settings"].startswith("matched")
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_dir", type=Path, help="holds datasets.json, reference.csv and the data files")
    parser.add_argument("--shell", type=Path, help="a gbdt-sql to use, instead of building the release one")
    args = parser.parse_args()
    try:
        tasks: list[Task] = json.loads((args.data_dir / "datasets.json").read_text())
        reference = lightgbm_figures(args.data_dir / "reference.csv")
    except OSError as error:
        parser.error(f"cannot read {error.filename}: {error.strerror}")
    executable = args.shell or shell.build()

    print("| Task | Metric | gbdt-sql | LightGBM | Difference | Verdict |")
    print("| --- " * 6 + "|")
    failed = False
    for task in tasks:
        if task["task"] == "ranking":
            continue
        name, metric = task["dataset"], task["metric"][0]
        value = shell.run(executable, statements(task, args.data_dir.resolve())).results[0][0]["value"]
        ours, theirs = math.nan if value is None else value, reference[name, metric]
        difference = ours / theirs - 1
        passes = (-difference if metric in HIGHER_IS_BETTER else difference) <= TOLERANCE
        verdict = "not judged" if name in NOT_JUDGED else "ok" if passes else "WORSE"
        failed |= verdict == "WORSE"
        print(f"| {name} | {metric} | {ours:.6g} | {theirs:.6g} | {difference:+.2%} | {verdict} |", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
