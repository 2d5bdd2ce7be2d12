//! The kernels that need x86 instructions which the compiler does not choose by itself.

use std::arch::x86_64::*;
use std::hint::select_unpredictable;
use std::ops::Range;

use super::marks::SET_BITS;

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
pub(super) fn with_avx2<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt,avx512f,avx512bw,avx512dq,avx512vl")]
pub(super) fn with_avx512<R>(kernel: impl FnOnce() -> R) -> R {
    kernel()
}

/// Like `bytemuck::cast`, which lacks the 512-bit types without a feature that would rebuild Arrow.
#[inline(always)]
fn load512<T: bytemuck::Pod, const N: usize>(lanes: &[T; N]) -> __m512i {
    const { assert!(size_of::<[T; N]>() == 64) };
    // SAFETY: the array is 64 initialised bytes, and any bits make a vector.
    unsafe { lanes.as_ptr().cast::<__m512i>().read_unaligned() }
}

#[inline(always)]
fn store512<T: bytemuck::Pod, const N: usize>(lanes: &mut [T; N], vector: __m512i) {
    const { assert!(size_of::<[T; N]>() == 64) };
    // SAFETY: the array is 64 writable bytes, and any bits make a `T`.
    unsafe { lanes.as_mut_ptr().cast::<__m512i>().write_unaligned(vector) }
}

/// One level of `bin::Key::descend`. A permute looks up two registers' worth of the level at once, with no gather.
macro_rules! descend_avx512 {
    ($name:ident, $key:ty, $lanes:literal, $splat:ident, $permute:ident, $at_least:ident, $blend:ident,
     $greater:ident, $add:ident, $masked_add:ident) => {
        #[target_feature(enable = "avx512f")]
        pub(super) fn $name(level: &[$key], keys: &[$key], positions: &mut [$key]) {
            #[target_feature(enable = "avx512f")]
            fn among<const PAIRS: usize>(level: &[$key], keys: &[$key], positions: &mut [$key]) {
                let pairs: [_; PAIRS] =
                    *level.as_chunks::<$lanes>().0.as_chunks::<2>().0.first_chunk().expect("padded");
                for (keys, positions) in keys.as_chunks::<$lanes>().0.iter().zip(positions.as_chunks_mut::<$lanes>().0)
                {
                    let at = load512(positions);
                    let mut edges = $splat(0);
                    for (index, [low, high]) in pairs.iter().enumerate() {
                        let here = $at_least(at, $splat((index * 2 * $lanes) as $key));
                        edges = $blend(here, edges, $permute(load512(low), at, load512(high)));
                    }
                    let doubled = $add(at, at);
                    store512(positions, $masked_add(doubled, $greater(load512(keys), edges), doubled, $splat(1)));
                }
            }
            match level.len() / (2 * $lanes) {
                1 => among::<1>(level, keys, positions),
                2 => among::<2>(level, keys, positions),
                4 => among::<4>(level, keys, positions),
                _ => among::<8>(level, keys, positions),
            }
        }
    };
}
#[rustfmt::skip]
descend_avx512!(descend_i32_avx512, i32, 16, _mm512_set1_epi32, _mm512_permutex2var_epi32, _mm512_cmpge_epi32_mask,
    _mm512_mask_blend_epi32, _mm512_cmpgt_epi32_mask, _mm512_add_epi32, _mm512_mask_add_epi32);
#[rustfmt::skip]
descend_avx512!(descend_i64_avx512, i64, 8, _mm512_set1_epi64, _mm512_permutex2var_epi64, _mm512_cmpge_epi64_mask,
    _mm512_mask_blend_epi64, _mm512_cmpgt_epi64_mask, _mm512_add_epi64, _mm512_mask_add_epi64);

