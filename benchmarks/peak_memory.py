"""Runs a command and prints its peak resident memory in bytes.

On Linux a child's peak starts from its parent's size, so a large benchmark must measure through this small process.
"""

import resource
import subprocess
import sys


def main() -> int:
    status = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=False).returncode
    unit = 1 if sys.platform == "darwin" else 1024
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * unit)
    return status


if __name__ == "__main__":
    sys.exit(main())
