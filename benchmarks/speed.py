"""Times training and scoring through SQL beside LightGBM and XGBoost, on the dense workload.

Each run is a new process that starts the clock with its rows in memory, and binning counts as training.
"""

import argparse
import json
import os
import platform
import re
import sys
import tempfile
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from statistics import median

import peers
import shell
import workloads

HERE = Path(__file__).resolve().parent
OURS = "gbdt-sql"
SYSTEMS = (OURS, *peers.TRAINERS)


@dataclass(frozen=True)
class Run:
    train: float
    score: float
    auc: float


@dataclass(frozen=True)
class Job:
    """One tree size on one workload."""

    executable: Path
    data: Path
    leaves: int
    threads: int

    def time(self, system: str) -> Run:
        if system != OURS:
            return Run(**json.loads(shell.capture(self._peer_command(system), self.threads).stdout))
        output = shell.run(self.executable, self._training() | self._scoring(), self.threads)
        return Run(output.seconds["train"], output.seconds["score"], output.results[0][0]["auc"])

    def peak_bytes(self, system: str) -> int:
        """The peak resident memory of a process that only loads the training rows and trains."""
        if system == OURS:
            command = shell.command(self.executable, self._training())
        else:
            command = [*self._peer_command(system), "--train-only"]
        return int(shell.capture([sys.executable, str(HERE / "peak_memory.py"), *command], self.threads).stdout)

    def _peer_command(self, library: str) -> list[str]:
        sizes = [f"--leaves={self.leaves}", f"--threads={self.threads}"]
        return [sys.executable, str(HERE / "peers.py"), library, str(self.data), *sizes]

    def _training(self) -> dict[str, str]:
        options = (
            f"objective: 'binary', num_iterations: {peers.ROUNDS}, learning_rate: {peers.LEARNING_RATE}, "
            f"num_leaves: {self.leaves}, max_bin: {peers.BINS}"
        )
        return shell.spread_over(self.threads) | {
            "device": "SET gbdt.device = 'cpu'",
            "load_train": f"CREATE TABLE train AS SELECT * FROM {shell.quote(self.data / 'train.parquet')}",
            "train": f"CREATE TABLE m AS SELECT train_gbdt(label, *, {{{options}}}) AS model FROM train",
        }

    def _scoring(self) -> dict[str, str]:
        return {
            "load_scored": f"CREATE TABLE scored AS SELECT * FROM {shell.quote(self.data / 'scored.parquet')}",
            "score": "CREATE TABLE scores AS "
            "SELECT label, is_test, predict_gbdt((SELECT model FROM m), s.*) AS score FROM scored s",
            "auc": "SELECT roc_auc(label, score) AS auc FROM scores WHERE is_test",
        }


def processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)$", cpuinfo.read_text(), re.MULTILINE) if cpuinfo.exists() else None
    return model[1] if model else platform.processor() or platform.machine()


def peer_version(library: str) -> str:
    # A library's distribution may have another name, such as xgboost-cpu.
    distributions = metadata.packages_distributions().get(library)
    if not distributions:
        raise SystemExit(f"{library} is not installed: run pip install -r {HERE / 'requirements.txt'}")
    return metadata.version(distributions[0])


def with_spread(seconds: list[float]) -> str:
    return f"{median(seconds):.3f} ({min(seconds):.3f} to {max(seconds):.3f})"


def compare(job: Job, repeats: int) -> None:
    runs: dict[str, list[Run]] = {system: [] for system in SYSTEMS}
    # Systems take turns, so that a slow spell on a shared machine falls on them all.
    for repeat in range(repeats):
        for system in SYSTEMS:
            print(f"{job.leaves} leaves, run {repeat + 1} of {repeats}: {system}", file=sys.stderr)
            runs[system].append(job.time(system))
    print(f"{job.leaves} leaves: peak memory", file=sys.stderr)
    peak = {system: job.peak_bytes(system) for system in SYSTEMS}
    train = {system: [run.train for run in runs[system]] for system in SYSTEMS}
    score = {system: [run.score for run in runs[system]] for system in SYSTEMS}

    print(f"\n| {job.leaves} leaves | Train, s | Score, s | Test AUC | Peak, MiB | Train x | Score x | Memory x |")
    print("| --- " * 8 + "|")
    for system in SYSTEMS:
        ratios = (
            # The shell reports whole milliseconds, which may be none on a small workload.
            median(train[system]) / max(median(train[OURS]), 0.001),
            median(score[system]) / max(median(score[OURS]), 0.001),
            peak[system] / peak[OURS],
        )
        cells = (
            system,
            with_spread(train[system]),
            with_spread(score[system]),
            f"{median(run.auc for run in runs[system]):.4f}",
            f"{peak[system] / 2**20:.0f}",
            *(f"{ratio:.2f}" for ratio in ratios),
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shell", type=Path, help="a gbdt-sql to use, instead of building the release one")
    parser.add_argument("--rows", type=int, default=1_000_000, help="rows scored; nine in ten are also trained on")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--leaves", type=int, nargs="+", default=[31, 255])
    args = parser.parse_args()
    if args.rows < 1000 or args.threads < 1 or args.repeats < 1 or min(args.leaves) < 2:
        parser.error("needs at least 1000 rows, 1 thread, 1 repeat and 2 leaves")

    versions = [f"{library} {peer_version(library)}" for library in peers.TRAINERS]
    executable = args.shell or shell.build()
    print(f"{processor()}, {args.threads} threads on {os.cpu_count()} logical CPUs")
    print(", ".join([f"{OURS} {shell.version(executable)}", *versions]))
    workload = workloads.dense(args.rows)
    print(f"dense: {workload.train_rows:,} training rows, {args.rows:,} scored, {peers.ROUNDS} rounds")
    print(f"Times are the median (least to most) of {args.repeats}. An x column is the row's figure over {OURS}'s.")
    print("Peak memory is a whole process's, which for the peers includes Python, NumPy and SciPy.")

    with tempfile.TemporaryDirectory() as directory:
        data = Path(directory)
        workload.write_parquet(data)
        workload.write_npy(data)
        del workload
        for leaves in args.leaves:
            compare(Job(executable, data, leaves, args.threads), args.repeats)


if __name__ == "__main__":
    main()