/// Adds to each row's sum the value at its code, tree after tree. Codes are below 32, so the values stay in registers.
#[target_feature(enable = "avx512f,avx512dq")]
pub(super) fn add_values_avx512<const TREES: usize, const ROWS: usize>(
    sums: &mut [f64],
    values: [&[f64; 256]; TREES],
    codes: [&[u8; ROWS]; TREES],
) {
    let tables: [[_; 4]; TREES] = values.map(|it| std::array::from_fn(|part| load512(&it.as_chunks::<8>().0[part])));
    let add = |sums: &mut [f64; 8], vector: usize| {
        let mut sum = _mm512_castsi512_pd(load512(sums));
        for (table, codes) in tables.iter().zip(codes) {
            let codes = _mm512_cvtepu8_epi64(_mm_cvtsi64_si128(i64::from_le_bytes(codes.as_chunks().0[vector])));
            let low = _mm512_permutex2var_epi64(table[0], codes, table[1]);
            let high = _mm512_permutex2var_epi64(table[2], codes, table[3]);
            let is_high = _mm512_movepi64_mask(_mm512_slli_epi64::<59>(codes));
            sum = _mm512_add_pd(sum, _mm512_castsi512_pd(_mm512_mask_blend_epi64(is_high, low, high)));
        }
        store512(sums, _mm512_castpd_si512(sum));
    };
    let (whole, rest) = sums.as_chunks_mut::<8>();
    whole.iter_mut().zip(0..ROWS / 8).for_each(|(sums, vector)| add(sums, vector));
    for (sum, row) in rest.iter_mut().zip(8 * whole.len()..) {
        *sum = (0..TREES).fold(*sum, |sum, tree| sum + values[tree][usize::from(codes[tree][row])]);
    }
}

/// Writes the rows of a word's set bits to the front of `room`, and anything after them. `base` is the first bit's row.
#[target_feature(enable = "avx512f,popcnt")]
#[inline]
pub(super) fn list_bits_avx512(word: u64, base: u32, room: &mut [u32; 64 + 8]) {
    let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    let mut rows = _mm512_add_epi32(lanes, _mm512_set1_epi32(base as i32));
    for start in [0, 16, 32, 48] {
        let before = (word & ((1 << start) - 1)).count_ones() as usize;
        let packed = _mm512_mask_compress_epi32(rows, (word >> start) as u16, rows);
        store512(room[before..].first_chunk_mut::<16>().expect("at most 48 come before"), packed);
        rows = _mm512_add_epi32(rows, _mm512_set1_epi32(16));
    }
}

/// A side is never longer than the rows dealt so far, so a whole vector fits after it.
const ROOM: &str = "each side has room for all the rows";

/// `partition::deal` for whole vectors of rows. Returns how many rows it dealt, and how many of them went left.
#[target_feature(enable = "avx512f,avx512bw,avx512vl,popcnt")]
pub(super) fn deal_avx512(rows: &[u32], goes_left: &[u8], left: &mut [u32], right: &mut [u32]) -> (usize, usize) {
    let (mut lefts, mut rights) = (0, 0);
    for (rows, flags) in rows.as_chunks::<16>().0.iter().zip(goes_left.as_chunks::<16>().0) {
        let (rows, flags): (_, __m128i) = (load512(rows), bytemuck::cast(*flags));
        let mask = _mm_test_epi8_mask(flags, flags);
        store512(left[lefts..].first_chunk_mut::<16>().expect(ROOM), _mm512_maskz_compress_epi32(mask, rows));
        store512(right[rights..].first_chunk_mut::<16>().expect(ROOM), _mm512_maskz_compress_epi32(!mask, rows));
        lefts += mask.count_ones() as usize;
        rights += mask.count_zeros() as usize;
    }
    (lefts + rights, lefts)
}

/// A stable partition of entries whose low 11 bits index the bits of `goes_left`. `spare` is 16 longer than they are.
#[target_feature(enable = "avx512f,bmi2,popcnt")]
pub(super) fn partition_by_bits_avx512(entries: &mut [u32], spare: &mut [u32], goes_left: &[u32; 64]) {
    let table: [_; 4] = std::array::from_fn(|part| load512(&goes_left.as_chunks::<16>().0[part]));
    let sides = |entries: __m512i| {
        let word = _mm512_srli_epi32::<5>(entries);
        let low = _mm512_permutex2var_epi32(table[0], word, table[1]);
        let high = _mm512_permutex2var_epi32(table[2], word, table[3]);
        let bits = _mm512_mask_blend_epi32(_mm512_test_epi32_mask(word, _mm512_set1_epi32(32)), low, high);
        _mm512_test_epi32_mask(_mm512_rorv_epi32(bits, entries), _mm512_set1_epi32(1))
    };
    assert!(spare.len() >= entries.len() + 16);
    let (length, all, spare) = (entries.len(), entries.as_mut_ptr().cast::<i32>(), spare.as_mut_ptr().cast::<i32>());
    let lanes_from = |start: usize| _bzhi_u32(0xFFFF, (length - start).min(16) as u32) as u16;
    let mut lefts = 0;
    // SAFETY: `lefts <= start < length`, and every access to the entries is masked to the `length - start` lanes that
    // follow `start`, or as many that follow `lefts`. A whole vector of `spare` starts below `length`.
    unsafe {
        for start in (0..length).step_by(16) {
            let lanes = lanes_from(start);
            let read = _mm512_maskz_loadu_epi32(lanes, all.add(start));
            let left = sides(read) & lanes;
            _mm512_mask_storeu_epi32(all.add(lefts), lanes, _mm512_mask_compress_epi32(read, left, read));
            _mm512_storeu_epi32(spare.add(start - lefts), _mm512_mask_compress_epi32(read, !left, read));
            lefts += left.count_ones() as usize;
        }
        for start in (lefts..length).step_by(16) {
            _mm512_mask_storeu_epi32(all.add(start), lanes_from(start), _mm512_loadu_epi32(spare.add(start - lefts)));
        }
    }
}

