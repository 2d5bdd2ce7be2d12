//! Kernels for AVX2.

use std::arch::x86_64::*;
use std::hint::select_unpredictable;
use std::ops::Range;

use super::ROOM;
use crate::device::cpu::marks::SET_BITS;

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
pub(in super::super) fn with_avx2<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

/// Shuffles each part, and merges the results.
#[target_feature(enable = "avx2")]
#[inline]
pub(in super::super) fn pick_bytes_avx2(parts: &[[u8; 16]], shuffles: &[[u8; 16]]) -> [u8; 16] {
    use bytemuck::cast;
    let mut picked = _mm_setzero_si128();
    for (&part, &shuffle) in parts.iter().zip(shuffles) {
        picked = _mm_or_si128(picked, _mm_shuffle_epi8(cast(part), cast(shuffle)));
    }
    cast(picked)
}

/// Empties four cells at a time into the running totals of their first three lanes, and returns the last total.
#[target_feature(enable = "avx2")]
#[inline]
pub(in super::super) fn drain_wide_avx2(cells: &mut [[[i64; 4]; 4]], planes: [&mut [[i64; 4]]; 3]) -> [i64; 4] {
    use bytemuck::cast;
    let (mut running, [gradients, hessians, rows]) = (_mm256_setzero_si256(), planes);
    for (((cells, gradients), hessians), rows) in cells.iter_mut().zip(gradients).zip(hessians).zip(rows) {
        let [a, b, c, d]: [__m256i; 4] = cast(std::mem::take(cells));
        // Only one add waits for the last four cells.
        let (two, all) = (_mm256_add_epi64(a, b), _mm256_add_epi64(_mm256_add_epi64(a, b), _mm256_add_epi64(c, d)));
        let (a, b) = (_mm256_add_epi64(running, a), _mm256_add_epi64(running, two));
        let c = _mm256_add_epi64(b, c);
        running = _mm256_add_epi64(running, all);
        let evens = [_mm256_unpacklo_epi64(a, b), _mm256_unpacklo_epi64(c, running)];
        let odds = [_mm256_unpackhi_epi64(a, b), _mm256_unpackhi_epi64(c, running)];
        *gradients = cast(_mm256_permute2x128_si256::<0x20>(evens[0], evens[1]));
        *hessians = cast(_mm256_permute2x128_si256::<0x20>(odds[0], odds[1]));
        *rows = cast(_mm256_permute2x128_si256::<0x31>(evens[0], evens[1]));
    }
    cast(running)
}

/// `partition_by_bits_avx512` for `entries[..length]`, of which none indexes past `256 * PARTS`. Eight more
/// entries must follow.
#[target_feature(enable = "avx2,popcnt")]
#[inline]
pub(in super::super) fn partition_by_bits_avx2<const PARTS: usize>(
    entries: &mut [u32],
    length: usize,
    spare: &mut [u32],
    goes_left: &[u32; 64],
) {
    use bytemuck::cast;
    // The slicing makes sure of the room.
    let (following, spare): ([u32; 8], _) = (entries[length..length + 8].as_chunks().0[0], &mut spare[..length + 8]);
    let sides = |entries: __m256i| {
        let word = _mm256_srli_epi32::<5>(entries);
        let mut parts: [__m256; PARTS] = std::array::from_fn(|part| {
            cast(_mm256_permutevar8x32_epi32(cast(goes_left.as_chunks::<8>().0[part]), word))
        });
        for level in 0..PARTS.ilog2() {
            let is_odd = cast(_mm256_sllv_epi32(entries, _mm256_set1_epi32(23 - level as i32)));
            for part in 0..PARTS >> (level + 1) {
                parts[part] = _mm256_blendv_ps(parts[2 * part], parts[2 * part + 1], is_odd);
            }
        }
        let bit_to_top = _mm256_andnot_si256(entries, _mm256_set1_epi32(31));
        _mm256_movemask_ps(cast(_mm256_sllv_epi32(cast(parts[0]), bit_to_top))) as u8
    };
    let (all, rights, mut lefts) = (entries.as_mut_ptr(), spare.as_mut_ptr(), 0);
    // SAFETY: `lefts <= start <= length`, so no vector starts past `length`, and both slices go on for eight more.
    unsafe {
        let mut deal = |start: usize, lanes: u8| {
            let read = _mm256_loadu_si256(all.add(start).cast());
            let packed = |mask: u8| _mm256_permutevar8x32_epi32(read, cast(SET_BITS[usize::from(mask)]));
            let left = sides(read) & lanes;
            _mm256_storeu_si256(all.add(lefts).cast(), packed(left));
            _mm256_storeu_si256(rights.add(start - lefts).cast(), packed(!left));
            lefts += left.count_ones() as usize;
        };
        (0..length / 8).for_each(|vector| deal(8 * vector, u8::MAX));
        deal(length / 8 * 8, (1 << (length % 8)) - 1);
    }
    entries[lefts..length].copy_from_slice(&spare[..length - lefts]);
    entries[length..length + 8].copy_from_slice(&following);
}

