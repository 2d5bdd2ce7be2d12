//! From a call as the user wrote it to the canonical form. Every fault that needs no data is found here.
//!
//! There are two steps, since `PREPARE` prunes the columns that no expression names before parameters have values.
//! The first names the features. The second, when the statement is about to run, settles the options and checks types.

use std::collections::HashSet;

use arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, Result, plan_err};
use datafusion::functions::core::expr_fn::get_field;
use datafusion::logical_expr::expr::WindowFunctionDefinition;
use datafusion::logical_expr::utils::grouping_set_to_exprlist;
use datafusion::logical_expr::{Expr, ExprSchemable, LogicalPlan, WindowFrameUnits};
use serde_json::Value;

use super::call::{Manifest, grid};
use super::{Call, Learn};
use crate::engine::Placement;
use crate::error::suggest;
use crate::learn::{PER_ROW_OPTIONS, canonical_name};
use crate::sql::arguments::{Scope, as_wildcard, constant, has_parameters, name_of, struct_fields};
use crate::sql::at_planning;
use crate::sql::store::{as_model, is_model_source};

fn manifest_of(arguments: &[Expr]) -> Option<Manifest> {
    Manifest::read(arguments.last()?.as_literal()?, arguments.len())
}

/// The function and its arguments, if `expression` is a call of one of ours.
fn as_call(expression: &Expr) -> Option<(Learn, &[Expr])> {
    match expression {
        Expr::AggregateFunction(call) => Some((Learn::of(&call.func)?, &call.params.args)),
        Expr::WindowFunction(call) => match &call.fun {
            WindowFunctionDefinition::AggregateUDF(function) => Some((Learn::of(function)?, &call.params.args)),
            WindowFunctionDefinition::WindowUDF(_) => None,
        },
        _ => None,
    }
}

pub(in crate::sql) fn needs_rewrite(expression: &Expr, is_about_to_run: bool) -> bool {
    let is_unfinished = |arguments| manifest_of(arguments).is_none_or(|it| is_about_to_run && !it.is_settled);
    as_call(expression).is_some_and(|(_, arguments)| is_unfinished(arguments))
}

/// `placement` is the session's, if the statement is about to run.
pub(in crate::sql) fn rewrite(
    mut expression: Expr,
    scope: &Scope,
    placement: Option<Placement>,
) -> Result<Transformed<Expr>> {
    let Some((function, _)) = as_call(&expression) else { return Ok(Transformed::no(expression)) };
    let name = function.sql_name();
    let no_distinct = || plan_err!("{name} does not take DISTINCT. Remove duplicate rows in a subquery instead");
    let (arguments, keys) = match &mut expression {
        Expr::AggregateFunction(call) if call.params.distinct => return no_distinct(),
        Expr::WindowFunction(call) if call.params.distinct => return no_distinct(),
        Expr::AggregateFunction(call) => {
            // The order of the rows cannot change the model.
            call.params.order_by.clear();
            let keys = match scope.node {
                LogicalPlan::Aggregate(aggregate) => grouping_set_to_exprlist(&aggregate.group_expr)?,
                _ => Vec::new(),
            };
            (&mut call.params.args, keys)
        }
        Expr::WindowFunction(call) => {
            let frame = &call.params.window_frame;
            let all_are_peers = frame.units != WindowFrameUnits::Rows && call.params.order_by.is_empty();
            if !(all_are_peers || frame.start_bound.is_unbounded() && frame.end_bound.is_unbounded()) {
                return plan_err!(
                    "{name} cannot run over a moving window, which would train for every row. Use GROUP BY"
                );
            }
            (&mut call.params.args, call.params.partition_by.iter().collect())
        }
        _ => return Ok(Transformed::no(expression)),
    };
    let (mut values, mut manifest) = match manifest_of(arguments) {
        Some(manifest) => (arguments[..arguments.len() - 1].to_vec(), manifest),
        None => name_arguments(function, arguments, &keys, scope)?,
    };
    if let Some(placement) = placement {
        settle(function, &mut values, &mut manifest, scope, placement)?;
    }
    values.push(manifest.to_literal());
    *arguments = values;
    Ok(Transformed::yes(expression))
}

fn constant_option(function: Learn, option: &str, value: &Expr) -> Result<Value> {
    match constant(value)? {
        Some(value) => Ok(value),
        None => plan_err!("{}: option '{option}' must be a constant, not {}", function.sql_name(), name_of(value)?),
    }
}

/// `PREPARE` moves a parameter that is used twice into a projection below, and leaves a column in its place.
fn inline_hoisted(mut value: Expr, mut input: &LogicalPlan) -> Result<Expr> {
    while let LogicalPlan::Projection(projection) = input {
        let inline = |part: Expr| match part.try_as_col().and_then(|it| projection.schema.maybe_index_of_column(it)) {
            Some(index) => Ok(Transformed::yes(projection.expr[index].clone().unalias())),
            None => Ok(Transformed::no(part)),
        };
        value = value.transform(inline)?.data;
        input = &projection.input;
    }
    Ok(value)
}