/// The same for `entries[..length]`, of which none indexes past `256 * PARTS`. Eight more entries must follow.
#[target_feature(enable = "avx2,popcnt")]
#[inline]
pub(super) fn partition_by_bits_avx2<const PARTS: usize>(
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

/// `Flat::scan`. The entries' gradients lie above `bin_mask`.
#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn flat_scan_avx2<const SPAN: bool>(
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

/// The same, two groups at a time. If `groups` is odd, the last half of a vector is left out.
#[target_feature(enable = "avx512f")]
#[inline]
pub(super) fn flat_scan_avx512<const SPAN: bool>(
    [here, next]: [&[[u32; 16]]; 2],
    [of_left, of_right]: [&[[f32; 16]]; 2],
    (groups, bin_mask): (usize, u32),
    total: i32,
    least: f32,
) -> (f32, Range<usize>) {
    let shift = _mm512_set1_epi32((u32::BITS - bin_mask.leading_zeros()) as i32);
    let (bin_mask, total) = (_mm512_set1_epi32(bin_mask as i32), _mm512_set1_ps(total as f32));
    let (zero, mut before, mut peaks) = (_mm512_setzero_si512(), _mm512_setzero_si512(), _mm512_setzero_ps());
    let mut span = groups..0;
    for (pair, (((here, next), of_left), of_right)) in here.iter().zip(next).zip(of_left).zip(of_right).enumerate() {
        let mut sums = _mm512_srav_epi32(load512(here), shift);
        sums = _mm512_add_epi32(sums, _mm512_alignr_epi32::<15>(sums, zero));
        sums = _mm512_add_epi32(sums, _mm512_alignr_epi32::<14>(sums, zero));
        sums = _mm512_add_epi32(sums, _mm512_alignr_epi32::<12>(sums, zero));
        sums = _mm512_add_epi32(sums, _mm512_alignr_epi32::<8>(sums, zero));
        sums = _mm512_add_epi32(sums, before);
        before = _mm512_permutexvar_epi32(_mm512_set1_epi32(15), sums);
        let left = _mm512_cvtepi32_ps(sums);
        let right = _mm512_sub_ps(total, left);
        let [left, right] = [(left, of_left), (right, of_right)]
            .map(|(side, weights)| _mm512_mul_ps(_mm512_mul_ps(side, side), _mm512_castsi512_ps(load512(weights))));
        let lanes = select_unpredictable(2 * pair + 1 < groups, 0xFFFF, 0xFF);
        let ends_bin = _mm512_mask_test_epi32_mask(lanes, _mm512_xor_si512(load512(here), load512(next)), bin_mask);
        let scores = _mm512_maskz_add_ps(ends_bin, left, right);
        if SPAN {
            let reached = _mm512_mask_cmp_ps_mask::<_CMP_GE_OQ>(lanes, scores, _mm512_set1_ps(least));
            let (first, last) = (2 * pair + usize::from(reached & 0xFF == 0), 2 * pair + usize::from(reached > 0xFF));
            span.start = select_unpredictable(reached != 0, span.start.min(first), span.start);
            span.end = select_unpredictable(reached != 0, last + 1, span.end);
        } else {
            peaks = _mm512_max_ps(peaks, scores);
        }
    }
    (_mm512_reduce_max_ps(peaks), span)
}

#[target_feature(enable = "avx2")]
#[inline]
pub(super) fn top_bits_avx2(bytes: &[u8; 64]) -> u64 {
    let [low, high]: [__m256i; 2] = bytemuck::cast(*bytes);
    u64::from(_mm256_movemask_epi8(low) as u32) | u64::from(_mm256_movemask_epi8(high) as u32) << 32
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
pub(super) fn deal_avx2(rows: &[u32], goes_left: &[u8], left: &mut [u32], right: &mut [u32]) -> (usize, usize) {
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
