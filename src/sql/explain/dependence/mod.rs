//! `gbdt_partial_dependence(model, 'feature', columns...)`.

mod curve;

use std::sync::{Arc, LazyLock};

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, plan_err};
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, Documentation, Expr, Signature, Volatility,
};
use datafusion_macros::user_doc;

use self::curve::{Curve, point_field};
use crate::sql::arguments::{Scope, as_wildcard};
use crate::sql::predict::{is_named, name_features};

const NAME: &str = "gbdt_partial_dependence";
/// The model and the feature's name come before the columns.
const FIRST_COLUMN: usize = 2;

#[user_doc(
    doc_section(label = "Explaining"),
    description = "An aggregate that shows how a model's prediction depends on one feature: a list of `{class, value, \
                   prediction}`, each the mean prediction for the rows with that feature set to `value`. The values \
                   come from the model, in order and as text: up to 64 for an ordered feature, or 128 categories.",
    syntax_example = "gbdt_partial_dependence(model, name, feature[, ...])",
    sql_example = "```sql
SELECT unnest(gbdt_partial_dependence((SELECT model FROM m), 'origin', f.*)) AS point
FROM flights f WHERE f.dest = 'SEA';
```",
    argument(name = "model", description = "One model for all rows of a group. Rows with a NULL model are skipped."),
    argument(name = "name", description = "The name of the feature to vary."),
    argument(name = "feature", description = "As for `predict_gbdt`.")
)]
#[derive(Debug, PartialEq, Eq, Hash)]
struct PartialDependence;

pub(in crate::sql) fn partial_dependence() -> Arc<AggregateUDF> {
    Arc::new(PartialDependence.into())
}

fn misused<T>() -> Result<T> {
    plan_err!("{NAME} needs a model, a feature's name and the features, as in {NAME}(model, 'x', t.*)")
}

fn refuse_distinct(is_distinct: bool) -> Result<()> {
    if is_distinct {
        return plan_err!("{NAME} does not take DISTINCT. Remove duplicate rows in a subquery instead");
    }
    Ok(())
}

impl AggregateUDFImpl for PartialDependence {
    fn name(&self) -> &str {
        NAME
    }

    fn documentation(&self) -> Option<&Documentation> {
        self.doc()
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        match arguments {
            // A parameter has no type yet.
            [_, name, _, ..] if name.is_null() || crate::data::plain_type(name).is_string() => {
                Ok(DataType::List(point_field()))
            }
            _ => misused(),
        }
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format_state_name(args.name, "sums"), DataType::LargeBinary, true))])
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        refuse_distinct(args.is_distinct)?;
        Ok(Box::new(Curve::new(args.expr_fields[FIRST_COLUMN..].into())))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }
}

pub(in crate::sql) fn needs_rewrite(expression: &Expr) -> bool {
    let (function, arguments) = match expression {
        Expr::AggregateFunction(call) => (&call.func, &call.params.args),
        Expr::WindowFunction(call) => match &call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => (function, &call.params.args),
            WindowFunctionDefinition::WindowUDF(_) => return false,
        },
        _ => return false,
    };
    function.inner().is::<PartialDependence>() && !is_named(arguments)
}

pub(in crate::sql) fn rewrite(mut expression: Expr, scope: &Scope) -> Result<Transformed<Expr>> {
    let (arguments, is_distinct) = match &mut expression {
        Expr::AggregateFunction(call) => {
            // The order of the rows cannot change the result.
            call.params.order_by.clear();
            (&mut call.params.args, call.params.distinct)
        }
        Expr::WindowFunction(call) => (&mut call.params.args, call.params.distinct),
        _ => return Ok(Transformed::no(expression)),
    };
    refuse_distinct(is_distinct)?;
    if arguments.len() <= FIRST_COLUMN || as_wildcard(&arguments[1]).is_some() {
        return misused();
    }
    name_features(arguments, FIRST_COLUMN, scope)?;
    Ok(Transformed::yes(expression))
}
