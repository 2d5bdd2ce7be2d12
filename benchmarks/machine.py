"""Names the processor and the installed libraries, and notices other work on the machine."""

import os
import platform
import re
from functools import cache
from importlib import metadata
from pathlib import Path

distributions = cache(metadata.packages_distributions)


def cpuinfo(field: str) -> str | None:
    path = Path("/proc/cpuinfo")
    found = re.search(rf"^{field}\s*: (.+)$", path.read_text(), re.MULTILINE) if path.exists() else None
    return found[1] if found else None


def processor() -> str:
    name = cpuinfo("model name") or platform.processor() or platform.machine()
    flags = (cpuinfo("flags") or "").split()
    return name + (" (AVX-512)" if "avx512bw" in flags else " (AVX2)" if "avx2" in flags else "")


def others_cpu_seconds() -> float:
    """A running total of the CPU time of all but this process and its ended children. Always 0 outside Linux."""
    path = Path("/proc/stat")
    if not path.exists():
        return 0
    user, nice, system = map(int, path.read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


def version(library: str) -> str:
    # A library's distribution may have another name, such as xgboost-cpu.
    names = distributions().get(library)
    if not names:
        requirements = Path(__file__).with_name("requirements.txt")
        raise SystemExit(f"{library} is not installed: run pip install -r {requirements}")
    return metadata.version(names[0])
