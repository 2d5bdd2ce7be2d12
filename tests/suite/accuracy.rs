//! The learner against one that is too simple to be wrong: floating point, no bins, every threshold tried.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array};

use crate::session::{batch, numbers, query, register, session};

#[derive(Clone, Copy, Default)]
struct Penalties {
    l1: f64,
    l2: f64,
    max_step: Option<f64>,
    smoothing: f64,
    min_gain: f64,
    max_depth: Option<usize>,
}

const LEAVES: usize = 8;
const MIN_ROWS: usize = 15;
const RATE: f64 = 0.5;

struct Naive<'a> {
    /// By feature, then by row. NaN is missing.
    features: &'a [Vec<f64>],
    derivatives: Vec<[f64; 2]>,
    penalties: Penalties,
}

#[derive(Clone)]
struct Leaf {
    rows: Vec<usize>,
    output: f64,
    score: f64,
    depth: usize,
}

impl Naive<'_> {
    fn leaf(&self, rows: Vec<usize>, parent: Option<&Leaf>) -> Leaf {
        let Penalties { l1, l2, max_step, smoothing, .. } = self.penalties;
        let [gradient, hessian] = [0, 1].map(|part| rows.iter().map(|&row| self.derivatives[row][part]).sum::<f64>());
        let gradient = gradient.signum() * (gradient.abs() - l1).max(0.0);
        let limit = max_step.unwrap_or(f64::INFINITY);
        let mut output = (-gradient / (hessian + l2)).clamp(-limit, limit);
        if let Some(parent) = parent {
            output += (parent.output - output) * smoothing / (rows.len() as f64 + smoothing);
        }
        let score = -2.0 * gradient * output - (hessian + l2) * output * output;
        Leaf { rows, output, score, depth: parent.map_or(0, |parent| parent.depth + 1) }
    }

    fn best_split(&self, leaf: &Leaf) -> Option<(f64, [Leaf; 2])> {
        let mut best = None;
        let mut best_gain = self.penalties.min_gain + 1e-9;
        for values in self.features.iter().filter(|_| Some(leaf.depth) != self.penalties.max_depth) {
            for (threshold, missing_left) in (-1..20).flat_map(|threshold| [(threshold, false), (threshold, true)]) {
                let goes_left =
                    |row: &&usize| values[**row] <= threshold.into() || (missing_left && values[**row].is_nan());
                let sides: [Vec<usize>; 2] = leaf.rows.iter().partition(goes_left).into();
                if sides.iter().all(|side| side.len() >= MIN_ROWS) {
                    let children = sides.map(|rows| self.leaf(rows, Some(leaf)));
                    let gain = children[0].score + children[1].score - leaf.score;
                    if gain > best_gain {
                        (best_gain, best) = (gain, Some((gain, children)));
                    }
                }
            }
        }
        best
    }

    fn add_tree(&self, margins: &mut [f64]) {
        let mut leaves = vec![self.leaf((0..margins.len()).collect(), None)];
        while leaves.len() < LEAVES {
            let splits = leaves.iter().enumerate().filter_map(|(index, leaf)| Some((index, self.best_split(leaf)?)));
            let Some((index, (_, children))) = splits.max_by(|a, b| a.1.0.total_cmp(&b.1.0)) else { break };
            leaves.splice(index..=index, children);
        }
        for leaf in leaves {
            leaf.rows.iter().for_each(|&row| margins[row] += RATE * leaf.output);
        }
    }
}

struct Case {
    options: &'static str,
    label: fn(f64) -> f64,
    outputs: usize,
    /// From a row's margins, the output, its label and its weight.
    derivatives: fn(&[f64], usize, f64, f64) -> [f64; 2],
    /// From the weighted mean of the label, or of being in the output's class.
    intercept: fn(f64) -> f64,
}

fn logistic(margin: f64, is_positive: bool, slope: f64, weight: f64) -> [f64; 2] {
    let probability = 1.0 / (1.0 + (-slope * margin).exp());
    [
        slope * (probability - f64::from(is_positive)) * weight,
        slope * slope * probability * (1.0 - probability) * weight,
    ]
}

fn logit(share: f64) -> f64 {
    (share / (1.0 - share)).ln()
}

