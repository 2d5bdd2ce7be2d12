//! Each metric's entry in the reference page.

use datafusion::logical_expr::Documentation;
use datafusion_macros::user_doc;

use super::Metric;

pub(super) fn of(metric: Metric) -> Option<&'static Documentation> {
    match metric {
        Metric::RocAuc => RocAuc.doc(),
        Metric::AveragePrecision => AveragePrecision.doc(),
        Metric::LogLoss => LogLoss.doc(),
        Metric::Rmse => Rmse.doc(),
        Metric::Mae => Mae.doc(),
        Metric::R2 => R2.doc(),
        Metric::Ndcg => Ndcg.doc(),
    }
}

#[user_doc(
    doc_section(label = "Metrics"),
    description = "The area under the ROC curve: the chance that a positive row outscores a negative one, with ties \
                   counting half. NULL unless both classes occur.",
    syntax_example = "roc_auc(label, prediction [, weight])",
    argument(name = "label", description = "A boolean, or 0 and 1. For a string, write `label = 'yes'`."),
    argument(name = "prediction", description = "A score. Only its order matters."),
    sql_example = "```sql
SELECT roc_auc(delayed, predict_gbdt((SELECT model FROM m), f.*)) FROM flights f;
```"
)]
struct RocAuc;

#[user_doc(
    doc_section(label = "Metrics"),
    description = "The area under the precision-recall curve, in steps: the mean, over the positive rows, of the \
                   precision among the rows that score at least as high. NULL without a positive row.",
    syntax_example = "average_precision(label, prediction [, weight])",
    argument(name = "label", description = "A boolean, or 0 and 1."),
    argument(name = "prediction", description = "A score. Only its order matters."),
    sql_example = "```sql
SELECT average_precision(delayed, predict_gbdt((SELECT model FROM m), f.*)) FROM flights f;
```"
)]
struct AveragePrecision;

#[user_doc(
    doc_section(label = "Metrics"),
    description = "The mean of minus the natural logarithm of the probability given to each row's label. \
                   Probabilities are clipped as in scikit-learn, so one of 0 costs 36.04.",
    syntax_example = "log_loss(label, prediction [, weight])",
    argument(name = "label", description = "A boolean, or 0 and 1. With a map, any class."),
    argument(
        name = "prediction",
        description = "The positive class's probability, or the map from `predict_gbdt_proba`."
    ),
    sql_example = "```sql
SELECT log_loss(delayed, predict_gbdt_proba((SELECT model FROM m), f.*)) FROM flights f;
```"
)]
struct LogLoss;

#[user_doc(
    doc_section(label = "Metrics"),
    description = "The square root of the mean squared error.",
    syntax_example = "rmse(label, prediction [, weight])",
    sql_example = "```sql
SELECT origin, rmse(arr_delay, 0) FROM flights GROUP BY origin;
```"
)]
struct Rmse;

#[user_doc(
    doc_section(label = "Metrics"),
    description = "The mean absolute error.",
    syntax_example = "mae(label, prediction [, weight])",
    sql_example = "```sql
SELECT mae(arr_delay, 0, distance) AS by_miles_flown FROM flights;
```"
)]
struct Mae;

#[user_doc(
    doc_section(label = "Metrics"),
    description = "One minus the mean squared error over the labels' variance: 1 is perfect, and 0 is no better than \
                   their mean. A large offset in the labels costs no precision. NULL for fewer than two rows. If all \
                   labels are equal, it is 1 for perfect predictions and otherwise 0, as in scikit-learn.",
    syntax_example = "r2_score(label, prediction [, weight])",
    sql_example = "```sql
SELECT r2_score(arr_delay, predict_gbdt(d.model, f.*))
FROM flights f, (SELECT train_gbdt(arr_delay, carrier, distance, {num_iterations: 10}) AS model FROM flights) d;
```"
)]
struct R2;

#[user_doc(
    doc_section(label = "Metrics"),
    description = "Normalised discounted cumulative gain of the rows of one query, from 0 to 1: group by the query, \
                   then average. A row gains 2^label - 1, divided by log2(1 + its rank). Rows with equal scores share \
                   their mean gain, as in scikit-learn. A query with nothing relevant scores 1.",
    syntax_example = "ndcg(label, prediction [, weight] [, {k: 10}])",
    argument(name = "label", description = "The row's relevance, from 0 to 255."),
    argument(name = "prediction", description = "A score. The highest ranks first."),
    argument(
        name = "weight",
        description = "Multiplies the row's gain. To weigh whole queries, weigh the average instead. A constant other \
                       than 1 fails, since it would cancel out."
    ),
    argument(name = "k", description = "How many of the top ranks count; all by default. Also written `k => 10`."),
    sql_example = "```sql
SELECT avg(score) FROM (
  SELECT ndcg(delayed, predict_gbdt((SELECT model FROM m), f.*), {k: 10}) AS score FROM flights f GROUP BY flight_date
);
```"
)]
struct Ndcg;
