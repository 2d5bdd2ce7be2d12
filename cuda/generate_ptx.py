"""Compiles the kernels with NVRTC into kernels.ptx, which the crate embeds so that users need only a driver.

With --check, writes nothing, and fails unless the committed PTX is current and the kernels also compile for sm_90.
With --usage, writes nothing, and prints the registers and spills that ptxas reports for an architecture.
"""

import argparse
import ctypes
import importlib.metadata
import sys
from pathlib import Path

CUDA = Path(__file__).resolve().parent
KERNELS = CUDA.parent / "kernels"
PTX = CUDA / "kernels.ptx"


def kernel_source() -> bytes:
    files = [CUDA / "prelude.h", *(KERNELS / name for name in (KERNELS / "ORDER").read_text().split())]
    return b"".join(b'#line 1 "%s"\n%s' % (file.name.encode(), file.read_bytes()) for file in files)


def load_nvrtc() -> ctypes.CDLL:
    package = importlib.metadata.distribution("nvidia-cuda-nvrtc-cu12")
    return ctypes.CDLL(str(package.locate_file("nvidia/cuda_nvrtc/lib/libnvrtc.so.12")))


def compile_for(nvrtc: ctypes.CDLL, architecture: str, verbose: bool = False) -> bytes:
    """The PTX, or if `verbose` the log of ptxas."""
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), kernel_source(), b"kernels.cu", 0, None, None)

    def output(kind: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{kind}Size")(program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{kind}")(program, text)
        return text.value

    # A fused multiply-add rounds once where the CPU rounds twice.
    options = [f"--gpu-architecture={architecture}".encode(), b"--fmad=false", *[b"--ptxas-options=-v"] * verbose]
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    if status != 0 or (output("ProgramLog") and not verbose):
        sys.exit(f"NVRTC for {architecture}:\n{output('ProgramLog').decode()}")
    return output("ProgramLog" if verbose else "PTX")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--usage", metavar="sm_90")
    args = parser.parse_args()
    nvrtc = load_nvrtc()
    if args.usage:
        print(compile_for(nvrtc, args.usage, verbose=True).decode())
        return
    ptx = compile_for(nvrtc, "compute_75")
    if not args.check:
        PTX.write_bytes(ptx)
        return
    for architecture in ("sm_75", "sm_90"):
        compile_for(nvrtc, architecture)
    if PTX.read_bytes() != ptx:
        sys.exit("cuda/kernels.ptx is stale: run cuda/generate_ptx.py")


if __name__ == "__main__":
    main()