const CASES: [Case; 5] = [
    Case {
        options: "objective: 'regression'",
        label: |signal| signal,
        outputs: 1,
        derivatives: |margins, _, label, weight| [(margins[0] - label) * weight, weight],
        intercept: |mean| mean,
    },
    Case {
        options: "sigmoid: 1.5, scale_pos_weight: 2",
        label: |signal| (signal > 3.0).into(),
        outputs: 1,
        derivatives: |margins, _, label, weight| logistic(margins[0], label == 1.0, 1.5, weight * (1.0 + label)),
        intercept: |share| logit(share) / 1.5,
    },
    Case {
        options: "boost_from_average: false, class_weight: {'0': 3}",
        label: |signal| (signal > 3.0).into(),
        outputs: 1,
        derivatives: |margins, _, label, weight| logistic(margins[0], label == 1.0, 1.0, weight * (3.0 - 2.0 * label)),
        intercept: |_| 0.0,
    },
    Case {
        options: "objective: 'multiclass'",
        label: |signal| (signal / 2.0).floor().clamp(0.0, 2.0),
        outputs: 3,
        derivatives: |margins, class, label, weight| {
            let probability = margins[class].exp() / margins.iter().map(|margin| margin.exp()).sum::<f64>();
            [
                (probability - f64::from(label == class as f64)) * weight,
                1.5 * probability * (1.0 - probability) * weight,
            ]
        },
        intercept: f64::ln,
    },
    Case {
        options: "objective: 'multiclassova'",
        label: |signal| (signal / 2.0).floor().clamp(0.0, 2.0),
        outputs: 3,
        derivatives: |margins, class, label, weight| logistic(margins[class], label == class as f64, 1.0, weight),
        intercept: logit,
    },
];

fn naive_margins(
    case: &Case,
    features: &[Vec<f64>],
    labels: &[f64],
    weights: &[f64],
    penalties: Penalties,
) -> Vec<f64> {
    let rows = || 0..labels.len();
    let intercept = |output: usize| {
        let value = |row: usize| if case.outputs == 1 { labels[row] } else { (labels[row] == output as f64).into() };
        (case.intercept)(rows().map(|row| value(row) * weights[row]).sum::<f64>() / weights.iter().sum::<f64>())
    };
    let mut margins: Vec<_> = (0..case.outputs).map(|output| vec![intercept(output); labels.len()]).collect();
    let by_row = |margins: &[Vec<f64>]| -> Vec<Vec<f64>> {
        rows().map(|row| margins.iter().map(|it| it[row]).collect()).collect()
    };
    for _ in 0..3 {
        let before = by_row(&margins);
        for (output, margins) in margins.iter_mut().enumerate() {
            let derivatives =
                rows().map(|row| (case.derivatives)(&before[row], output, labels[row], weights[row])).collect();
            Naive { features, derivatives, penalties }.add_tree(margins);
        }
    }
    by_row(&margins).concat()
}

