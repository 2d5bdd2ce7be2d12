//! Reading a call's arguments as the user wrote them: wildcards, structs, names and constants.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type, Int64Type, Schema};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, Result, ScalarValue, TableReference, plan_err};
use datafusion::functions::core::expr_fn::named_struct;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::utils::{expand_qualified_wildcard, expand_wildcard};
use datafusion::logical_expr::{Expr, LogicalPlan, ScalarUDFImpl, ident, lit};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::create_physical_expr;
use serde_json::Value;

use super::markers::Marker;
use crate::error::suggest;

/// What the expressions of a plan node can refer to.
pub(super) struct Scope<'a> {
    pub node: &'a LogicalPlan,
    pub schema: &'a DFSchema,
    /// The plan whose columns a wildcard stands for.
    pub source: &'a LogicalPlan,
    /// Whether those columns reach the node under their `carried_name`.
    pub is_carried: bool,
}

pub(super) fn carried_name(index: usize) -> String {
    format!("__gbdt_column_{index}")
}

/// The table that a wildcard is limited to, if `argument` is one or is a marker that stands for columns as one does.
#[expect(deprecated, reason = "SQL still plans a `*` among arguments as this")]
pub(super) fn as_wildcard(argument: &Expr) -> Option<Option<&TableReference>> {
    match argument {
        Expr::Wildcard { qualifier, .. } => Some(qualifier.as_ref()),
        other => Marker::of(other).map(|_| None),
    }
}

impl Scope<'_> {
    /// The columns that `argument` stands for, if it is a wildcard.
    pub fn wildcard(&self, argument: &Expr) -> Result<Option<Vec<Expr>>> {
        match Marker::of(argument) {
            Some((Marker::Except, [wildcard, names @ ..])) => return self.except(wildcard, names).map(Some),
            Some((Marker::Named, [unnamed @ .., named])) => return self.with_named(unnamed, named).map(Some),
            _ => {}
        }
        let schema = if self.node.inputs().len() == 1 { self.source.schema() } else { self.schema };
        let columns = match as_wildcard(argument) {
            Some(Some(table)) => expand_qualified_wildcard(table, schema, None)?,
            Some(None) => expand_wildcard(schema, self.source, None)?,
            None => return Ok(None),
        };
        let reach = |column: Expr| match column.try_as_col() {
            Some(it) if self.is_carried => Ok(ident(carried_name(schema.index_of_column(it)?)).alias(&it.name)),
            _ => Ok(column),
        };
        columns.into_iter().map(reach).collect::<Result<_>>().map(Some)
    }

    fn except(&self, wildcard: &Expr, names: &[Expr]) -> Result<Vec<Expr>> {
        let names: Option<Vec<_>> = names.iter().map(|name| name.as_literal()?.try_as_str()?).collect();
        let Some((columns, names)) = self.wildcard(wildcard)?.zip(names) else {
            return plan_err!("{} takes a wildcard, then the names of columns", Marker::Except.name());
        };
        let known: Vec<_> = columns.iter().map(name_of).collect::<Result<_>>()?;
        if let Some(unknown) = names.iter().find(|name| !known.iter().any(|it| it == *name)) {
            let hint = suggest(unknown, known.iter().map(String::as_str));
            return plan_err!("EXCEPT names '{unknown}', which is not among the wildcard's columns.{hint}");
        }
        Ok(columns.into_iter().zip(known).filter(|(_, name)| !names.contains(&name.as_str())).map(|it| it.0).collect())
    }

    /// A named argument takes the place of a wildcard's column or a struct's field of that name.
    fn with_named(&self, unnamed: &[Expr], named: &Expr) -> Result<Vec<Expr>> {
        let Some(named) = struct_fields(named) else {
            return plan_err!("{} takes a struct in last place", Marker::Named.name());
        };
        let aliased = |fields: Vec<(String, Expr)>| fields.into_iter().map(|(name, it)| it.unalias().alias(name));
        let mut features = Vec::new();
        for argument in unnamed {
            let several = self.wildcard(argument)?.or_else(|| Some(aliased(struct_fields(argument)?).collect()));
            let is_plain = several.is_none();
            for feature in several.unwrap_or_else(|| vec![argument.clone()]) {
                let name = name_of(&feature)?;
                if named.iter().all(|(given, _)| *given != name) {
                    features.push(feature);
                } else if is_plain {
                    return plan_err!("feature '{name}' is given twice, the second time with =>. Give it once");
                }
            }
        }
        features.extend(aliased(named));
        Ok(features)
    }
}

