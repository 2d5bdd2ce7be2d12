//! From a call as the user wrote it to the canonical form. Every fault that needs no data is found here.

use std::collections::HashSet;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Column, Result, ScalarValue, plan_err};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, WindowFrameUnits, lit};
use serde_json::{Map, Value};

use super::{Call, NAME, Train};
use crate::engine::DeviceChoice;
use crate::error::suggest;
use crate::learn::{Options, PER_ROW_OPTIONS, canonical_name};
use crate::sql::arguments::{Scope, constant, has_parameters, make_struct, name_of, struct_fields};
use crate::sql::at_planning;

pub(in crate::sql) fn needs_rewrite(expression: &Expr) -> bool {
    let (function, arguments) = match expression {
        Expr::AggregateFunction(call) => (&call.func, &call.params.args),
        Expr::WindowFunction(call) => match &call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => (function, &call.params.args),
            WindowFunctionDefinition::WindowUDF(_) => return false,
        },
        _ => return false,
    };
    // SQL has no literal of this type, so only the rewrite can have put one here.
    let is_canonical =
        matches!(arguments.get(2), Some(Expr::Literal(ScalarValue::LargeUtf8(Some(text)), _)) if text.starts_with('{'));
    function.inner().is::<Train>() && !is_canonical
}

pub(in crate::sql) fn rewrite(mut expression: Expr, scope: &Scope, device: DeviceChoice) -> Result<Transformed<Expr>> {
    let no_distinct = || plan_err!("{NAME} does not take DISTINCT. Remove duplicate rows in a subquery instead");
    let (arguments, keys, device) = match &mut expression {
        Expr::AggregateFunction(call) if call.params.distinct => return no_distinct(),
        Expr::WindowFunction(call) if call.params.distinct => return no_distinct(),
        Expr::AggregateFunction(call) => {
            // The order of the rows cannot change the model.
            call.params.order_by.clear();
            let keys = match scope.plan {
                LogicalPlan::Aggregate(aggregate) => grouping_set_to_exprlist(&aggregate.group_expr)?,
                _ => Vec::new(),
            };
            (&mut call.params.args, keys, None)
        }
        Expr::WindowFunction(call) => {
            let frame = &call.params.window_frame;
            let all_are_peers = frame.units != WindowFrameUnits::Rows && call.params.order_by.is_empty();
            if !(all_are_peers || frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded()) {
                return plan_err!(
                    "{NAME} cannot run over a moving window, which would train for every row. Use GROUP BY"
                );
            }
            // An accumulator cannot see the session's settings.
            (&mut call.params.args, call.params.partition_by.iter().collect(), Some(device))
        }
        _ => return Ok(Transformed::no(expression)),
    };
    let canonical = canonical(arguments, &keys, scope, device)?;
    let changed = canonical != *arguments;
    *arguments = canonical;
    Ok(Transformed::new_transformed(expression, changed))
}