/// Equal margins for every row mean equal splits and equal leaf values.
#[tokio::test]
async fn splits_and_leaf_values_match_a_naive_learner() {
    let ctx = session();
    query(&ctx, "SET datafusion.execution.target_partitions = 1").await;
    let mut random = fastrand::Rng::with_seed(4);
    let mut column = |missing: f64| -> Vec<f64> {
        (0..900).map(|_| if random.f64() < missing { f64::NAN } else { random.u8(..20).into() }).collect()
    };
    let features = [column(0.0), column(0.2), column(0.1)];
    let weights: Vec<_> = (0..900).map(|_| 0.5 + random.f64()).collect();
    let signal = |row: usize| {
        features[0][row] / 6.0 + (features[1][row] / 9.0).min(2.5) * (features[2][row] % 7.0).max(0.0) / 4.0
    };
    let signals: Vec<_> = (0..900).map(|row| signal(row) + 3.0 * random.f64() - 1.0).collect();
    let none = Penalties::default();
    for case in &CASES {
        let labels: Vec<_> = signals.iter().map(|&signal| (case.label)(signal)).collect();
        let columns = ["a", "b", "c", "y", "w"].into_iter().zip(features.iter().chain([&labels, &weights]));
        let columns = columns.map(|(name, values)| (name, Arc::new(Float64Array::from(values.clone())) as ArrayRef));
        register(&ctx, &batch(columns.collect()), 1, 900);
        let mut settings = vec![
            ("precision: 'wide'", none),
            ("lambda_l1: 2, max_depth: 3", Penalties { l1: 2.0, l2: 3.0, max_depth: Some(3), ..none }),
            ("path_smooth: 20, min_gain_to_split: 6", Penalties { smoothing: 20.0, min_gain: 6.0, ..none }),
            ("max_delta_step: 0.9", Penalties { max_step: Some(0.9), ..none }),
        ];
        // Narrow histograms estimate row counts from hessians, so the limit on rows must not be what decides.
        settings.extend(case.options.contains("regression").then_some(("precision: 'narrow'", none)));
        for (options, penalties) in settings {
            let l2 = penalties.l2;
            let sql = format!(
                "SELECT unnest(predict_gbdt_raw((SELECT train_gbdt(y, *, {{{}, {options}, weight: w, num_iterations: 3,
                   learning_rate: {RATE}, num_leaves: {LEAVES}, min_data_in_leaf: {MIN_ROWS}, lambda_l2: {l2}}})
                 FROM t), t.*)) FROM t",
                case.options
            );
            let (actual, expected) =
                (numbers(&ctx, &sql).await, naive_margins(case, &features, &labels, &weights, penalties));
            assert_eq!(actual.len(), expected.len());
            let worst = actual.iter().zip(&expected).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max);
            assert!(worst < 1e-6, "{}, {options}: off by {worst}", case.options);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_huge_label_or_weight_does_not_ruin_the_other_rows() {
    let ctx = session();
    for rows in [2_000, 40_000] {
        let create = format!(
            "CREATE OR REPLACE TABLE t AS SELECT value < 40 AS apart, value = 0 AS odd,
               CASE WHEN value < 40 THEN -1 ELSE value * 7919 % 101 END AS x,
               sin(value * 7919 % 101 / 8.0) AS y FROM range({rows})"
        );
        query(&ctx, &create).await;
        let huge = "CASE WHEN odd THEN 1e6 ELSE 1 END";
        // The huge label shares a leaf with its neighbours, so rows that can be split away from it are judged.
        for (label, weight, metric, limit) in [
            ("CASE WHEN odd THEN 1e6 ELSE y END", "1", "rmse(y, p)", 0.02),
            ("y", huge, "rmse(y, p)", 0.02),
            ("y > 0", huge, "log_loss(y > 0, p)", 0.02),
        ] {
            let model =
                format!("SELECT train_gbdt({label}, apart, x, {{weight: {weight}, num_iterations: 150}}) FROM t");
            let sql =
                format!("SELECT {metric} FROM (SELECT *, predict_gbdt(({model}), t.*) AS p FROM t) WHERE NOT apart");
            let loss = numbers(&ctx, &sql).await[0];
            assert!(loss < limit, "{rows} rows, label {label}, weight {weight}: {loss}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn labels_of_any_magnitude_fit_alike() {
    let ctx = session();
    for (scale, offset) in [("1e-60", "0"), ("1e90", "0"), ("1", "1e12")] {
        let sql = format!(
            "WITH t AS (SELECT value % 10 AS x, value % 10 % 4 * {scale} + {offset} AS y FROM range(1000))
             SELECT max(abs(predict_gbdt((SELECT train_gbdt(y, x, {{num_iterations: 100}}) FROM t), x) - y)) / {scale} FROM t"
        );
        let error = numbers(&ctx, &sql).await[0];
        assert!(error < 0.002, "scale {scale}, offset {offset}: {error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn learns_a_signal_in_thousands_of_categories() {
    let sql = "WITH t AS (SELECT 'level ' || (value % 3000) AS c, value % 3000 * 7919 % 13 < 5 AS y FROM range(90000))
               SELECT roc_auc(y, predict_gbdt((SELECT train_gbdt(y, c, {num_iterations: 20}) FROM t), c)) FROM t";
    let auc = numbers(&session(), sql).await[0];
    assert!(auc > 0.999, "{auc}");
}