/// `Flat::scan_one`. The entries' gradients lie above `bin_mask`.
#[target_feature(enable = "avx2")]
#[inline]
pub(in super::super) fn flat_scan_avx2<const SPAN: bool>(
    [here, next]: [&[[u32; 8]]; 2],
    [of_left, of_right]: [&[[f32; 8]]; 2],
    bin_mask: u32,
    total: i32,
    least: f32,
) -> (f32, Range<usize>) {
    use bytemuck::cast;
    let shift = _mm256_set1_epi32((u32::BITS - bin_mask.leading_zeros()) as i32);
    let (bin_mask, total) = (_mm256_set1_epi32(bin_mask as i32), _mm256_set1_ps(total as f32));
    let (mut before, mut peaks) = (_mm256_setzero_si256(), _mm256_setzero_ps());
    let mut span = here.len()..0;
    for (group, (((&here, &next), &of_left), &of_right)) in here.iter().zip(next).zip(of_left).zip(of_right).enumerate()
    {
        let mut sums = _mm256_srav_epi32(cast(here), shift);
        sums = _mm256_add_epi32(sums, _mm256_slli_si256::<4>(sums));
        sums = _mm256_add_epi32(sums, _mm256_slli_si256::<8>(sums));
        let halves = _mm256_shuffle_epi32::<0xFF>(sums);
        let swapped = _mm256_permute2x128_si256::<0x01>(halves, halves);
        let start = _mm256_add_epi32(before, _mm256_blend_epi32::<0x0F>(swapped, _mm256_setzero_si256()));
        before = _mm256_add_epi32(before, _mm256_add_epi32(halves, swapped));
        let left = _mm256_cvtepi32_ps(_mm256_add_epi32(sums, start));
        let right = _mm256_sub_ps(total, left);
        let [left, right] = [(left, of_left), (right, of_right)]
            .map(|(side, weights)| _mm256_mul_ps(_mm256_mul_ps(side, side), cast(weights)));
        let change = _mm256_and_si256(_mm256_xor_si256(cast(here), cast(next)), bin_mask);
        // Multiplying the bits by the sign of the change clears the scores that are inside a bin.
        let scores = cast(_mm256_sign_epi32(cast(_mm256_add_ps(left, right)), change));
        if SPAN {
            let is_reached = _mm256_movemask_ps(_mm256_cmp_ps::<_CMP_GE_OQ>(scores, _mm256_set1_ps(least))) != 0;
            span.start = select_unpredictable(is_reached, span.start.min(group), span.start);
            span.end = select_unpredictable(is_reached, group + 1, span.end);
        } else {
            peaks = _mm256_max_ps(peaks, scores);
        }
    }
    peaks = _mm256_max_ps(peaks, _mm256_permute2f128_ps::<0x01>(peaks, peaks));
    peaks = _mm256_max_ps(peaks, _mm256_permute_ps::<0x4E>(peaks));
    (_mm256_cvtss_f32(_mm256_max_ps(peaks, _mm256_permute_ps::<0xB1>(peaks))), span)
}

#[target_feature(enable = "avx2")]
#[inline]
pub(in super::super) fn top_bits_avx2(bytes: &[u8; 64]) -> u64 {
    let [low, high]: [__m256i; 2] = bytemuck::cast(*bytes);
    u64::from(_mm256_movemask_epi8(low) as u32) | u64::from(_mm256_movemask_epi8(high) as u32) << 32
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
pub(in super::super) fn deal_avx2(
    rows: &[u32],
    goes_left: &[u8],
    left: &mut [u32],
    right: &mut [u32],
) -> (usize, usize) {
    use bytemuck::cast;
    let (mut lefts, mut rights) = (0, 0);
    for (rows, flags) in rows.as_chunks::<8>().0.iter().zip(goes_left.as_chunks::<8>().0) {
        // The product moves the low bit of each byte into the top byte.
        let mask = (u64::from_le_bytes(*flags).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
        let packed = |mask: u8| cast(_mm256_permutevar8x32_epi32(cast(*rows), cast(SET_BITS[usize::from(mask)])));
        *left[lefts..].first_chunk_mut::<8>().expect(ROOM) = packed(mask);
        *right[rights..].first_chunk_mut::<8>().expect(ROOM) = packed(!mask);
        lefts += mask.count_ones() as usize;
        rights += mask.count_zeros() as usize;
    }
    (lefts + rights, lefts)
}