fn settle(
    function: Learn,
    values: &mut Vec<Expr>,
    manifest: &mut Manifest,
    scope: &Scope,
    placement: Placement,
) -> Result<()> {
    let pending = values.split_off(values.len() - manifest.pending.len());
    for (name, value) in std::mem::take(&mut manifest.pending).into_iter().zip(pending) {
        let value = constant_option(function, &name, &inline_hoisted(value, scope.source)?)?;
        manifest.options.insert(name, value);
    }
    // An accumulator cannot see the session's settings.
    for (option, value) in [("device", Value::from(placement.device.to_string())), ("num_gpu", placement.gpus.into())] {
        if !manifest.options.keys().any(|name| canonical_name(name).ok() == Some(option)) {
            manifest.options.insert(option.into(), value);
        }
    }
    // It comes last of the per-row options.
    if let ([.., true], Some(init_model)) = (manifest.per_row, values.last_mut()) {
        let given = init_model.get_type(scope.schema)?;
        if !is_model_source(&given) && given != DataType::Null {
            return plan_err!("{}: option 'init_model' must be a model or its name, not {given}", function.sql_name());
        }
        *init_model = as_model(init_model.clone(), scope.schema)?;
    }
    manifest.is_settled = true;
    let types: Vec<_> = values.iter().map(|value| value.get_type(scope.schema)).collect::<Result<_>>()?;
    Call::new(function, &types, manifest).map(drop)
}

fn name_arguments(function: Learn, arguments: &[Expr], keys: &[&Expr], scope: &Scope) -> Result<(Vec<Expr>, Manifest)> {
    let name = function.sql_name();
    let (label, features, options) = match arguments {
        [label, features @ .., last] if !features.is_empty() && struct_fields(last).is_some() => {
            (label, features, struct_fields(last))
        }
        [label, features @ ..] => (label, features, None),
        [] => return plan_err!("{name} needs a label and at least one feature"),
    };
    if as_wildcard(label).is_some() {
        return plan_err!("{name}: the first argument is the label, and cannot be a wildcard");
    }
    let has_options = options.is_some();
    let mut manifest = Manifest::default();
    let (mut per_row, mut pending, mut seen) = (PER_ROW_OPTIONS.map(|_| None), Vec::new(), HashSet::new());
    for (given, value) in options.unwrap_or_default() {
        let option = canonical_name(&given).map_err(at_planning(name))?;
        if !seen.insert(option) {
            return plan_err!("{name}: option '{option}' is given twice, the second time as '{given}'. Give it once");
        }
        if let Some(position) = PER_ROW_OPTIONS.iter().position(|it| *it == option) {
            per_row[position] = Some(value);
        } else if has_parameters(&value) && option != "exclude" {
            manifest.pending.push(given);
            pending.push(value);
        } else {
            let value = constant_option(function, &given, &value)?;
            manifest.options.insert(given, value);
        }
    }
    manifest.per_row = per_row.each_ref().map(Option::is_some);
    // Options that depend on each other are checked together, once all have values.
    let known = manifest.options.iter().filter(|(it, _)| pending.is_empty() || it.eq_ignore_ascii_case("exclude"));
    let known = known.map(|(option, value)| (option.clone(), value.clone())).collect();
    let exclude = grid(function, &known)?.points.swap_remove(0).1.exclude;

    let bare = keys.iter().copied().chain(per_row.iter().flatten()).map(|key| key.clone().unalias());
    let mut taken: HashSet<_> = bare.filter_map(|key| key.try_as_col().cloned()).collect();
    taken.extend(label.column_refs().into_iter().cloned());
    // The two sides' copies of a USING column are one column.
    for copies in scope.source.using_columns()? {
        if !copies.is_disjoint(&taken) {
            taken.extend(copies);
        }
    }
    let mut features = named_features(name, features, scope, &taken, has_options)?;

    let columns = || scope.schema.fields().iter().map(|field| field.name()).chain(features.iter().map(|it| &it.0));
    if let Some(unknown) = exclude.iter().find(|name| !columns().any(|column| column == *name)) {
        let hint = suggest(unknown, columns().map(String::as_str));
        return plan_err!("{name}: option 'exclude' names '{unknown}', which is not a column.{hint}");
    }
    features.retain(|(name, _)| !exclude.contains(name));
    if features.is_empty() {
        return plan_err!("{name} has no features left. Pass at least one column besides the label");
    }
    let mut names = HashSet::new();
    if let Some((twice, _)) = features.iter().find(|(name, _)| !names.insert(name)) {
        return plan_err!(
            "{name}: duplicate feature name '{twice}'. Pass it once, or name features as in {{a: x, b: y}}"
        );
    }
    let values;
    (manifest.features, values) = features.into_iter().unzip::<_, _, _, Vec<_>>();
    let values = [label.clone()].into_iter().chain(values).chain(per_row.into_iter().flatten()).chain(pending);
    Ok((values.map(Expr::unalias).collect(), manifest))
}

/// `taken` are the columns that a wildcard leaves out.
fn named_features(
    name: &str,
    written: &[Expr],
    scope: &Scope,
    taken: &HashSet<Column>,
    has_options: bool,
) -> Result<Vec<(String, Expr)>> {
    if let [only] = written {
        if let Some(fields) = struct_fields(only) {
            let is_constant = |(_, value): &(String, Expr)| !value.any_column_refs();
            let is_option = |field: &&(String, Expr)| canonical_name(&field.0).is_ok() && is_constant(field);
            let option = fields.iter().find(is_option).or(fields.first().filter(|_| fields.iter().all(is_constant)));
            if let Some((option, _)) = option.filter(|_| !has_options) {
                return plan_err!("{name} has the option '{option}' but no features. Write {name}(label, *, {{...}})");
            }
            return Ok(fields);
        }
        if let Ok(DataType::Struct(fields)) = only.get_type(scope.schema) {
            return Ok(fields.iter().map(|it| (it.name().clone(), get_field(only.clone(), it.name()))).collect());
        }
    }
    if written.iter().any(|argument| struct_fields(argument).is_some()) {
        return plan_err!("{name}: a struct must be the only feature argument, or the options in last place");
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
