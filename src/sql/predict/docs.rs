//! The reference text of the functions that score rows.

use datafusion::logical_expr::Documentation;
use datafusion_macros::user_doc;

use super::Predict;
use crate::predict::Output;

pub(super) fn of(function: &Predict) -> Option<&'static Documentation> {
    match function {
        Predict::Output(Output::Value) => ValueDoc.doc(),
        Predict::Output(Output::Class) => ClassDoc.doc(),
        Predict::Output(Output::Probabilities) => ProbabilitiesDoc.doc(),
        Predict::Output(Output::Margins) => MarginsDoc.doc(),
        Predict::Decisions => DecisionsDoc.doc(),
        Predict::Merged(Output::Value) => MergedValueDoc.doc(),
        Predict::Merged(Output::Class) => MergedClassDoc.doc(),
        Predict::Merged(Output::Probabilities) => MergedProbabilitiesDoc.doc(),
        Predict::Merged(Output::Margins) => MergedMarginsDoc.doc(),
        Predict::Shap => ShapDoc.doc(),
    }
}

#[user_doc(
    doc_section(label = "Predicting"),
    description = "A model's prediction as a `DOUBLE`: the value, the positive class's probability, or the ranking \
                   score. For a multiclass model, use `predict_gbdt_class` or `predict_gbdt_proba`. An unseen \
                   category counts as missing.",
    syntax_example = "predict_gbdt(model, feature[, ...])",
    sql_example = "```sql
SELECT f.carrier, f.dest, predict_gbdt((SELECT model FROM m), f.*) AS risk FROM flights f LIMIT 5;
```",
    argument(
        name = "model",
        description = "A model: a subquery, a column that may differ from row to row, a parameter, or the name of a \
                       stored model. NULL gives NULL."
    ),
    argument(
        name = "feature",
        description = "Columns, expressions, a wildcard or one struct. A wildcard or a struct binds by name, and \
                       extras are ignored. Plain arguments bind by name if they name every feature, and otherwise by \
                       position."
    )
)]
struct ValueDoc;

#[user_doc(
    doc_section(label = "Predicting"),
    description = "The likeliest label, spelled as `CAST(label AS VARCHAR)` spells it.",
    syntax_example = "predict_gbdt_class(model, feature[, ...])",
    sql_example = "```sql
SELECT f.delayed, predict_gbdt_class((SELECT model FROM m), f.*) AS guess FROM flights f LIMIT 5;
```",
    argument(name = "model", description = "As for `predict_gbdt`."),
    argument(name = "feature", description = "As for `predict_gbdt`.")
)]
struct ClassDoc;

#[user_doc(
    doc_section(label = "Predicting"),
    description = "A map from each label to its probability.",
    syntax_example = "predict_gbdt_proba(model, feature[, ...])",
    sql_example = "```sql
SELECT predict_gbdt_proba((SELECT model FROM m), f.*)['true'] AS risk FROM flights f LIMIT 5;
```",
    argument(name = "model", description = "As for `predict_gbdt`."),
    argument(name = "feature", description = "As for `predict_gbdt`.")
)]
struct ProbabilitiesDoc;

#[user_doc(
    doc_section(label = "Predicting"),
    description = "A list of margins, the sums of the trees before the link function: one for each class of a \
                   multiclass model, and otherwise just one.",
    syntax_example = "predict_gbdt_raw(model, feature[, ...])",
    sql_example = "```sql
SELECT predict_gbdt_raw((SELECT model FROM m), f.*)[1] AS log_odds FROM flights f LIMIT 5;
```",
    argument(name = "model", description = "As for `predict_gbdt`."),
    argument(name = "feature", description = "As for `predict_gbdt`.")
)]
struct MarginsDoc;

#[user_doc(
    doc_section(label = "Explaining"),
    description = "Each feature's share in a row's prediction, by exact path-dependent TreeSHAP: a list of `{class, \
                   feature, contribution}`. The base value has a NULL `feature`, and each output's entries add up to \
                   its margin. `class` is NULL for a model that has no classes.",
    syntax_example = "gbdt_shap(model, feature[, ...])",
    sql_example = "```sql
