"""Seeded tables for `check_import.py`: one to train on, and one whose values sit where a reader could go wrong."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

TRAINING_ROWS = 900
NUMBERS = ["gappy", "sparse", "wide scale", "steps"]
# Not in sorted order, so that a code is not a rank. The shops overflow a signed 16-bit integer.
CATEGORIES: dict[str, list[str] | list[int]] = {
    "city": ["Oslo", "Lima", "St. John's", 'a "b", c', "NaN", "10", "9", "x\\y", "Rome", "Bern", "Riga"],
    "shop": [40_000 - 7 * shop for shop in range(45)],
    "size": ["S", "M", "L", "XL", "XXL"],
}
TINY = float(np.float32(1e-35))
ODD_NUMBERS = [0.0, -0.0, TINY, -TINY, 1e-36, -1e-36, 2e-35, -2e-35, 5e-324, np.nan, np.inf, -np.inf, 1e300, -1e300]
ODD_CODES = [-1.0, -0.5, -1e-50, 0.5, 1.99999999999, 2.5, 31, 32, 47, 64, 999, 2**24, 3e9, np.nan, np.inf, -np.inf]


def training(random: np.random.Generator, rows: int = TRAINING_ROWS) -> tuple[pd.DataFrame, NDArray[np.float64]]:
    """Features, with categories as codes, and a signal that depends on each of them and on their being missing."""
    codes = {name: random.integers(len(values), size=rows).astype(float) for name, values in CATEGORIES.items()}
    frame = pd.DataFrame(
        {
            "gappy": random.normal(size=rows),
            "city": codes["city"],
            "sparse": random.normal(size=rows) * (random.random(rows) < 0.5),
            "size": codes["size"],
            "wide scale": random.lognormal(0, 4, rows),
            "shop": codes["shop"],
            "steps": random.integers(-4, 9, size=rows).astype(float),
        }
    )
    signal = frame["gappy"] + frame["sparse"] + (frame["sparse"] == 0) + np.tanh(frame["wide scale"])
    signal += frame["steps"] / 5 + frame["size"] / 2
    for name in ("city", "shop"):
        signal += random.normal(size=len(CATEGORIES[name]))[codes[name].astype(int)]
    for name in ("gappy", "city", "size"):
        is_missing = random.random(rows) < 0.1
        frame.loc[is_missing, name] = np.nan
        signal += is_missing * random.normal(scale=2)
    return frame, ((signal - signal.mean()) / signal.std()).to_numpy()


def probes(
    random: np.random.Generator, thresholds: Mapping[str, Sequence[float]], has_values: bool, rows: int
) -> pd.DataFrame:
    """Rows with many cells on or beside a threshold, or odd in some way. With `has_values`, codes stay valid."""
    frame = training(random, rows)[0]
    for name in frame.columns:
        exact = np.array([*thresholds.get(name, []), 1.0])
        with np.errstate(over="ignore"):
            single = exact.astype(np.float32)
        below = np.nextafter(single, np.float32(-np.inf)).astype(float)
        edges = np.concatenate([exact, single.astype(float), below, (below + single) / 2])
        near = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
        choices = [(near, 0.4), (np.array(ODD_NUMBERS), 0.15)]
        if name in CATEGORIES:
            choices = [(np.array([np.nan] if has_values else ODD_CODES), 0.2)]
        for values, share in choices:
            frame[name] = np.where(random.random(rows) < share, random.choice(values, rows), frame[name])
    with np.errstate(over="ignore"):
        name = NUMBERS[random.integers(len(NUMBERS))]
        frame[name] = frame[name].astype(np.float32).astype(float)
    return frame


def with_values(frame: pd.DataFrame, integers: str, ordered: Sequence[str] = ()) -> pd.DataFrame:
    """The same rows with pandas categories in place of codes. Those that are numbers have the type `integers`."""
    frame = frame.copy()
    for name, values in CATEGORIES.items():
        index = pd.Index(values, dtype=object if isinstance(values[0], str) else integers)
        frame[name] = pd.Categorical.from_codes(frame[name].fillna(-1).astype(int), index, ordered=name in ordered)
    return frame


def for_sql(random: np.random.Generator, frame: pd.DataFrame, has_values: bool) -> pa.Table:
    """The same rows in Arrow. A missing number is NULL or NaN, and a missing category NULL or an unseen value."""
    columns = {}
    for name in frame.columns:
        numbers = frame[name].to_numpy()
        is_null = np.isnan(numbers) & (random.random(len(frame)) < 0.5)
        if has_values and name in CATEGORIES:
            unseen = "Atlantis" if isinstance(CATEGORIES[name][0], str) else 3
            values = [unseen if np.isnan(code) else CATEGORIES[name][int(code)] for code in numbers]
            columns[name] = pa.array(np.array(values, dtype=object), mask=is_null)
            continue
        with np.errstate(over="ignore"):
            singles = numbers.astype(np.float32)
        fits = np.array_equal(singles, numbers, equal_nan=True)
        columns[name] = pa.array(singles if fits else numbers, mask=is_null)
    return pa.table(columns)
