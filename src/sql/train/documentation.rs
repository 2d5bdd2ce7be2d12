//! What `train_gbdt` and `gbdt_cv` say about themselves.

use datafusion::logical_expr::Documentation;
use datafusion_macros::user_doc;

use super::Learn;

#[user_doc(
    doc_section(label = "Training"),
    description = "An aggregate that trains a gradient-boosted model. With no options it picks the objective from the \
                   label, and the number of rounds from held-out rows. The same rows give the same model, byte for \
                   byte, in any order and on any device. No rows give NULL.",
    syntax_example = "train_gbdt(label, feature, ... [, options])",
    sql_example = r"```sql
SELECT origin, gbdt_id(train_gbdt(delayed, carrier, dest, distance, {num_iterations: 20, num_leaves: 15}))
FROM flights GROUP BY origin;
```",
    argument(
        name = "label",
        description = "A number, a boolean or a string. Rows where it is NULL or NaN are skipped."
    ),
    argument(name = "feature", description = "Columns, expressions, `*` or `t.*`, or one struct that names them."),
    argument(name = "options", description = "A struct of [options](training.md#options).")
)]
struct Train;

#[user_doc(
    doc_section(label = "Training"),
    description = "An aggregate that cross-validates every combination of the listed options, reading the rows once. It \
                   returns a list of `{options, metric, mean, stddev, scores, rounds}`, best first: see \
                   [tuning](training.md#cross-validation).",
    syntax_example = "gbdt_cv(label, feature, ... [, options])",
    sql_example = r"```sql
SELECT unnest(gbdt_cv(delayed, carrier, dest, distance, {folds: 3, num_iterations: 20, num_leaves: [4, 16], metric: 'auc'}))
FROM flights;
```",
    argument(name = "label", description = "As for `train_gbdt`."),
    argument(name = "feature", description = "As for `train_gbdt`."),
    argument(
        name = "options",
        description = "Those of `train_gbdt`, any numeric one of which may be a list of values, and `folds` (default 5)."
    )
)]
struct CrossValidate;

pub(super) fn of(function: Learn) -> Option<&'static Documentation> {
    match function {
        Learn::Train => Train.doc(),
        Learn::CrossValidate => CrossValidate.doc(),
    }
}
