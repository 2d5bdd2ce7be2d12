"""Checks `read_gbdt` against the installed LightGBM and XGBoost, on models that they train from seeded settings.

Margins, predictions and SHAP values must agree, and each format of a model must give one id. A difference counts as it
is up to a magnitude of 1, and as a share beyond. Exits with status 1 on a mismatch.
"""

import argparse
import logging
import sys
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import import_cases
import lightgbm
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import shell
import xgboost
from import_cases import Case, Numbers, Recipe

TOLERANCES = {"LightGBM": 1e-12, "XGBoost": 1e-5}
# The libraries' own SHAP values lose digits in deep trees.
SHAP_ALLOWANCE = 100
# The models must between them hold these, or the check has proved less than it says.
TRAITS = {
    "LightGBM": {"set", "linear", "ordered values", "over 256 leaves", *(f"missing rule {rule}" for rule in range(3))},
    "XGBoost": {"set", "deleted nodes", "rounds after the best", "weights", "over 256 leaves"}
    | ({"vector"} if import_cases.XGBOOST >= (2, 0) else set()),
}
# Our exponential saturates a little short of infinity.
LINKED_MARGINS = 80
# What `--fixtures` writes for `cargo test`: a name, a format, and the recipe but for its size.
FIXTURES = [
    ("values", "txt", "LightGBM", "multiclass", "zero", "values"),
    ("linear", "txt", "LightGBM", "cross_entropy_lambda", "linear", "values"),
    ("forest", "txt", "LightGBM", "regression sqrt", "forest", "matrix"),
    ("continued", "txt", "LightGBM", "binary", "continued", "codes"),
    ("dart", "json", "XGBoost", "binary:logistic", "dart", "codes"),
    ("stopped", "ubj", "XGBoost", "count:poisson", "stopped", "values"),
    ("vector", "ubj", "XGBoost", "reg:logistic", "vector", "matrix"),
    ("quantiles", "json", "XGBoost", "reg:quantileerror", "targets", "matrix"),
    ("expectiles", "json", "XGBoost", "reg:expectileerror", "targets", "matrix"),
]


def statement(case: Case, folder: Path) -> str:
    """Writes a case's files, and returns the SQL that scores them into `ours.parquet`."""
    folder.mkdir()
    for extension, contents in case.files.items():
        (folder / f"model.{extension}").write_bytes(contents)
    names = case.rows.column_names
    # A model with names gets its columns in another order.
    rows = case.rows if case.recipe.inputs == "matrix" else case.rows.select(names[::-1])
    pq.write_table(rows, folder / "rows.parquet")
    options = ", {" + ", ".join(case.options) + "}" if case.options else ""
    call = "((SELECT model FROM m LIMIT 1), t.*)"
    linked = f"[predict_gbdt{call}]" if case.margins.shape[1] == 1 else f"map_values(predict_gbdt_proba{call})"
    shap = "NULL" if case.contributions is None else f"gbdt_shap{call}"
    return f"""CREATE OR REPLACE TABLE m AS SELECT * FROM read_gbdt({shell.quote(folder / "model.*")}{options});
        COPY (SELECT predict_gbdt_raw{call} AS margins, {linked} AS predictions, {shap} AS contributions,
                     (SELECT count(DISTINCT gbdt_id(model)) FROM m) AS ids
              FROM {shell.quote(folder / "rows.parquet")} t) TO {shell.quote(folder / "ours.parquet")}"""


def difference(ours: Numbers, theirs: Numbers) -> float:
    """NaN must meet NaN, and an infinity its equal."""
    ours = ours.reshape(theirs.shape)
    with np.errstate(invalid="ignore"):
        gaps = np.abs(ours - theirs) / np.maximum(1, np.abs(theirs))
    is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    return float(np.nan_to_num(np.where(is_same, 0, gaps), nan=np.inf).max())


def differences(case: Case, ours: pa.Table) -> dict[str, float]:
    def matrix(name: str) -> Numbers:
        values = ours[name].combine_chunks().flatten()
        values = values.field("contribution") if name == "contributions" else values
        return import_cases.by_row(values.to_numpy(), len(ours))

    found = {"margins": difference(matrix("margins"), case.margins), "ids": ours["ids"][0].as_py() - 1.0}
    if case.predictions is not None:
        usual = ~(np.abs(case.margins) > LINKED_MARGINS).any(axis=1)
        found["predictions"] = difference(matrix("predictions")[usual], case.predictions[usual])
    if case.contributions is not None:
        given = ~np.isnan(case.contributions).all(axis=1)
        found["contributions"] = difference(matrix("contributions")[given], case.contributions[given])
    return found


def check(executable: Path, device: str, seed: int) -> bool:
    cases = [import_cases.train(recipe) for recipe in import_cases.recipes(seed)]
    with tempfile.TemporaryDirectory() as directory:
        folders = [Path(directory) / str(index) for index in range(len(cases))]
        # One partition keeps the rows in order.
        settings = ["SET datafusion.execution.target_partitions = 1", f"SET gbdt.device = {shell.quote(device)}"]
        script = Path(directory) / "script.sql"
        script.write_text(";\n".join([*settings, *map(statement, cases, folders)]), encoding="utf-8")
        shell.capture([str(executable.absolute()), "-q", "-f", str(script)])
        results = [differences(it, pq.read_table(at / "ours.parquet")) for it, at in zip(cases, folders, strict=True)]
    passes = True
    for library, version in [("LightGBM", lightgbm.__version__), ("XGBoost", xgboost.__version__)]:
        own = [(case, found) for case, found in zip(cases, results, strict=True) if case.recipe.library == library]
        worst: dict[str, float] = defaultdict(float)
        for case, found in own:
            for name, gap in found.items():
                worst[name] = max(worst[name], gap)
                if gap > TOLERANCES[library] * (SHAP_ALLOWANCE if name == "contributions" else 1):
                    passes = False
                    print(f"MISMATCH {name} by {gap:.1e}: {case.recipe}")
        if untried := TRAITS[library].difference(*(case.traits for case, _ in own)):
            passes = False
            print(f"UNTRIED in {library}: {sorted(untried)}")
        gaps = ", ".join(f"{name} {gap:.1e}" for name, gap in worst.items() if name != "ids")
        print(f"{library} {version}, {len(own)} models on {device}: {gaps}")
    return passes


def write_fixtures(folder: Path, names: list[str]) -> None:
    for name, extension, library, objective, style, inputs in FIXTURES:
        if name not in names:
            continue
        case = import_cases.train(Recipe(library, objective, style, inputs, seed=5, rows=60, rounds=4))
        version = (lightgbm if library == "LightGBM" else xgboost).__version__
        stem = f"{library.lower()}-{version}-{name}"
        (folder / f"{stem}.{extension}").write_bytes(case.files[extension])
        rows = case.rows
        for column in ("margins", "predictions", "contributions"):
            if (values := getattr(case, column)) is not None:
                rows = rows.append_column(column, pa.array(values.tolist()))
        pq.write_table(rows, folder / f"{stem}.parquet", store_schema=False, write_statistics=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shell", type=Path, help="a gbdt-sql to use, instead of building the release one")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--fixtures", nargs="+", choices=[it[0] for it in FIXTURES], help="write these, and stop")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    lightgbm.register_logger(logging.getLogger("lightgbm"))
    logging.disable()
    if arguments.fixtures:
        write_fixtures(shell.REPOSITORY / "tests/imported", arguments.fixtures)
        return 0
    return int(not check(arguments.shell or shell.build(), arguments.device, arguments.seed))


if __name__ == "__main__":
    sys.exit(main())
