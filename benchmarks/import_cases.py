"""Models that the installed LightGBM and XGBoost train from seeded settings, with their own predictions."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

import import_rows
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import shell
import xgboost
from import_rows import CATEGORIES
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
XGBOOST = tuple(int(part) for part in xgboost.__version__.split(".")[:2])
QUERY_ROWS = 30
# How a library gets its features: pandas categories, named columns of codes, or a bare matrix.
INPUTS = ["values", "codes", "matrix"]
# Each objective, with the kind of label that it takes.
LIGHTGBM_OBJECTIVES = {
    **dict.fromkeys(["regression", "regression sqrt", "regression_l1", "huber", "fair", "quantile", "mape"], "real"),
    **dict.fromkeys(["poisson", "gamma", "tweedie"], "positive"),
    **dict.fromkeys(["cross_entropy", "cross_entropy_lambda"], "share"),
    **dict.fromkeys(["multiclass", "multiclassova"], "class"),
    **dict.fromkeys(["lambdarank", "rank_xendcg"], "grade"),
    "binary": "flag",
    "custom": "real",
}
XGBOOST_OBJECTIVES = {
    **dict.fromkeys(["reg:squarederror", "reg:pseudohubererror", "reg:absoluteerror"], "real"),
    **dict.fromkeys(["reg:quantileerror"] * (XGBOOST >= (2, 0)) + ["reg:expectileerror"] * (XGBOOST >= (3, 3)), "real"),
    **dict.fromkeys(["reg:squaredlogerror", "count:poisson", "reg:gamma", "reg:tweedie"], "positive"),
    **dict.fromkeys(["survival:cox", "survival:aft"], "positive"),
    **dict.fromkeys(["binary:logistic", "binary:logitraw", "binary:hinge"], "flag"),
    **dict.fromkeys(["multi:softprob", "multi:softmax"], "class"),
    **dict.fromkeys(["rank:ndcg", "rank:pairwise"], "grade"),
    "rank:map": "relevant",
    "reg:logistic": "share",
}
LIGHTGBM_STYLES = ["plain", "zero", "linear", "forest", "dart", "unaware", "stopped", "large", "continued"]
XGBOOST_STYLES = ["plain", "dart", "forest", "stopped", "all_trees", "pruned", "large", "targets"]
XGBOOST_STYLES += ["vector"] * (XGBOOST >= (2, 0))


@dataclass(frozen=True)
class Recipe:
    library: str
    objective: str
    style: str
    inputs: str
    seed: int
    rows: int = 300
    rounds: int = 8

    def __str__(self) -> str:
        return f"{self.library} {self.objective}, {self.style}, {self.inputs}, seed {self.seed}"


@dataclass
class Case:
    """Arrays have a row for each of `rows`. `contributions` is NaN where the library gives none."""

    recipe: Recipe
    # The same model in each format, by extension.
    files: dict[str, bytes]
    rows: pa.Table
    margins: Numbers
    predictions: Numbers | None
    contributions: Numbers | None
    options: list[str] = field(default_factory=list)
    # What the file turned out to hold.
    traits: set[str] = field(default_factory=set)


def label(random: np.random.Generator, signal: Numbers, kind: str) -> Numbers:
    noisy = signal + random.normal(scale=0.4, size=signal.shape)
    labels = {
        "real": 3 * noisy + 1,
        "positive": np.exp(noisy / 2),
        "share": 1 / (1 + np.exp(-noisy - 1)),
        "class": np.digitize(noisy, [-0.5, 0.6]),
        "grade": np.digitize(noisy, [0, 0.7, 1.3]),
        "flag": noisy > 0.3,
        "relevant": noisy > 0.3,
    }
    return np.asarray(labels[kind], dtype=float)


def by_row(values: Any, rows: int) -> Numbers:
    return np.asarray(values, dtype=float).reshape(rows, -1)


def lightgbm_case(recipe: Recipe) -> Case:
    random, style = np.random.default_rng(recipe.seed), recipe.style
    frame, signal = import_rows.training(random)
    kind, has_values = LIGHTGBM_OBJECTIVES[recipe.objective], recipe.inputs == "values"
    labels = label(random, signal, kind)
    settings: dict[str, Any] = {
        "objective": recipe.objective.split()[0],
        "reg_sqrt": recipe.objective.endswith("sqrt"),
        "num_class": 3 if kind == "class" else 1,
        "sigmoid": float(random.choice([0.7, 1, 2])),
        "learning_rate": random.uniform(0.1, 0.5),
        "num_leaves": int(random.integers(4, 3 * recipe.rounds)),
        "max_bin": int(random.choice([15, 255, 600])),
        "max_cat_to_onehot": int(random.choice([4, 12])),
        "min_data_per_group": 5,
        "min_data_in_leaf": 5,
        "seed": recipe.seed,
        "num_threads": 1,
        "verbose": -1,
    }
    styles: dict[str, dict[str, Any]] = {
        "zero": {"zero_as_missing": True},
        "unaware": {"use_missing": False},
        "linear": {"linear_tree": True, "linear_lambda": 0.1, "min_data_in_leaf": 30},
        "forest": {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1},
        "dart": {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0},
        "large": {"num_leaves": 400, "min_data_in_leaf": 1, "min_sum_hessian_in_leaf": 1e-6},
        "stopped": {"early_stopping_round": 2},
    }
    settings |= styles.get(style, {})

    def given(rows: pd.DataFrame) -> Any:
        if has_values:
            return import_rows.with_values(rows, "int32", ordered=["size"])
        return rows.to_numpy() if recipe.inputs == "matrix" else rows

    def dataset(targets: Numbers, **more: Any) -> Any:
        codes = [list(frame.columns).index(name) for name in ("city", "shop")]
        groups = [QUERY_ROWS] * (len(frame) // QUERY_ROWS) if kind == "grade" else None
        categorical: Any = "auto" if has_values else codes
        return lightgbm.Dataset(given(frame), targets, group=groups, categorical_feature=categorical, **more)

    def squared_error(margins: Numbers, _: object) -> tuple[Numbers, Numbers]:
        return margins - labels, np.ones_like(margins)

    rows = dataset(labels, free_raw_data=False)
    more: dict[str, Any] = {}
    if recipe.objective == "custom":
        is_old = lightgbm.__version__.startswith("3")
        more |= {"fobj": squared_error} if is_old else {}
        settings |= {"objective": "none" if is_old else squared_error, "metric": "l2"}
    if style == "stopped":
        more["valid_sets"] = [dataset(random.permutation(labels), reference=rows)]
    if style == "continued":
        # One feature is then read under two rules for what is missing.
        first = dataset(labels, free_raw_data=False)
        more["init_model"] = lightgbm.train(settings | {"zero_as_missing": True}, first, 3, **more)
    booster = lightgbm.train(settings, rows, recipe.rounds, **more)
    text = booster.model_to_string()

    def lists(key: str) -> list[float]:
        return [float(word) for line in re.findall(f"^{key}=(.*)$", text, re.MULTILINE) for word in line.split()]

    splits = list(zip(lists("split_feature"), lists("threshold"), strict=True))
    thresholds = {name: [at for owner, at in splits if owner == index] for index, name in enumerate(frame.columns)}
    probes = import_rows.probes(random, thresholds, has_values, recipe.rows)
    decisions = {int(decision) for decision in lists("decision_type")}
    traits = {"set" if it & 1 else f"missing rule {it >> 2}" for it in decisions}
    traits |= {"linear"} if lists("leaf_coeff") else set()
    traits |= {"over 256 leaves"} if max(lists("num_leaves")) > 256 else set()
    traits |= {"ordered values"} if has_values and thresholds["size"] else set()

    def predict(**how: Any) -> Numbers:
        return by_row(booster.predict(given(probes), **how), recipe.rows)

    files = {"txt": text.encode(), "windows.txt": text.replace("\n", "\r\n").encode()}
    contributions = None if style == "linear" else predict(pred_contrib=True)
    table = import_rows.for_sql(random, probes, has_values)
    return Case(recipe, files, table, predict(raw_score=True), predict(), contributions, traits=traits)


def xgboost_case(recipe: Recipe) -> Case:
    random, style, objective = np.random.default_rng(recipe.seed), recipe.style, recipe.objective
    frame, signal = import_rows.training(random)
    kind = XGBOOST_OBJECTIVES[objective]
    takes_targets = objective in ("reg:squarederror", "reg:pseudohubererror", "binary:logistic", "reg:logistic")
    has_targets = takes_targets and style in ("targets", "vector")
    labels = label(random, np.stack([signal, -signal, signal**2 - 1], axis=1) if has_targets else signal, kind)
    # Neither the exact method nor the first vector leaves can split categories.
    has_sets = style != "pruned" and (style != "vector" or XGBOOST >= (3, 3))
    has_values = has_sets and recipe.inputs == "values"
    settings: dict[str, Any] = {
        "objective": objective,
        "tree_method": str(random.choice(["hist", "approx"])),
        "eta": random.uniform(0.1, 0.5),
        "max_depth": int(random.integers(2, 2 + recipe.rounds // 2)),
        "max_cat_to_onehot": int(random.choice([4, 12])),
        "seed": recipe.seed,
        "nthread": 1,
        "verbosity": 0,
    }
    settings |= {"num_class": 3} if kind == "class" else {}
    settings |= {"base_score": float(random.choice([0.2, 0.9999]))} if random.random() < 0.3 else {}
    if objective in ("reg:quantileerror", "reg:expectileerror"):
        settings[objective[4:-5] + "_alpha"] = [0.3, 0.45, 0.5] if style in ("targets", "vector") else 0.3
    styles: dict[str, dict[str, Any]] = {
        "dart": {"booster": "dart", "rate_drop": 0.5},
        "forest": {"num_parallel_tree": 3, "subsample": 0.7, "colsample_bynode": 0.7},
        "stopped": {"num_parallel_tree": 2},
        "pruned": {"tree_method": "exact", "gamma": 2},
        "large": {"max_depth": 16, "min_child_weight": 0, "lambda": 0.01},
        "vector": {"tree_method": "hist", "multi_strategy": "multi_output_tree"},
    }
    settings |= styles.get(style, {})

    def given(rows: pd.DataFrame) -> Any:
        if has_values:
            # Earlier releases cannot read back their own unsigned categories.
            return import_rows.with_values(rows, "uint16" if XGBOOST >= (3, 4) else "int64")
        return rows.to_numpy() if recipe.inputs == "matrix" else rows

    def matrix(rows: pd.DataFrame, targets: Numbers | None = None) -> Any:
        types = None if has_values else ["c" if has_sets and name in CATEGORIES else "q" for name in rows.columns]
        made = xgboost.DMatrix(given(rows), targets, feature_types=types, enable_categorical=True, nthread=1)
        if targets is not None and objective.startswith("rank"):
            made.set_group([QUERY_ROWS] * (len(rows) // QUERY_ROWS))
        if targets is not None and objective == "survival:aft":
            made.set_info(label_lower_bound=targets, label_upper_bound=targets)
        return made

    more: dict[str, Any] = {}
    if style in ("stopped", "all_trees"):
        evals = [(matrix(frame, random.permutation(labels)), "shuffled")]
        more = {"evals": evals, "early_stopping_rounds": 2, "verbose_eval": False}
    booster = xgboost.train(settings, matrix(frame, labels), recipe.rounds, **more)
    files = {extension: bytes(booster.save_raw(extension)) for extension in ("json", "ubj")}
    rounds = booster.best_iteration + 1 if style == "stopped" else booster.num_boosted_rounds()

    model = json.loads(files["json"])["learner"]["gradient_booster"]
    trees = model.get("gbtree", model)["model"]["trees"]
    nodes = [zip(it["split_indices"], it["split_conditions"], it["left_children"], strict=True) for it in trees]
    splits = [(owner, at) for tree in nodes for owner, at, left in tree if left > 0]
    thresholds = {name: [at for owner, at in splits if owner == index] for index, name in enumerate(frame.columns)}
    probes = import_rows.probes(random, thresholds, has_values, recipe.rows)
    found = {
        "set": any(tree["categories"] for tree in trees),
        "deleted nodes": any(tree["tree_param"]["num_deleted"] != "0" for tree in trees),
        "rounds after the best": rounds < booster.num_boosted_rounds(),
        "weights": b"weight_drop" in files["json"],
        "over 256 leaves": any(tree["left_children"].count(-1) > 256 for tree in trees),
        "vector": int(trees[0]["tree_param"]["size_leaf_vector"]) > 1,
    }

    def predict(kind: str) -> Numbers:
        return by_row(booster.inplace_predict(given(probes), (0, rounds), kind), recipe.rows)

    margins, contributions = predict("margin"), None
    if not found["vector"]:
        # A DMatrix refuses infinities.
        is_finite = ~(probes.abs() > 1e38).any(axis=1).to_numpy()
        shares = booster.predict(matrix(probes[is_finite]), pred_contribs=True, iteration_range=(0, rounds))
        contributions = np.full((recipe.rows, margins.shape[1] * (probes.shape[1] + 1)), np.nan)
        contributions[is_finite] = by_row(shares, int(is_finite.sum()))
    options = ["all_trees: true"] * (style == "all_trees")
    if has_values and XGBOOST < (3, 1):
        spelled = {
            name: [shell.quote(it) if isinstance(it, str) else str(it) for it in CATEGORIES[name]]
            for name in CATEGORIES
        }
        options.append("categories: {" + ", ".join(f"{name}: [{', '.join(it)}]" for name, it in spelled.items()) + "}")
    # `multi:softmax` gives only the likeliest class.
    predictions = None if objective == "multi:softmax" else predict("value")
    table = import_rows.for_sql(random, probes, has_values)
    return Case(recipe, files, table, margins, predictions, contributions, options, {it for it in found if found[it]})


def is_trainable(objective: str, style: str) -> bool:
    if style == "linear":
        return objective not in ("regression_l1", "quantile", "mape")
    if style == "vector":
        return objective in ("reg:squarederror", "binary:logistic", "reg:logistic", "multi:softprob", "multi:softmax")
    if objective in ("reg:absoluteerror", "reg:quantileerror"):
        return style not in ("forest", "stopped", "pruned")
    return (objective, style) != ("custom", "forest")


def recipes(seed: int) -> Iterator[Recipe]:
    """Every style with a few objectives that differ in shape, and every objective in a style drawn at random."""
    random, inputs = np.random.default_rng(seed), cycle(INPUTS)
    for library, objectives, styles, shapes in [
        ("LightGBM", LIGHTGBM_OBJECTIVES, LIGHTGBM_STYLES, ["regression", "binary", "multiclass"]),
        ("XGBoost", XGBOOST_OBJECTIVES, XGBOOST_STYLES, ["reg:squarederror", "binary:logistic", "multi:softprob"]),
    ]:
        pairs = [(str(objective), style) for style in styles for objective in random.permutation(shapes)]
        pairs += [(it, str(random.choice([style for style in styles if is_trainable(it, style)]))) for it in objectives]
        pairs += [(it, "targets") for it in objectives if it in ("reg:quantileerror", "reg:expectileerror")]
        for objective, style in pairs:
            yield Recipe(library, objective, style, next(inputs), int(random.integers(1 << 30)))


def train(recipe: Recipe) -> Case:
    return lightgbm_case(recipe) if recipe.library == "LightGBM" else xgboost_case(recipe)
