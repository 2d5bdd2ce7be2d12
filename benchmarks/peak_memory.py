"""Runs a command, and prints its peak resident memory in bytes as the last line of standard error.

On Linux a child's peak starts from its parent's size, so a large benchmark must measure through this small process.
"""

import resource
import subprocess
import sys


def peak_bytes(who: int = resource.RUSAGE_SELF) -> int:
    return resource.getrusage(who).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> int:
    status = subprocess.run(sys.argv[1:], check=False).returncode
    print(f"Peak bytes: {peak_bytes(resource.RUSAGE_CHILDREN)}", file=sys.stderr)
    return status


if __name__ == "__main__":
    sys.exit(main())
