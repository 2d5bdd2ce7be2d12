//! Instruction sets, chosen at run time.
//!
//! Most kernels are written once, as loops that the compiler can vectorise, and `Isa::run` compiles each for every
//! set. Rust never fuses or reorders floating-point operations, so all versions give the same bits.

use crate::error::{Result, input_err};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "x86_64")]
    Avx512,
}

/// Holding one proves that this CPU has the instruction set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Isa(Level);

impl Isa {
    /// From the slowest to the fastest.
    pub fn available() -> Vec<Self> {
        let mut levels = vec![Level::Portable];
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            let avx2 = has!("avx2") && has!("bmi1") && has!("bmi2") && has!("popcnt");
            let avx512 = avx2 && has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
            levels.extend(avx2.then_some(Level::Avx2).into_iter().chain(avx512.then_some(Level::Avx512)));
        }
        levels.into_iter().map(Self).collect()
    }

    pub fn best() -> Self {
        Self::available().pop().unwrap_or(Self(Level::Portable))
    }

    pub fn named(name: &str) -> Result<Self> {
        if name.eq_ignore_ascii_case("auto") {
            return Ok(Self::best());
        }
        match Self::available().into_iter().find(|isa| isa.name().eq_ignore_ascii_case(name)) {
            Some(isa) => Ok(isa),
            None => {
                let names = crate::error::list_names(Self::available().into_iter().map(Self::name));
                input_err!("this CPU has no instruction set '{name}'. Use 'auto', {names}")
            }
        }
    }

    pub fn name(self) -> &'static str {
        match self.0 {
            Level::Portable => "portable",
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => "avx2",
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => "avx512",
        }
    }

    pub(super) fn level(self) -> Level {
        self.0
    }

    /// Only code that is inlined into `kernel` gains: mark it, and all that it calls, `#[inline(always)]`.
    #[inline(always)]
    pub fn run<R>(self, kernel: impl FnOnce() -> R) -> R {
        match self.0 {
            Level::Portable => kernel(),
            // SAFETY: an `Isa` is only made by `available`, which detected these features.
            #[cfg(target_arch = "x86_64")]
            Level::Avx2 => unsafe { super::x86::with_avx2(kernel) },
            // SAFETY: as above.
            #[cfg(target_arch = "x86_64")]
            Level::Avx512 => unsafe { super::x86::with_avx512(kernel) },
        }
    }
}

/// Into the second-level cache, since the first is full of histogram cells.
#[inline(always)]
pub(crate) fn prefetch<T>(slice: &[T], index: usize) {
    let address = slice.as_ptr().wrapping_add(index);
    // SAFETY: SSE is part of x86-64, and a prefetch never faults, whatever the address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    // SAFETY: a prefetch never faults, whatever the address, and touches no register or memory.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}
