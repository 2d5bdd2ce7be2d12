//! Everything that knows DataFusion.

mod arguments;
#[cfg(feature = "distributed")]
mod cluster;
mod devices;
mod explain;
mod export;
#[cfg(feature = "ffi")]
pub mod ffi;
pub mod functions;
mod import;
mod inspect;
mod markers;
mod memory;
mod metrics;
mod operator;
mod predict;
mod progress;
#[cfg(test)]
mod reference;
mod rewrite;
mod settings;
mod statement;
mod store;
mod train;

use std::sync::Arc;

use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{FunctionRegistry, SessionStateBuilder};
use datafusion::logical_expr::ScalarUDF;
use datafusion::prelude::SessionContext;

#[cfg(feature = "distributed")]
pub use cluster::Cluster;
pub use progress::TrainingProgress;
pub use statement::{sql, sql_with_options};

use self::rewrite::RewriteCalls;
use self::settings::Settings;
use crate::Error;

/// Adds the `gbdt` functions, settings and planner rules to a session. It grants no access to files.
///
/// Call it after setting a query planner, which it wraps, and before `PREPARE`: DataFusion forgets prepared statements
/// when a session's rules change. Calling it again does nothing.
pub fn register_all(ctx: &SessionContext) -> Result<()> {
    let shared = ctx.state_ref();
    let mut state = shared.write();
    if rewrite::is_registered(&state) {
        return Ok(());
    }
    let mut builder = SessionStateBuilder::new_from_existing(state.clone())
        .with_session_id(state.session_id().into())
        .with_query_planner(Arc::new(store::LoadModels(Arc::clone(state.query_planner()))))
        .with_physical_optimizer_rule(Arc::new(train::TrainOffThread))
        .with_physical_optimizer_rule(Arc::new(predict::ReuseScores))
        .with_physical_optimizer_rule(Arc::new(predict::BunchBeforeJoin))
        .with_physical_optimizer_rule(Arc::new(predict::GatherForModels))
        .with_physical_optimizer_rule(Arc::new(predict::TidyModels))
        .with_physical_optimizer_rule(Arc::new(predict::KeepModelKeys));
    // First, while wildcards are unexpanded and arguments still have their names. PREPARE runs only the optimizer.
    builder.analyzer().get_or_insert_default().rules.insert(0, Arc::new(RewriteCalls));
    builder.optimizer().get_or_insert_default().rules.insert(0, Arc::new(RewriteCalls));
    builder.optimizer().get_or_insert_default().rules.insert(1, Arc::new(explain::ForgetKeysAtUnnest));
    builder.optimizer().get_or_insert_default().rules.push(Arc::new(store::ModelsBeforeJoin));
    builder.optimizer().get_or_insert_default().rules.push(Arc::new(predict::ScoreAfterJoin));
    predict::add_join_rules(&mut builder.physical_optimizers().get_or_insert_default().rules);
    let mut extended = builder.build();
    extended.config_mut().options_mut().extensions.insert(Settings::default());
    for function in train::Learn::ALL {
        extended.register_udaf(function.function())?;
    }
    let scalars = predict::OUTPUTS.map(predict::function).into_iter().chain(predict::for_split_columns());
    for function in scalars.chain(inspect::Inspect::ALL.map(|it| Arc::new(ScalarUDF::from(it)))) {
        extended.register_udf(function)?;
    }
    for marker in markers::Marker::ALL {
        extended.register_udf(Arc::new(marker.into()))?;
    }
    for metric in metrics::all() {
        if extended.udaf(metric.name()).is_err() && extended.udf(metric.name()).is_err() {
            extended.register_udaf(metric)?;
        }
    }
    explain::register(&mut extended)?;
    import::register(&mut extended)?;
    export::register(&mut extended)?;
    extended.register_udtf("gbdt_devices", Arc::new(devices::DevicesFunction));
    *state = extended;
    Ok(())
}

/// Lets the session's SQL reach files and object stores through this crate, as `read_gbdt` and
/// `SET gbdt.model_store` do. It calls [`register_all`] first.
///
/// SQL can then name any location that the session's object stores can reach, which by default is every local path.
pub fn allow_file_access(ctx: &SessionContext) -> Result<()> {
    register_all(ctx)?;
    if let Some(settings) = ctx.state_ref().write().config_mut().options_mut().extensions.get_mut::<Settings>() {
        settings.allows_files = true;
    }
    Ok(())
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        match error {
            Error::OutOfMemory(message) => Self::ResourcesExhausted(message),
            Error::Arrow(error) => error.into(),
            other => Self::Execution(other.to_string()),
        }
    }
}

/// For a fault that is found before the query runs.
fn at_planning(function: &str) -> impl Fn(Error) -> DataFusionError {
    move |error| DataFusionError::Plan(format!("{function}: {error}"))
}
