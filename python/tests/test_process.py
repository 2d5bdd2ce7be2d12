"""Living in someone else's process: Ctrl-C, logs, exit and CUDA."""

import logging
import subprocess

import pytest

import datafusion_gbdt as gbdt

SETUP = """
import datafusion, datafusion_gbdt as gbdt
from datafusion_gbdt import functions as g
ctx = datafusion.SessionContext()
gbdt.register(ctx)
ctx.sql('''CREATE TABLE t AS SELECT value * 7919 % 1009 / 9.0 AS y, value % 101 AS a, value * value % 997 AS b,
           value % 2 AS k FROM range(2000)''')
"""

# Ctrl-C comes once training has begun. If training went on, the process would never fall idle.
INTERRUPTED = """
import logging, os, signal, threading, time
once = threading.Lock()
class Interrupt(logging.Handler):
    def emit(self, record):
        if record.getMessage().startswith("binned") and once.acquire(blocking=False):
            os.kill(os.getpid(), signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
logging.getLogger("datafusion_gbdt").addHandler(Interrupt())
logging.getLogger("datafusion_gbdt").setLevel(logging.DEBUG)
try:
    {}
except KeyboardInterrupt:
    print("interrupted")
used = -1
while time.process_time() - used > 0.005:
    used = time.process_time()
    time.sleep(0.5)
print(ctx.sql("SHOW TABLES").filter("table_schema = 'public'").count(), gbdt.sql(ctx, "SHOW MODELS").count())
print(gbdt.Model(ctx.sql("SELECT train_gbdt(y, a, {{num_iterations: 2}}) FROM t")).describe()["trees"])
"""
ENDLESS = "{num_iterations: 1000000, num_leaves: 255, min_data_in_leaf: 1, learning_rate: 0.00001}"


@pytest.mark.parametrize(
    "training",
    [
        f'ctx.sql("SELECT train_gbdt(y, a, b, {ENDLESS}) FROM t").collect()',
        f'ctx.sql("CREATE TABLE m AS SELECT k, train_gbdt(y, a, b, {ENDLESS}) FROM t GROUP BY k")',
        f'gbdt.sql(ctx, "SELECT train_gbdt(y, *, {ENDLESS}) FROM t").to_pandas()',
        f'gbdt.sql(ctx, "CREATE TABLE m AS SELECT train_gbdt(y, *, {ENDLESS}) FROM t")',
        f'gbdt.sql(ctx, "CREATE MODEL m AS SELECT train_gbdt(y, *, {ENDLESS}) FROM t")',
    ],
)
def test_ctrl_c_stops_training_and_leaves_the_session_sound(python, training):
    assert python(SETUP + INTERRUPTED.format(training)).split() == ["interrupted", "1", "0", "2"]


def test_logs_reach_logging_whenever_they_are_turned_on(ctx, model, caplog):
    assert caplog.records == []
    with caplog.at_level(logging.DEBUG, "datafusion_gbdt"):
        gbdt.sql(ctx, "SELECT train_gbdt(y, a, {num_iterations: 2}) FROM t").collect()
    [record] = [it for it in caplog.records if it.getMessage().startswith("grew 2 trees")]
    assert (record.name.split(".")[0], record.levelname) == ("datafusion_gbdt", "DEBUG")


def test_exit_is_quiet_in_the_middle_of_a_scan(python):
    program = """
gbdt.sql(ctx, "CREATE MODEL m OPTIONS (label = y, num_iterations = 1) AS SELECT y, a FROM t")
ctx.sql("CREATE VIEW endless AS SELECT value AS a FROM range(1000000000000)")
unfinished = gbdt.sql(ctx, "SELECT predict_gbdt('m', a) FROM endless").execute_stream()
print(unfinished.next().to_pyarrow().num_columns)
"""
    assert python(SETUP + program) == "1\n"


@pytest.fixture
def stand_in_cuda(repository, tmp_path):
    """The directory of a `libcuda.so` that runs the kernels on the CPU."""
    order = (repository / "kernels/ORDER").read_text().split()
    (tmp_path / "kernels.h").write_text("".join(f'#include "{file}"\n' for file in order))
    flags = "-std=c++17 -O2 -shared -fPIC -Wl,-Bsymbolic -ffp-contract=off -fno-strict-aliasing -U_FORTIFY_SOURCE"
    sources = ["-Icuda", "-Ikernels", f"-I{tmp_path}", "tests/devices/stand_in_cuda.cpp"]
    subprocess.run(["g++", *flags.split(), *sources, "-o", tmp_path / "libcuda.so"], cwd=repository, check=True)
    return str(tmp_path)


def test_cuda_trains_and_scores_as_the_cpu_does(python, stand_in_cuda):
    program = """
def launches():
    return ctx.sql("SELECT kernel_launches AS n FROM gbdt_devices() WHERE device = 'cuda:0'").to_pylist()[0]["n"]
t, training = ctx.table("t"), "SELECT train_gbdt(y, a, b, {num_iterations: 2}) FROM t"
model = gbdt.Model(ctx.sql(training))
ways = {
    "bare training": lambda: gbdt.Model(ctx.sql(training)),
    "sql training": lambda: gbdt.Model(gbdt.sql(ctx, training)),
    "built training": lambda: gbdt.Model(t.aggregate([], [g.train_gbdt("y", ["a", "b"], num_iterations=2)])),
    "bare scoring": lambda: ctx.sql("SELECT predict_gbdt($m, {a: a, b: b}) AS p FROM t ORDER BY p",
                                    param_values={"m": bytes(model)}).to_pydict(),
    "sql scoring": lambda: gbdt.sql(ctx, "SELECT predict_gbdt($m, t.*) p FROM t ORDER BY p", {"m": model}).to_pydict(),
    "built scoring": lambda: t.select(g.predict_gbdt(model, ["a", "b"], ctx=ctx).alias("p")).sort("p").to_pydict(),
}
on_cpu = {name: way() for name, way in ways.items()}
gbdt.sql(ctx, "SET gbdt.device = 'cuda'")
for name, way in ways.items():
    before = launches()
    print(way() == on_cpu[name] and launches() > before or name)
"""
    assert python(SETUP + program, LD_LIBRARY_PATH=stand_in_cuda).splitlines() == ["True"] * 6


def test_an_absent_device_is_an_error(ctx, model):
    gbdt.sql(ctx, "SET gbdt.device = 'cuda:99'")
    for text in ["SELECT train_gbdt(y, a) FROM t", "SELECT predict_gbdt(model, {a: a, b: b, city: city}) FROM m, t"]:
        with pytest.raises(Exception, match="cuda"):
            ctx.sql(text).collect()
