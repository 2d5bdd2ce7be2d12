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

/// The size of a core's first-level data cache. Other makers' processors give 0.
pub(super) fn amd_first_level_bytes() -> usize {
    #[cfg(target_arch = "x86_64")]
    return (std::arch::x86_64::__cpuid(0x8000_0005).ecx as usize >> 24) << 10;
    #[cfg(not(target_arch = "x86_64"))]
    0
}

/// Into the second-level cache, since the first is full of histogram cells.
#[inline(always)]
pub(crate) fn prefetch<T>(slice: &[T], index: usize) {
    prefetch_into::<T, false>(slice.as_ptr().wrapping_add(index));
}

/// The first two kilobytes. The processor finds the rest by itself.
#[inline(always)]
pub(super) fn prefetch_start<T>(slice: &[T]) {
    let lines = (0..size_of_val(slice).min(2 << 10)).step_by(super::CACHE_LINE);
    lines.for_each(|line| prefetch_into::<T, false>(slice.as_ptr().wrapping_byte_add(line)));
}

/// Into the first-level cache, for what is read within a few steps.
#[inline(always)]
pub(super) fn prefetch_near<T>(slice: &[T], index: usize) {
    prefetch_into::<T, true>(slice.as_ptr().wrapping_add(index));
}

/// For what is soon written. A store to a line that other cores may hold would hold up all the stores behind it.
#[inline(always)]
pub(super) fn prefetch_to_write<T>(slice: &[T], index: usize) {
    let address = slice.as_ptr().wrapping_add(index);
    // SAFETY: a prefetch never faults, whatever the address. The few x86-64 processors that lack this one skip it.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    // SAFETY: a prefetch never faults, whatever the address, and touches no register or memory.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

#[inline(always)]
fn prefetch_into<T, const FIRST_LEVEL: bool>(address: *const T) {
    // SAFETY: SSE is part of x86-64, and a prefetch never faults, whatever the address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};
        match FIRST_LEVEL {
            true => _mm_prefetch::<_MM_HINT_T0>(address.cast()),
            false => _mm_prefetch::<_MM_HINT_T1>(address.cast()),
        }
    }
    // SAFETY: a prefetch never faults, whatever the address, and touches no register or memory.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        use std::arch::asm;
        match FIRST_LEVEL {
            true => asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)),
            false => asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)),
        }
    }
    let _ = address;
}