SELECT unnest(part)
FROM (SELECT unnest(gbdt_shap((SELECT model FROM m), f.*)) AS part FROM (SELECT * FROM flights LIMIT 1) f);
```",
    argument(name = "model", description = "As for `predict_gbdt`."),
    argument(name = "feature", description = "As for `predict_gbdt`.")
)]
struct ShapDoc;

#[user_doc(
    doc_section(label = "Predicting from split columns"),
    description = "Which way each of a model's splits on the given features sends a row, as a binary value for \
                   `predict_gbdt_merged`. It takes two bits for each split of the model.",
    syntax_example = "gbdt_decisions(model, feature[, ...])",
    sql_example = "```sql
SELECT gbdt_decisions((SELECT model FROM m), origin, dest, distance) IS NOT NULL AS decided FROM flights LIMIT 5;
```",
    argument(name = "model", description = "As for `predict_gbdt`."),
    argument(
        name = "feature",
        description = "Some of the model's features, which bind by name. A wildcard or a struct may hold other \
                       columns too."
    )
)]
struct DecisionsDoc;

#[user_doc(
    doc_section(label = "Predicting from split columns"),
    description = "What `predict_gbdt` gives, from the `gbdt_decisions` of holders that between them have every \
                   feature. A feature that nobody supplied, and bits from another model, are errors.",
    syntax_example = "predict_gbdt_merged(model, bits[, ...])",
    sql_example = "```sql
SELECT predict_gbdt_merged(
  model, gbdt_decisions(model, carrier, flight_date), gbdt_decisions(model, origin, dest, distance)
) AS merged FROM m, flights LIMIT 5;
```",
    argument(name = "model", description = "As for `predict_gbdt`."),
    argument(
        name = "bits",
        description = "The results of `gbdt_decisions` for one row. If any is NULL, so is the result."
    )
)]
struct MergedValueDoc;

#[user_doc(
    doc_section(label = "Predicting from split columns"),
    description = "What `predict_gbdt_class` gives, from the arguments of `predict_gbdt_merged`.",
    syntax_example = "predict_gbdt_merged_class(model, bits[, ...])",
    sql_example = "```sql
SELECT predict_gbdt_merged_class(
  model, gbdt_decisions(model, carrier, flight_date), gbdt_decisions(model, origin, dest, distance)
) AS merged FROM m, flights LIMIT 5;
```",
    argument(name = "model", description = "As for `predict_gbdt`."),
    argument(name = "bits", description = "As for `predict_gbdt_merged`.")
)]
struct MergedClassDoc;

#[user_doc(
    doc_section(label = "Predicting from split columns"),
    description = "What `predict_gbdt_proba` gives, from the arguments of `predict_gbdt_merged`.",
    syntax_example = "predict_gbdt_merged_proba(model, bits[, ...])",
    sql_example = "```sql
SELECT predict_gbdt_merged_proba(
  model, gbdt_decisions(model, carrier, flight_date), gbdt_decisions(model, origin, dest, distance)
) AS merged FROM m, flights LIMIT 5;
```",
    argument(name = "model", description = "As for `predict_gbdt`."),
    argument(name = "bits", description = "As for `predict_gbdt_merged`.")
)]
struct MergedProbabilitiesDoc;

#[user_doc(
    doc_section(label = "Predicting from split columns"),
    description = "What `predict_gbdt_raw` gives, from the arguments of `predict_gbdt_merged`.",
    syntax_example = "predict_gbdt_merged_raw(model, bits[, ...])",
    sql_example = "```sql
SELECT predict_gbdt_merged_raw(
  model, gbdt_decisions(model, carrier, flight_date), gbdt_decisions(model, origin, dest, distance)
) AS merged FROM m, flights LIMIT 5;
```",
    argument(name = "model", description = "As for `predict_gbdt`."),
    argument(name = "bits", description = "As for `predict_gbdt_merged`.")
)]
struct MergedMarginsDoc;
