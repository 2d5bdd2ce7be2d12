import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from datafusion import SessionConfig, SessionContext

import datafusion_gbdt as gbdt

REPOSITORY = Path(__file__).resolve().parents[2]


@pytest.fixture
def repository():
    return REPOSITORY


@pytest.fixture
def rows():
    """`a` and `b` have one type and different effects, so swapping them changes every score."""
    ids = range(600)
    a, b = [i * 37 % 101 for i in ids], [i * i % 53 for i in ids]
    city = [["Oslo", "Rome", None, "a city with a long name"][i % 4] for i in ids]
    y = [3.0 * x - z + 20 * (place == "Rome") for x, z, place in zip(a, b, city, strict=True)]
    return pa.table({"id": ids, "g": [i % 3 for i in ids], "a": a, "b": b, "city": city, "y": y})


@pytest.fixture
def ctx(rows):
    """A session with the table `t`, in several partitions of several batches."""
    session = SessionContext(SessionConfig().with_target_partitions(3).with_information_schema(True))
    gbdt.register(session)
    batches = rows.to_batches(max_chunksize=100)
    session.register_record_batches("t", [batches[:2], batches[2:]])
    return session


@pytest.fixture
def model(ctx):
    """Also the table `m`."""
    gbdt.sql(ctx, "CREATE TABLE m AS SELECT train_gbdt(y, a, b, city, {num_iterations: 5}) AS model FROM t")
    return gbdt.Model(ctx.table("m"))


@pytest.fixture
def shell(rows, tmp_path):
    """The rows that `gbdt-sql` gives for a statement, with the same table `t`."""
    pq.write_table(rows, tmp_path / "t.parquet")
    program = os.environ.get("GBDT_SQL", REPOSITORY / "target/debug/gbdt-sql")

    def run(text):
        script = f"CREATE TABLE t AS SELECT * FROM 't.parquet'; {text}"
        command = [Path(program).resolve(), "-q", "--format", "json", "-c", script]
        return json.loads(subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, check=True).stdout)

    return run


@pytest.fixture
def python(tmp_path):
    """Runs a program in a new interpreter, which must end well and write nothing to standard error."""

    def run(program, **environment):
        command = [sys.executable, "-c", program]
        done = subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True, timeout=600
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    return run
