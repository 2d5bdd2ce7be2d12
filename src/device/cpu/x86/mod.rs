//! The kernels that need x86 instructions which the compiler does not choose by itself.

mod avx2;
mod avx512;

pub(super) use self::avx2::*;
pub(super) use self::avx512::*;

/// A side is never longer than the rows dealt so far, so a whole vector fits after it.
const ROOM: &str = "each side has room for all the rows";
