//! Building `stand_in_cuda.cpp`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// The directory of a `libcuda.so` that runs the kernels on the CPU.
pub static STAND_IN: LazyLock<PathBuf> = LazyLock::new(|| {
    let (root, out) = (Path::new(env!("CARGO_MANIFEST_DIR")), Path::new(env!("CARGO_TARGET_TMPDIR")).join("stand-in"));
    std::fs::create_dir_all(&out).unwrap();
    let order = std::fs::read_to_string(root.join("kernels/ORDER")).unwrap();
    let includes: Vec<_> = order.lines().map(|file| format!("#include \"{file}\"\n")).collect();
    std::fs::write(out.join("kernels.h"), includes.concat()).unwrap();
    let compiled = Command::new("g++")
        .args(["-std=c++17", "-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-ffp-contract=off", "-fno-strict-aliasing"])
        .args(["-U_FORTIFY_SOURCE", "-Icuda", "-Ikernels", "tests/devices/stand_in_cuda.cpp", "-I"])
        .args([&out, Path::new("-o"), &out.join("libcuda.so")])
        .current_dir(root)
        .status();
    assert!(compiled.expect("g++ is installed").success());
    out
});
