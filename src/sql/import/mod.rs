//! `import_gbdt` and `read_gbdt`: models from other libraries.

mod contents;
mod files;
mod pattern;

use std::sync::Arc;

use datafusion::common::{Result, plan_err};
use datafusion::execution::{FunctionRegistry, SessionState};
use datafusion::logical_expr::Expr;
use serde_json::Value;

use self::contents::ImportFunction;
use self::files::ReadFunction;
#[cfg(test)]
pub(super) use self::files::documentation;
use super::arguments::constant;
use super::at_planning;
use crate::import::Options;

pub(super) fn register(state: &mut SessionState) -> Result<()> {
    state.register_udf(Arc::new(ImportFunction.into()))?;
    state.register_udtf(files::NAME, Arc::new(ReadFunction));
    Ok(())
}

fn parse_options(function: &str, given: Option<&Expr>) -> Result<Options> {
    match given.map(constant).transpose()? {
        None => Ok(Options::default()),
        Some(Some(Value::Object(given))) => Options::parse(&given).map_err(at_planning(function)),
        Some(_) => plan_err!("{function}: the options must be a struct of constants, such as {{all_trees: true}}"),
    }
}
