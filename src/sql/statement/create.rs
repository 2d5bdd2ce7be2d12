//! `CREATE MODEL`: trains on a query's rows, or takes the model that it yields, and stores the result.

use std::collections::HashMap;

use datafusion::common::{DFSchema, Result, exec_err, internal_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::logical_expr::{self, Distinct, LogicalPlan};
use datafusion::prelude::{DataFrame, SQLOptions};
use datafusion::sql::parser::Statement;
use datafusion::sql::sqlparser::ast::{
    self, DictionaryField, Expr, FunctionArg, FunctionArgExpr, Ident, Query, SelectItem, SetExpr, TableAliasColumnDef,
    TableFactor, Value, ValueWithSpan,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::calls::{call, unnamed};
use super::plan;
use crate::Model;
use crate::error::suggest;
use crate::learn::{PER_ROW_OPTIONS, canonical_name};
use crate::sql::arguments::name_of;
use crate::sql::store::{Name, Store, as_model, is_model_source};

const NEEDS_LABEL: &str = "CREATE MODEL needs a label to train, as in OPTIONS (label = 'y')";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum IfTaken {
    Fail,
    Replace,
    Keep,
}

pub(super) struct CreateModel {
    pub name: Name,
    pub if_taken: IfTaken,
    pub options: Vec<DictionaryField>,
    pub query: Box<Query>,
}

impl CreateModel {
    pub async fn run(self, state: &SessionState, store: &Store, limits: SQLOptions) -> Result<()> {
        let Self { name, if_taken, options, query } = self;
        let taken = || match if_taken {
            IfTaken::Keep => Ok(()),
            _ => exec_err!("model '{name}' already exists. CREATE OR REPLACE MODEL adds a new version of it"),
        };
        if !store.versions(&name).await?.is_empty() && if_taken != IfTaken::Replace {
            return taken();
        }
        let rows = plan(state, statement(query.clone()), limits).await?;
        let model = if options.is_empty() {
            existing_model(state, rows).await?
        } else {
            let training = plan(state, statement(training_query(query, options, &rows)?), limits).await?;
            // Found afterwards, a store that refuses the model would waste the training.
            store.check_writable().await?;
            let Some(model) = only_model(state, training).await? else {
                return exec_err!(
                    "model '{name}' was not stored, since the query gave no row with a label to train on"
                );
            };
            model
        };
        if store.add(&name, model.as_bytes().into(), if_taken == IfTaken::Replace).await? { Ok(()) } else { taken() }
    }
}

fn statement(query: Box<Query>) -> Statement {
    Statement::Statement(Box::new(ast::Statement::Query(query)))
}

async fn existing_model(state: &SessionState, rows: LogicalPlan) -> Result<Model> {
    if !matches!(&rows.schema().fields()[..], [only] if is_model_source(only.data_type())) {
        return plan_err!("{NEEDS_LABEL}. Without one, its query must select just a model to store");
    }
    let model = only_model(state, rows).await?;
    model.map_or_else(|| exec_err!("the query of CREATE MODEL gave no model, so nothing was stored"), Ok)
}

/// The model in the only row of a plan's first column. `None` for NULL or no rows.
async fn only_model(state: &SessionState, plan: LogicalPlan) -> Result<Option<Model>> {
    let model = as_model(plan.schema().qualified_field(0).into(), plan.schema())?;
    let mut batches = DataFrame::new(state.clone(), plan).limit(0, Some(2))?.select([model])?.collect().await?;
    batches.retain(|batch| batch.num_rows() > 0);
    match &batches[..] {
        [] => Ok(None),
        [only] if only.num_rows() == 1 => Ok(Model::from_column(only.column(0), 0)?),
        _ => exec_err!("the query of CREATE MODEL gave more than one model. Choose one with WHERE"),
    }
}

/// `SELECT train_gbdt(label, *, {options}) FROM (query)`, put together as a tree so that the user's text stays text.
fn training_query(query: Box<Query>, options: Vec<DictionaryField>, rows: &LogicalPlan) -> Result<Box<Query>> {
    let new_names = feature_names(rows)?;
    let columns = new_names.clone().unwrap_or_else(|| column_names(rows.schema()));
    let (mut label, mut rest) = (None, Vec::new());
    for mut option in options {
        let is_label = option.key.value.eq_ignore_ascii_case("label");
        // A string for `init_model` names a model.
        let is_per_row = |name| PER_ROW_OPTIONS.contains(&name) && name != "init_model";
        if is_label || canonical_name(&option.key.value).is_ok_and(is_per_row) {
            string_to_column(&mut option, &columns)?;
        }
        if !is_label {
            rest.push(option);
        } else if label.replace(*option.value).is_some() {
            return plan_err!("CREATE MODEL: option 'label' is given twice. Give it once");
        }
    }
    let Some(label) = label else { return plan_err!("{NEEDS_LABEL}") };
    let mut arguments = vec![unnamed(label), FunctionArg::Unnamed(FunctionArgExpr::Wildcard)];
    arguments.extend((!rest.is_empty()).then(|| unnamed(Expr::Dictionary(rest))));

    let mut outer = Parser::new(&GenericDialect).try_with_sql("SELECT 1 FROM (SELECT 1) AS training")?.parse_query()?;
    if let SetExpr::Select(select) = outer.body.as_mut()
        && let TableFactor::Derived { subquery, alias, .. } = &mut select.from[0].relation
    {
        select.projection = vec![SelectItem::UnnamedExpr(call("train_gbdt", arguments))];
        *subquery = query;
        // Without an alias the columns keep their tables' names, for an option such as `weight = t.w`.
        *alias = alias.take().zip(new_names).map(|(mut alias, names)| {
            let column = |name| TableAliasColumnDef { name: Ident::with_quote('"', name), data_type: None };
            alias.columns = names.into_iter().map(column).collect();
            alias
        });
        return Ok(outer);
    }
    internal_err!("the template of CREATE MODEL is not a SELECT from a subquery")
}

fn column_names(schema: &DFSchema) -> Vec<String> {
    schema.fields().iter().map(|field| field.name().clone()).collect()
}

/// The names that the selected expressions would have as arguments of `train_gbdt`, if any differs from its column's.
fn feature_names(rows: &LogicalPlan) -> Result<Option<Vec<String>>> {
    let (mut spellings, mut node) = (HashMap::new(), rows);
    loop {
        node = match node {
            LogicalPlan::Projection(projection) => {
                for (expression, field) in projection.expr.iter().zip(projection.schema.fields()) {
                    if !matches!(expression, logical_expr::Expr::Column(_) | logical_expr::Expr::Alias(_)) {
                        spellings.entry(field.name()).or_insert(name_of(expression)?);
                    }
                }
                &projection.input
            }
            LogicalPlan::Sort(sort) => &sort.input,
            LogicalPlan::Limit(limit) => &limit.input,
            LogicalPlan::Distinct(Distinct::All(input)) => input,
            _ => break,
        };
    }
    let columns = column_names(rows.schema());
    let names: Vec<_> = columns.iter().map(|column| spellings.get(column).unwrap_or(column).clone()).collect();
    Ok((names != columns).then_some(names))
}

/// A string names a column as it is spelled, or else as SQL would fold it.
fn string_to_column(option: &mut DictionaryField, columns: &[String]) -> Result<()> {
    let Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(text), .. }) = option.value.as_ref() else {
        return Ok(());
    };
    let Some(column) = [text.clone(), text.to_ascii_lowercase()].into_iter().find(|it| columns.contains(it)) else {
        let (name, hint) = (&option.key.value, suggest(text, columns.iter().map(String::as_str)));
        return plan_err!("CREATE MODEL: option '{name}' names '{text}', which is not a column of the query.{hint}");
    };
    *option.value = Expr::Identifier(Ident::with_quote('"', column));
    Ok(())
}
