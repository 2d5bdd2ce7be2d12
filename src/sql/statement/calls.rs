//! `name => value` in a call. DataFusion takes it only for functions with a fixed list of parameters.

use std::ops::ControlFlow;

use datafusion::common::{Result, plan_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::ScalarUDFImpl;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::sqlparser::ast::{
    DictionaryField, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentList, FunctionArguments, Ident,
    ObjectName, Value, VisitMut, visit_expressions_mut,
};

use super::normalized;
use crate::sql::markers::Marker;
use crate::sql::metrics;

/// What a function makes of its named arguments.
#[derive(Clone, Copy)]
pub(in crate::sql) enum Shape {
    /// They join the struct of options, which follows at least two other arguments.
    Options,
    /// They are features, which follow this many other arguments.
    Features { after: usize },
}

impl Shape {
    pub fn of(function: &str, state: &SessionState) -> Option<Self> {
        match function.to_ascii_lowercase().as_str() {
            "train_gbdt" | "gbdt_cv" => Some(Self::Options),
            "ndcg" => state.udaf("ndcg").is_ok_and(|it| metrics::is_ours(&it)).then_some(Self::Options),
            "predict_gbdt" | "predict_gbdt_class" | "predict_gbdt_proba" | "predict_gbdt_raw" | "gbdt_shap" => {
                Some(Self::Features { after: 1 })
            }
            "gbdt_decisions" => Some(Self::Features { after: 1 }),
            "gbdt_partial_dependence" => Some(Self::Features { after: 2 }),
            _ => None,
        }
    }
}

pub(super) fn in_statement(statement: &mut Statement, state: &SessionState) -> Result<()> {
    match statement {
        Statement::Statement(statement) => in_tree(statement, state),
        Statement::Explain(explain) => in_statement(&mut explain.statement, state),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => in_tree(query, state),
        Statement::CopyTo(_) | Statement::CreateExternalTable(_) | Statement::Reset(_) => Ok(()),
    }
}

pub(super) fn in_tree<T: VisitMut>(tree: &mut T, state: &SessionState) -> Result<()> {
    let visited = visit_expressions_mut(tree, |expression| {
        in_call(expression, state).map_or_else(ControlFlow::Break, ControlFlow::Continue)
    });
    visited.break_value().map_or(Ok(()), Err)
}

pub(super) fn call(function: &str, args: Vec<FunctionArg>) -> Expr {
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(function)]),
        args: FunctionArguments::List(FunctionArgumentList { duplicate_treatment: None, args, clauses: Vec::new() }),
        uses_odbc_syntax: false,
        parameters: FunctionArguments::None,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

pub(super) fn unnamed(value: Expr) -> FunctionArg {
    FunctionArg::Unnamed(FunctionArgExpr::Expr(value))
}

fn in_call(expression: &mut Expr, state: &SessionState) -> Result<()> {
    let Expr::Function(Function { name, args: FunctionArguments::List(list), .. }) = expression else { return Ok(()) };
    let is_named = |argument: &FunctionArg| !matches!(argument, FunctionArg::Unnamed(_));
    let Some(first_named) = list.args.iter().position(is_named) else { return Ok(()) };
    let function = if let [only] = &name.0[..] { only.as_ident().map(|it| normalized(it, state)) } else { None };
    let Some((shape, function)) = function.and_then(|it| Some((Shape::of(&it, state)?, it))) else { return Ok(()) };

    let named = fields(&function, list.args.split_off(first_named), state)?;
    let needed = if let Shape::Features { after } = shape { after } else { 2 };
    if list.args.len() < needed {
        let count = if needed == 1 { "argument" } else { "two arguments" };
        return plan_err!(
            "{function}: the first {count} cannot have a name. Put '{} => ...' later",
            named[0].key.value
        );
    }
    match shape {
        Shape::Options => add_options(&mut list.args, named),
        Shape::Features { after } => {
            let mut features = list.args.split_off(after);
            features.push(unnamed(Expr::Dictionary(named)));
            list.args.push(unnamed(call(Marker::Named.name(), features)));
        }
    }
    Ok(())
}

fn fields(function: &str, arguments: Vec<FunctionArg>, state: &SessionState) -> Result<Vec<DictionaryField>> {
    let mut fields: Vec<DictionaryField> = Vec::new();
    for argument in arguments {
        let (name, value) = match argument {
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
            | FunctionArg::ExprNamed { name: Expr::Identifier(name), arg: FunctionArgExpr::Expr(value), .. } => {
                (normalized(&name, state), value)
            }
            FunctionArg::Unnamed(late) => {
                return plan_err!("{function}: {late} follows a named argument. Put the named arguments last");
            }
            other => return plan_err!("{function}: '{other}' must be a name and one value, as in name => value"),
        };
        if fields.iter().any(|field| field.key.value == name) {
            return plan_err!("{function}: '{name}' is given twice. Give it once");
        }
        fields.push(DictionaryField { key: Ident::with_quote('"', name), value: value.into() });
    }
    Ok(fields)
}

fn add_options(arguments: &mut Vec<FunctionArg>, named: Vec<DictionaryField>) {
    let last = match &mut arguments[..] {
        [_, _, .., FunctionArg::Unnamed(FunctionArgExpr::Expr(last))] => Some(last),
        _ => None,
    };
    match last {
        Some(Expr::Dictionary(options)) => options.extend(named),
        Some(Expr::Function(Function { name, args: FunctionArguments::List(options), .. }))
            if name.to_string().eq_ignore_ascii_case("named_struct") =>
        {
            let pair = |it: DictionaryField| [Expr::value(Value::SingleQuotedString(it.key.value)), *it.value];
            options.args.extend(named.into_iter().flat_map(pair).map(unnamed));
        }
        _ => arguments.push(unnamed(Expr::Dictionary(named))),
    }
}
