//! The table functions that show a model, and partial dependence.

mod dependence;
mod only_model;
mod rows;
mod tables;
mod unnest;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::execution::{FunctionRegistry, SessionState};

pub(super) use self::dependence::{needs_rewrite, partial_dependence, rewrite};
pub(super) use self::tables::ModelTable;
pub(super) use self::unnest::ForgetKeysAtUnnest;

pub(super) fn register(state: &mut SessionState) -> Result<()> {
    state.register_udf(super::predict::shap())?;
    state.register_udaf(partial_dependence())?;
    for table in ModelTable::ALL {
        state.register_udtf(table.name(), Arc::new(table));
        state.register_relation_planner(Arc::new(table))?;
    }
    Ok(())
}