#[derive(Default)]
struct GivenOptions {
    constants: Map<String, Value>,
    per_row: Vec<(&'static str, Expr)>,
    /// Whether some value is a parameter of a prepared statement, and so not known yet.
    is_pending: bool,
}

impl GivenOptions {
    fn read(fields: Vec<(String, Expr)>) -> Result<Self> {
        let mut options = Self::default();
        let mut seen = HashSet::new();
        for (given, value) in fields {
            let name = canonical_name(&given).map_err(at_planning(NAME))?;
            if !seen.insert(name) {
                return plan_err!("{NAME}: option '{name}' is given twice, the second time as '{given}'. Give it once");
            }
            if PER_ROW_OPTIONS.contains(&name) {
                options.per_row.push((name, value));
            } else if has_parameters(&value) && name != "exclude" {
                options.is_pending = true;
            } else if let Some(value) = constant(&value)? {
                options.constants.insert(given, value);
            } else {
                return plan_err!("{NAME}: option '{given}' must be a constant, not {}", value.human_display());
            }
        }
        Ok(options)
    }
}

fn canonical(arguments: &[Expr], keys: &[&Expr], scope: &Scope, device: Option<DeviceChoice>) -> Result<Vec<Expr>> {
    let (label, features, written_options) = match arguments {
        [label, features @ .., last] if !features.is_empty() && struct_fields(last).is_some() => {
            (label, features, Some(last))
        }
        [label, features @ ..] => (label, features, None),
        [] => return plan_err!("{NAME} needs a label and at least one feature"),
    };
    if scope.wildcard(label)?.is_some() {
        return plan_err!("{NAME}: the first argument is the label, and cannot be a wildcard");
    }
    let mut options = GivenOptions::read(written_options.and_then(struct_fields).unwrap_or_default())?;
    let exclude = Options::parse(&options.constants).map_err(at_planning(NAME))?.exclude;
    let bare = keys.iter().copied().chain(options.per_row.iter().map(|(_, value)| value));
    let mut taken = label.column_refs();
    taken.extend(
        bare.filter_map(|key| if let Expr::Alias(alias) = key { alias.expr.try_as_col() } else { key.try_as_col() }),
    );
    let mut features = named_features(features, scope, &taken, written_options.is_some())?;

    let columns = || scope.schema.fields().iter().map(|field| field.name()).chain(features.iter().map(|it| &it.0));
    if let Some(unknown) = exclude.iter().find(|name| !columns().any(|column| column == *name)) {
        let hint = suggest(unknown, columns().map(String::as_str));
        return plan_err!("{NAME}: option 'exclude' names '{unknown}', which is not a column.{hint}");
    }
    features.retain(|(name, _)| !exclude.contains(name));
    if features.is_empty() {
        return plan_err!("{NAME} has no features left. Pass at least one column besides the label");
    }
    let mut names = HashSet::new();
    if let Some((twice, _)) = features.iter().find(|(name, _)| !names.insert(name)) {
        return plan_err!(
            "{NAME}: duplicate feature name '{twice}'. Pass it once, or name features as in {{a: x, b: y}}"
        );
    }

    options.constants.retain(|name, _| canonical_name(name).is_ok_and(|name| name != "exclude"));
    let mut canonical = vec![label.clone(), make_struct(features)];
    if options.is_pending {
        // EXECUTE comes back here with the values. The wildcard could not wait, as PREPARE prunes unused columns.
        let fields = written_options.and_then(struct_fields).into_iter().flatten();
        canonical.push(make_struct(fields.filter(|(name, _)| !name.eq_ignore_ascii_case("exclude"))));
        return Ok(canonical);
    }
    if let Some(device) =
        device.filter(|_| !options.constants.keys().any(|it| canonical_name(it).ok() == Some("device")))
    {
        options.constants.insert("device".into(), device.to_string().into());
    }
    canonical.push(lit(ScalarValue::LargeUtf8(Some(Value::Object(options.constants.clone()).to_string()))));
    canonical.extend((!options.per_row.is_empty()).then(|| make_struct(options.per_row)));
    if !canonical.iter().any(has_parameters) {
        let types: Vec<_> = canonical.iter().map(|argument| argument.get_type(scope.schema)).collect::<Result<_>>()?;
        Call::new(&types, &options.constants)?;
    }
    Ok(canonical)
}

/// `taken` are the columns that a wildcard leaves out.
fn named_features(
    written: &[Expr],
    scope: &Scope,
    taken: &HashSet<&Column>,
    has_options: bool,
) -> Result<Vec<(String, Expr)>> {
    if let [only] = written {
        if let Some(fields) = struct_fields(only) {
            let is_option = |(name, value): &&(String, Expr)| canonical_name(name).is_ok() && !value.any_column_refs();
            if let Some((option, _)) = fields.iter().find(is_option).filter(|_| !has_options) {
                return plan_err!("{NAME} has the option '{option}' but no features. Write {NAME}(label, *, {{...}})");
            }
            return Ok(fields);
        }
        if let Ok(DataType::Struct(fields)) = only.get_type(scope.schema) {
            return Ok(fields.iter().map(|it| (it.name().clone(), get_field(only.clone(), it.name()))).collect());
        }
    }
    // A DataFrame's columns may lack the qualifier that the schema has.
    let is_taken = |column: &Column| taken.contains(column) || taken.contains(&Column::new_unqualified(&column.name));
    let mut features = Vec::new();
    for argument in written {
        match scope.wildcard(argument)? {
            Some(columns) => features.extend(columns.into_iter().filter(|it| !it.try_as_col().is_some_and(is_taken))),
            None => features.push(argument.clone()),
        }
    }
    features.into_iter().map(|feature| Ok((name_of(&feature)?, feature))).collect()
}
