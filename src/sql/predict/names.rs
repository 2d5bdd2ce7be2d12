//! Carrying the names of a call's arguments past the optimizer, in a constant that the rewrite appends.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, StructArray};
use arrow::datatypes::FieldRef;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::{ColumnarValue, Expr, lit};
use serde::{Deserialize, Serialize};

use super::Predict;
use crate::sql::arguments::{Scope, name_of};

/// The constant is a struct with this one field, which no feature can be mistaken for.
const FIELD: &str = "gbdt argument names";

#[derive(Serialize, Deserialize)]
pub(super) struct Names {
    pub names: Vec<String>,
    pub has_wildcard: bool,
}

pub(super) fn carried_text(value: &ScalarValue) -> Option<&str> {
    let ScalarValue::Struct(row) = value else { return None };
    row.column_by_name(FIELD)?.as_string_opt::<i32>()?.iter().next()?
}

impl Names {
    /// The names, and the arguments that they belong to. A call that was not rewritten has its fields' names.
    pub fn split_off<'a>(values: &'a [ColumnarValue], fields: &[FieldRef]) -> Result<(Self, &'a [ColumnarValue])> {
        if let [features @ .., ColumnarValue::Scalar(last)] = values
            && let Some(text) = carried_text(last)
        {
            return match serde_json::from_str::<Self>(text) {
                Ok(names) if names.names.len() == features.len() => Ok((names, features)),
                _ => exec_err!("the struct field '{FIELD}' is reserved. Rename it"),
            };
        }
        Ok((Self { names: fields.iter().map(|field| field.name().clone()).collect(), has_wildcard: false }, values))
    }
}

/// Whether a call's arguments end in their names.
pub(in crate::sql) fn is_named(arguments: &[Expr]) -> bool {
    arguments.last().and_then(Expr::as_literal).and_then(carried_text).is_some()
}

/// Expands the wildcards among the features, which start at `first`, and appends their names.
pub(in crate::sql) fn name_features(arguments: &mut Vec<Expr>, first: usize, scope: &Scope) -> Result<()> {
    let mut names = Names { names: Vec::new(), has_wildcard: false };
    for argument in arguments.split_off(first.min(arguments.len())) {
        let columns = scope.wildcard(&argument)?;
        names.has_wildcard |= columns.is_some();
        for feature in columns.unwrap_or_else(|| vec![argument]) {
            names.names.push(name_of(&feature)?);
            arguments.push(feature.unalias());
        }
    }
    let text: ArrayRef = Arc::new(StringArray::from(vec![serde_json::json!(names).to_string()]));
    arguments.push(lit(ScalarValue::Struct(Arc::new(StructArray::try_from(vec![(FIELD, text)])?))));
    Ok(())
}

pub(in crate::sql) fn needs_rewrite(expression: &Expr) -> bool {
    let Expr::ScalarFunction(call) = expression else { return false };
    !matches!(call.func.inner().downcast_ref::<Predict>(), None | Some(Predict::Merged(_))) && !is_named(&call.args)
}

pub(in crate::sql) fn rewrite(mut expression: Expr, scope: &Scope) -> Result<Transformed<Expr>> {
    if let Expr::ScalarFunction(call) = &mut expression {
        name_features(&mut call.args, 1, scope)?;
    }
    Ok(Transformed::yes(expression))
}
