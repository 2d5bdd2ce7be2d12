//! Gradients and hessians for a block of rows, and their magnitudes.

use std::ops::Range;

use crate::device::Problem;
use crate::objective::fixed::{Magnitudes, store};
use crate::objective::math::{exp, exp_each, greater};
use crate::objective::{Labels, Loss, Pointwise, softmax_derivatives, softmax_redundancy};
use crate::pages::Slab;

/// Small enough that a block's scores and derivatives stay in the first-level cache.
const BLOCK: usize = 512;
static ONES: [f64; BLOCK] = [1.0; BLOCK];

/// Fills `derivatives`, which has for each output the part that belongs to `rows`, which start at a multiple of 64.
/// Hessians, if they are stored, alternate with gradients, so that one cache miss fetches both.
#[inline(always)]
pub(super) fn compute(
    problem: &Problem,
    scores: &[Slab<f64>],
    rows: Range<usize>,
    derivatives: &mut [&mut [f32]],
) -> Vec<[Magnitudes; 2]> {
    let stride = 1 + usize::from(problem.stores_hessians());
    let [gradient_scale, hessian_scale] = problem.prescale;
    let mut magnitudes = vec![[Magnitudes::default(); 2]; scores.len()];
    let mut probabilities = Vec::new();
    let (mut class_numbers, mut odds) = ([0.0; BLOCK], [0.0; BLOCK]);
    for start in rows.clone().step_by(BLOCK) {
        let block = start..rows.end.min(start + BLOCK);
        let labels = match &problem.target.labels {
            Labels::Values(values) => &values[block.clone()],
            Labels::Classes(classes) => {
                classes.read_as_doubles(start, &mut class_numbers);
                &class_numbers[..]
            }
        };
        let weights = problem.target.weights.as_ref().map_or(&ONES[..], |weights| &weights[block.clone()]);
        if matches!(problem.loss, Loss::Softmax) {
            softmax(scores, block.clone(), &mut probabilities);
        }
        for (output, derivatives) in derivatives.iter_mut().enumerate() {
            let stored = &mut derivatives[(start - rows.start) * stride..][..block.len() * stride];
            let inputs = match &problem.loss {
                Loss::Softmax => &probabilities[output * block.len()..][..block.len()],
                Loss::Logistic { slope, outputs } => {
                    let (slope, logistic, odds) = (*slope, outputs[output], &mut odds[..block.len()]);
                    for ((odds, &score), &label) in odds.iter_mut().zip(&scores[output][block.clone()]).zip(labels) {
                        *odds = logistic.log_odds(slope, score, label);
                    }
                    exp_each(odds);
                    odds
                }
                _ => &scores[output][block.clone()],
            };
            macro_rules! fill {
                (|$input:ident, $label:ident, $weight:ident| $derivatives:expr) => {
                    let pairs = stored.as_chunks_mut::<2>().0.iter_mut();
                    for (((pair, &$input), &$label), &$weight) in pairs.zip(inputs).zip(labels).zip(weights) {
                        let [gradient, hessian] = $derivatives;
                        *pair = [store(gradient * gradient_scale), store(hessian * hessian_scale)];
                    }
                };
            }
            match &problem.loss {
                Loss::Pointwise(Pointwise::Squared) if stride == 1 => {
                    for ((gradient, score), label) in stored.iter_mut().zip(inputs).zip(labels) {
                        *gradient = store((score - label) * gradient_scale);
                    }
                }
                &Loss::Pointwise(loss) if stride == 1 => {
                    for ((gradient, &score), &label) in stored.iter_mut().zip(inputs).zip(labels) {
                        *gradient = store(loss.derivatives(score, label)[0] * gradient_scale);
                    }
                }
                &Loss::Pointwise(loss) => {
                    // A loop for each loss, so that each can vectorise.
                    macro_rules! by_loss {
                        ($($kind:pat),*) => {
                            match loss {
                                $($kind => {
                                    fill!(|score, label, weight| {
                                        let [gradient, hessian] = loss.derivatives(score, label);
                                        [gradient * weight, hessian * weight]
                                    });
                                })*
                            }
                        };
                    }
                    use Pointwise::*;
                    by_loss!(Squared, Poisson, Gamma, Tweedie(_), CrossEntropy, _);
                }
                // `ranking` has filled them, since its rows depend on each other.
                Loss::Ranking(_) => {}
                Loss::Logistic { slope, outputs } => {
                    let (slope, logistic) = (*slope, outputs[output]);
                    fill!(|odds, label, weight| logistic.derivatives(slope, odds, label, weight));
                }
                Loss::Softmax => {
                    let (class, redundancy) = (output as f64, softmax_redundancy(scores.len()));
                    fill!(|share, label, weight| softmax_derivatives(share, label == class, weight, redundancy));
                }
            }
            let found = if stride == 1 { measure::<1>(stored) } else { measure::<2>(stored) };
            magnitudes[output] = [0, 1].map(|part| magnitudes[output][part].merge(found[part]));
        }
    }
    magnitudes
}

/// Each class's probabilities for the block, class after class.
#[inline(always)]
fn softmax(scores: &[Slab<f64>], block: Range<usize>, probabilities: &mut Vec<f64>) {
    let mut peaks = [f64::NEG_INFINITY; BLOCK];
    for scores in scores {
        for (peak, &score) in peaks.iter_mut().zip(&scores[block.clone()]) {
            *peak = greater(score, *peak);
        }
    }
    let mut totals = [0.0; BLOCK];
    probabilities.resize(scores.len() * block.len(), 0.0);
    for (shares, scores) in probabilities.chunks_mut(block.len()).zip(scores) {
        for (((share, score), peak), total) in
            shares.iter_mut().zip(&scores[block.clone()]).zip(&peaks).zip(&mut totals)
        {
            *share = exp(score - peak);
            *total += *share;
        }
    }
    for shares in probabilities.chunks_mut(block.len()) {
        for (share, total) in shares.iter_mut().zip(&totals) {
            *share /= total;
        }
    }
}

#[inline(always)]
fn measure<const STRIDE: usize>(stored: &[f32]) -> [Magnitudes; 2] {
    let (mut sums, mut counts, mut peaks) = ([0_u32; 2], [0_u32; 2], [0_u32; 2]);
    for row in stored.as_chunks::<STRIDE>().0 {
        for part in 0..STRIDE {
            let exponent = row[part].to_bits() >> 23 & 0xFF;
            sums[part] = sums[part].wrapping_add(exponent);
            counts[part] = counts[part].wrapping_add((exponent != 0).into());
            peaks[part] = peaks[part].max(exponent);
        }
    }
    [0, 1].map(|part| Magnitudes { exponent_sum: sums[part].into(), nonzero: counts[part], max_exponent: peaks[part] })
}
