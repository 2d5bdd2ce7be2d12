"""Scores rows with a LightGBM model in one peer library, saves the predictions, and prints the time as JSON."""

import argparse
import ctypes
import importlib
import json
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import machine
import numpy as np
from cache import cached
from peak_memory import peak_bytes
from peers import import_lean

WARM_UP_ROWS = 1_000
Scorer = Callable[[Any], Any]


def read_booster(model: Path) -> Any:
    return importlib.import_module("lightgbm").Booster(model_file=model)


def load_lightgbm(model: Path, threads: int) -> Scorer:
    booster = import_lean("lightgbm").Booster(model_file=model)
    return lambda rows: booster.predict(rows, num_threads=threads)


def load_onedal(model: Path, threads: int) -> Scorer:
    importlib.import_module("daal4py").daalinit(threads)
    converted = importlib.import_module("daal4py.mb").convert_model(read_booster(model))
    return lambda rows: converted.predict_proba(rows)[:, 1]


def load_lleaves(model: Path, threads: int) -> Scorer:
    lleaves = importlib.import_module("lleaves")
    # Its fastest settings. In double precision it would first copy the rows.
    options = {"use_fp64": False, "fcodemodel": "small"}
    key = (model.read_text(), options, machine.version("lleaves"), machine.processor(), machine.cpuinfo("flags"))
    code = cached("lleaves.o", key, lambda path: lleaves.Model(str(model)).compile(str(path), **options))
    compiled = lleaves.Model(str(model))
    compiled.compile(str(code), **options)
    return lambda rows: compiled.predict(rows, n_jobs=threads)


def load_hessboost(model: Path, threads: int) -> Scorer:
    # Its threads are set by RAYON_NUM_THREADS.
    booster = importlib.import_module("hessboost").Booster(model)
    return lambda rows: booster.predict(rows, validate_features=False)


# Each system's library and loader.
SCORERS = {
    "lightgbm": ("lightgbm", load_lightgbm),
    "onedal": ("daal4py", load_onedal),
    "lleaves": ("lleaves", load_lleaves),
    "hessboost": ("hessboost", load_hessboost),
}


def load_lightgbm_single_row(model: Path) -> Scorer:
    """LightGBM's fastest call for one row, made from a loop in C so that Python adds nothing."""
    with tempfile.TemporaryDirectory() as directory:
        built = Path(directory) / "row_loop.so"
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "-o", built, Path(__file__).with_name("row_loop.c")], check=True
        )
        loop = ctypes.CDLL(str(built)).score_each_row
    api = importlib.import_module("lightgbm.basic")._LIB

    def check(status: int) -> None:
        if status != 0:
            raise SystemExit(f"LightGBM failed: {api.LGBM_GetLastError().decode()}")

    booster, config, rounds, width = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
    check(api.LGBM_BoosterCreateFromModelfile(bytes(model), ctypes.byref(rounds), ctypes.byref(booster)))
    check(api.LGBM_BoosterGetNumFeature(booster, ctypes.byref(width)))
    normal_prediction, first_round, float32 = 0, 0, 0
    arguments = (booster, normal_prediction, first_round, rounds, float32, width, b"num_threads=1")
    check(api.LGBM_BoosterPredictForMatSingleRowFastInit(*arguments, ctypes.byref(config)))

    def score(rows: Any) -> Any:
        scores = np.empty(len(rows))
        predict = api.LGBM_BoosterPredictForMatSingleRowFast
        check(loop(predict, config, rows.ctypes, len(rows), width, scores.ctypes))
        return scores

    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", choices=[*SCORERS, "lightgbm-single-row"])
    parser.add_argument("model", type=Path)
    parser.add_argument("rows", type=Path, help="a .npy file of 32-bit floats")
    parser.add_argument("predictions", type=Path)
    parser.add_argument("threads", type=int)
    args = parser.parse_args()

    if args.system in SCORERS:
        score = SCORERS[args.system][1](args.model, args.threads)
    else:
        score = load_lightgbm_single_row(args.model)
    rows = np.ascontiguousarray(np.load(args.rows), dtype=np.float32)
    score(rows[:WARM_UP_ROWS])
    started = time.perf_counter()
    predictions = score(rows)
    print(json.dumps({"seconds": time.perf_counter() - started, "peak_bytes": peak_bytes()}))
    np.save(args.predictions, predictions)


if __name__ == "__main__":
    main()
