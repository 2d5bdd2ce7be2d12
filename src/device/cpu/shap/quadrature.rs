//! Gauss-Legendre rules on the interval from 0 to 1. With `n` points, one is exact up to degree `2 n - 1`.

use std::f64::consts::PI;

/// The first guess has two digits right, and each step doubles them.
const NEWTON_STEPS: usize = 5;

#[derive(Clone, Copy)]
pub(super) struct Point {
    pub at: f64,
    /// One less `at`.
    pub rest: f64,
    pub weight: f64,
}

pub(super) fn gauss_legendre(points: usize) -> Vec<Point> {
    let point = |index: usize| {
        let mut root = cosine(PI * (index as f64 + 0.75) / (points as f64 + 0.5));
        for _ in 0..NEWTON_STEPS {
            let (value, slope) = legendre(points, root);
            root -= value / slope;
        }
        let (at, rest, slope) = ((1.0 - root) / 2.0, (1.0 + root) / 2.0, legendre(points, root).1);
        Point { at, rest, weight: 1.0 / (4.0 * at * rest * slope * slope) }
    };
    (0..points).map(point).collect()
}

/// The Legendre polynomial of this degree and its derivative, between -1 and 1.
fn legendre(degree: usize, x: f64) -> (f64, f64) {
    let (mut previous, mut value) = (1.0, x);
    for n in (2..=degree).map(|n| n as f64) {
        (previous, value) = (value, ((2.0 * n - 1.0) * x * value - (n - 1.0) * previous) / n);
    }
    (value, degree as f64 * (previous - x * value) / ((1.0 - x) * (1.0 + x)))
}

/// For angles up to pi. A system's own cosine may differ in the last bit from another's.
fn cosine(angle: f64) -> f64 {
    (1..=16).rev().fold(1.0, |tail, term| 1.0 - tail * angle * angle / f64::from(2 * term * (2 * term - 1)))
}

#[cfg(test)]
mod tests {
    use super::gauss_legendre;

    #[test]
    fn powers_integrate_exactly() {
        for points in [1, 2, 3, 8, 33, 500] {
            let rule = gauss_legendre(points);
            for degree in [0, 1, points as i32, 2 * points as i32 - 1] {
                let integral: f64 = rule.iter().map(|point| point.weight * point.at.powi(degree)).sum();
                assert!((integral * f64::from(degree + 1) - 1.0).abs() < 1e-12, "{points} points, degree {degree}");
            }
        }
    }
}
