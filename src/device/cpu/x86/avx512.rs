//! Kernels for AVX-512.

use std::arch::x86_64::*;
use std::hint::select_unpredictable;
use std::ops::Range;

use super::ROOM;

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt,avx512f,avx512bw,avx512dq,avx512vl")]
pub(in super::super) fn with_avx512<R>(kernel: impl FnOnce() -> R) -> R {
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

/// `Ceiling::passing`. A left side is a threshold's totals less `left`, and a right side is `right` less them.
#[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
#[inline]
pub(in super::super) fn passing_avx512(
    gradients: &[[i64; 8]],
    hessians: &[[i64; 8]],
    left: [i64; 2],
    right: [i64; 2],
    bar: f64,
) -> u32 {
    let (mut masks, bar) = ([0_u8; 32], _mm512_set1_pd(bar));
    let sides = |totals, part: usize| {
        let left = _mm512_sub_epi64(load512(totals), _mm512_set1_epi64(left[part]));
        let right = _mm512_sub_epi64(_mm512_set1_epi64(right[part]), load512(totals));
        [_mm512_cvtepi64_pd(left), _mm512_cvtepi64_pd(right)]
    };
    for (mask, (gradients, hessians)) in masks.iter_mut().zip(gradients.iter().zip(hessians)) {
        let ([left, right], [a, b]) = (sides(gradients, 0), sides(hessians, 1));
        let lacking = _mm512_mul_pd(_mm512_sub_pd(_mm512_mul_pd(bar, a), _mm512_mul_pd(left, left)), b);
        *mask = _mm512_cmp_pd_mask::<_CMP_LT_OQ>(lacking, _mm512_mul_pd(_mm512_mul_pd(right, right), a));
    }
    _mm256_test_epi8_mask(bytemuck::cast(masks), bytemuck::cast(masks))
}

/// One level of `bin::Key::descend`. A permute looks up two registers' worth of the level at once, with no gather.
macro_rules! descend_avx512 {
    ($name:ident, $key:ty, $lanes:literal, $splat:ident, $permute:ident, $at_least:ident, $blend:ident,
     $greater:ident, $add:ident, $masked_add:ident) => {
        #[target_feature(enable = "avx512f")]
        pub(in super::super) fn $name(level: &[$key], keys: &[$key], positions: &mut [$key]) {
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
pub(in super::super) fn add_values_avx512<const TREES: usize, const ROWS: usize>(
    sums: &mut [[f64; 8]],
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
    sums.iter_mut().zip(0..ROWS / 8).for_each(|(sums, vector)| add(sums, vector));
}

/// Writes the rows of a word's set bits to the front of `room`, and anything after them. `base` is the first bit's row.
#[target_feature(enable = "avx512f,popcnt")]
#[inline]
pub(in super::super) fn list_bits_avx512(word: u64, base: u32, room: &mut [u32; 64 + 8]) {
    let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    let mut rows = _mm512_add_epi32(lanes, _mm512_set1_epi32(base as i32));
    for start in [0, 16, 32, 48] {
        let before = (word & ((1 << start) - 1)).count_ones() as usize;
        let packed = _mm512_mask_compress_epi32(rows, (word >> start) as u16, rows);
        store512(room[before..].first_chunk_mut::<16>().expect("at most 48 come before"), packed);
        rows = _mm512_add_epi32(rows, _mm512_set1_epi32(16));
    }
}

/// `marks::list`, for as long as there is room for 64 rows. Each word writes `SURE` vectors of them, whether or not it
/// has as many. Returns how many words and rows it has listed.
#[target_feature(enable = "avx512f,avx512bw,avx512vbmi2,popcnt")]
pub(in super::super) fn list_vbmi2<const SURE: usize>(words: &[u64], first_row: usize, rows: &mut [u32]) -> [usize; 2] {
    let places = load512::<u8, 64>(&std::array::from_fn(|place| place as u8));
    let (mut base, mut listed) = (_mm512_set1_epi32(first_row as i32), 0);
    for (index, &word) in words.iter().enumerate() {
        let Some(room) = rows[listed..].first_chunk_mut::<64>() else { return [index, listed] };
        let (mut packed, count) = (_mm512_mask_compress_epi8(places, word, places), word.count_ones() as usize);
        for (vector, room) in room.as_chunks_mut::<16>().0.iter_mut().enumerate() {
            if vector >= SURE && count <= 16 * vector {
                break;
            }
            store512(room, _mm512_add_epi32(base, _mm512_cvtepu8_epi32(_mm512_castsi512_si128(packed))));
            packed = _mm512_alignr_epi32::<4>(packed, packed);
        }
        (base, listed) = (_mm512_add_epi32(base, _mm512_set1_epi32(64)), listed + count);
    }
    [words.len(), listed]
}

/// `partition::deal` for whole vectors of rows. Returns how many rows it dealt, and how many of them went left.
#[target_feature(enable = "avx512f,avx512bw,avx512vl,popcnt")]
pub(in super::super) fn deal_avx512(
    rows: &[u32],
    goes_left: &[u8],
    left: &mut [u32],
    right: &mut [u32],
) -> (usize, usize) {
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

/// A stable partition of entries whose low 11 bits index the first `ROWS` bits of `goes_left`. `spare` is 16
/// longer than they are.
#[target_feature(enable = "avx512f,bmi2,popcnt")]
pub(in super::super) fn partition_by_bits_avx512<const ROWS: usize>(
    entries: &mut [u32],
    spare: &mut [u32],
    goes_left: &[u32; 64],
) {
    let part = |part: usize| load512(&goes_left.as_chunks::<16>().0[part]);
    let sides = |entries: __m512i| {
        let word = _mm512_srli_epi32::<5>(entries);
        let mut bits = _mm512_permutex2var_epi32(part(0), word, part(1));
        if ROWS > 1_024 {
            let is_high = _mm512_test_epi32_mask(word, _mm512_set1_epi32(32));
            bits = _mm512_mask_blend_epi32(is_high, bits, _mm512_permutex2var_epi32(part(2), word, part(3)));
        }
        _mm512_test_epi32_mask(_mm512_rorv_epi32(bits, entries), _mm512_set1_epi32(1))
    };
    assert!(spare.len() >= entries.len() + 16);
    let (length, all, spare) = (entries.len(), entries.as_mut_ptr().cast::<i32>(), spare.as_mut_ptr().cast::<i32>());
    let mut lefts = 0;
    // SAFETY: `lefts <= start <= length`, and every access to the entries is masked to the `length - start` lanes that
    // follow `start`, or as many that follow `lefts`. A whole vector of `spare` starts at or below `length`.
    unsafe {
        let mut deal = |start: usize, lanes: u16| {
            let read = _mm512_maskz_loadu_epi32(lanes, all.add(start));
            let left = sides(read) & lanes;
            _mm512_mask_storeu_epi32(all.add(lefts), lanes, _mm512_mask_compress_epi32(read, left, read));
            _mm512_storeu_epi32(spare.add(start - lefts), _mm512_mask_compress_epi32(read, !left, read));
            lefts += left.count_ones() as usize;
        };
        let last_lanes = |length: usize| _bzhi_u32(0xFFFF, length as u32 % 16) as u16;
        (0..length / 16).for_each(|vector| deal(16 * vector, 0xFFFF));
        deal(length / 16 * 16, last_lanes(length));
        let rights = length - lefts;
        let copy_back = |start: usize, lanes: u16| {
            _mm512_mask_storeu_epi32(all.add(lefts + start), lanes, _mm512_loadu_epi32(spare.add(start)));
        };
        (0..rights / 16).for_each(|vector| copy_back(16 * vector, 0xFFFF));
        copy_back(rights / 16 * 16, last_lanes(rights));
    }
}

/// `Flat::scan`, two groups at a time. If `groups` is odd, the last half of a vector is left out.
#[target_feature(enable = "avx512f")]
#[inline]
pub(in super::super) fn flat_scan_avx512<const SPAN: bool, const FEATURES: usize>(
    features: [[&[[u32; 16]]; 2]; FEATURES],
    [of_left, of_right]: [&[[f32; 16]]; 2],
    (groups, bin_mask): (usize, u32),
    total: i32,
    least: f32,
) -> ([f32; FEATURES], Range<usize>) {
    let shift = _mm512_set1_epi32((u32::BITS - bin_mask.leading_zeros()) as i32);
    let (bin_mask, total) = (_mm512_set1_epi32(bin_mask as i32), _mm512_set1_ps(total as f32));
    let zero = _mm512_setzero_si512();
    let (mut before, mut peaks, mut span) = ([zero; FEATURES], [_mm512_setzero_ps(); FEATURES], groups..0);
    for (pair, (of_left, of_right)) in of_left.iter().zip(of_right).enumerate() {
        let (of_left, of_right) = (_mm512_castsi512_ps(load512(of_left)), _mm512_castsi512_ps(load512(of_right)));
        let lanes = select_unpredictable(2 * pair + 1 < groups, 0xFFFF, 0xFF);
        for feature in 0..FEATURES {
            let (here, next) = (load512(&features[feature][0][pair]), load512(&features[feature][1][pair]));
            let mut sums = _mm512_srav_epi32(here, shift);
            sums = _mm512_add_epi32(sums, _mm512_alignr_epi32::<15>(sums, zero));
            sums = _mm512_add_epi32(sums, _mm512_alignr_epi32::<14>(sums, zero));
            sums = _mm512_add_epi32(sums, _mm512_alignr_epi32::<12>(sums, zero));
            sums = _mm512_add_epi32(sums, _mm512_alignr_epi32::<8>(sums, zero));
            sums = _mm512_add_epi32(sums, before[feature]);
            before[feature] = _mm512_permutexvar_epi32(_mm512_set1_epi32(15), sums);
            let left = _mm512_cvtepi32_ps(sums);
            let right = _mm512_sub_ps(total, left);
            let left = _mm512_mul_ps(_mm512_mul_ps(left, left), of_left);
            let right = _mm512_mul_ps(_mm512_mul_ps(right, right), of_right);
            let ends_bin = _mm512_mask_test_epi32_mask(lanes, _mm512_xor_si512(here, next), bin_mask);
            let scores = _mm512_maskz_add_ps(ends_bin, left, right);
            if SPAN {
                let reached = _mm512_mask_cmp_ps_mask::<_CMP_GE_OQ>(lanes, scores, _mm512_set1_ps(least));
                let (first, last) =
                    (2 * pair + usize::from(reached & 0xFF == 0), 2 * pair + usize::from(reached > 0xFF));
                span.start = select_unpredictable(reached != 0, span.start.min(first), span.start);
                span.end = select_unpredictable(reached != 0, span.end.max(last + 1), span.end);
            } else {
                peaks[feature] = _mm512_max_ps(peaks[feature], scores);
            }
        }
    }
    let mut highest = [0.0; FEATURES];
    for feature in 0..FEATURES {
        highest[feature] = _mm512_reduce_max_ps(peaks[feature]);
    }
    (highest, span)
}