/// An alias, a column's unqualified name, or an expression's text without qualifiers.
///
/// DataFusion's own display drops casts and parentheses, which would give different expressions one name. So each
/// part is spelled here, innermost first, and stands in its parent as a column of that name.
pub(super) fn name_of(argument: &Expr) -> Result<String> {
    let part = |child: Expr, is_right: bool| -> Result<Expr> {
        let needs_parentheses = match (argument, &child) {
            (Expr::BinaryExpr(outer), Expr::BinaryExpr(inner)) => {
                inner.op.precedence() < outer.op.precedence() + u8::from(is_right)
            }
            (Expr::ScalarFunction(_) | Expr::Case(_) | Expr::Cast(_) | Expr::TryCast(_), _) => false,
            (_, inner) => matches!(inner, Expr::BinaryExpr(_)),
        };
        let text = name_of(&child)?;
        Ok(ident(if needs_parentheses { format!("({text})") } else { text }))
    };
    Ok(match argument {
        Expr::Alias(alias) => alias.name.clone(),
        Expr::Column(column) | Expr::OuterReferenceColumn(_, column) => column.name.clone(),
        Expr::Literal(value, _) if value.data_type().is_string() && !value.is_null() => format!("'{value}'"),
        Expr::Cast(cast) => format!("CAST({} AS {})", name_of(&cast.expr)?, cast.field.data_type()),
        Expr::TryCast(cast) => format!("TRY_CAST({} AS {})", name_of(&cast.expr)?, cast.field.data_type()),
        _ => {
            let mut is_right = false;
            let spell = |child| part(child, std::mem::replace(&mut is_right, true)).map(Transformed::yes);
            argument.clone().map_children(spell)?.data.human_display().to_string()
        }
    })
}

pub(super) fn make_struct<S: AsRef<str>>(fields: impl IntoIterator<Item = (S, Expr)>) -> Expr {
    named_struct(fields.into_iter().flat_map(|(name, value)| [lit(name.as_ref()), value.unalias()]).collect())
}

/// The fields of `{name: value, ...}`, or of a struct constant.
pub(super) fn struct_fields(argument: &Expr) -> Option<Vec<(String, Expr)>> {
    match argument {
        Expr::Alias(alias) => struct_fields(&alias.expr),
        Expr::ScalarFunction(call) if call.name() == "named_struct" => {
            let field = |[name, value]: &[Expr; 2]| Some((name.as_literal()?.try_as_str()??.to_owned(), value.clone()));
            call.args.as_chunks().0.iter().map(field).collect()
        }
        Expr::Literal(ScalarValue::Struct(row), _) => {
            let field = |(name, column): (&str, &ArrayRef)| {
                Some((name.into(), lit(ScalarValue::try_from_array(column, 0).ok()?)))
            };
            row.column_names().into_iter().zip(row.columns()).map(field).collect()
        }
        _ => None,
    }
}

pub(super) fn has_parameters(expression: &Expr) -> bool {
    expression.exists(|part| Ok(matches!(part, Expr::Placeholder(_)))).unwrap_or(false)
}

/// The value of an expression that needs no row, as JSON.
pub(super) fn constant(expression: &Expr) -> Result<Option<Value>> {
    let needs_a_row = |part: &Expr| {
        use Expr::*;
        Ok(matches!(
            part,
            Column(_) | OuterReferenceColumn(..) | ScalarSubquery(_) | Exists(_) | InSubquery(_) | Placeholder(_)
        ))
    };
    if expression.exists(needs_a_row)? || expression.is_volatile() {
        return Ok(None);
    }
    let schema = DFSchema::empty();
    let coerced = ExprSimplifier::new(SimplifyContext::default()).coerce(expression.clone(), &schema)?;
    let physical = create_physical_expr(&coerced, &schema, &ExecutionProps::new(), &Default::default())?;
    let one_row = arrow::array::RecordBatchOptions::new().with_row_count(Some(1));
    let batch = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?;
    json(&physical.evaluate(&batch)?.into_array(1)?).map(Some)
}

/// The first value of `array`.
fn json(array: &ArrayRef) -> Result<Value> {
    let each = |items: &ArrayRef| (0..items.len()).map(|item| json(&items.slice(item, 1))).collect::<Result<Vec<_>>>();
    let text = |array: &dyn Array, row| arrow::util::display::array_value_to_string(array, row);
    Ok(match array.data_type() {
        _ if array.logical_null_count() > 0 => Value::Null,
        DataType::Boolean => array.as_boolean().value(0).into(),
        integer if integer.is_integer() && cast(array, &DataType::Int64)?.is_valid(0) => {
            cast(array, &DataType::Int64)?.as_primitive::<Int64Type>().value(0).into()
        }
        number if number.is_numeric() => {
            match cast(array, &DataType::Float64)?.as_primitive::<Float64Type>().value(0) {
                finite if finite.is_finite() => finite.into(),
                other => other.to_string().into(),
            }
        }
        DataType::List(_) => each(&array.as_list::<i32>().value(0))?.into(),
        DataType::LargeList(_) => each(&array.as_list::<i64>().value(0))?.into(),
        DataType::FixedSizeList(..) => each(&array.as_fixed_size_list().value(0))?.into(),
        DataType::Struct(fields) => {
            let entries =
                fields.iter().zip(array.as_struct().columns()).map(|(field, it)| Ok((field.name().clone(), json(it)?)));
            Value::Object(entries.collect::<Result<_>>()?)
        }
        DataType::Map(..) => {
            let map = array.as_map().value(0);
            let entries =
                each(map.column(1))?.into_iter().enumerate().map(|(row, it)| Ok((text(map.column(0), row)?, it)));
            Value::Object(entries.collect::<Result<_>>()?)
        }
        _ => text(array, 0)?.into(),
    })
}
