//! How many tasks a stage has, where they run, and the session that each is given.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::config::ConfigOptions;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::execution::{FunctionRegistry, SessionState, SessionStateBuilder};
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::prelude::SessionContext;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExt, RouteTasksEvent, RouteTasksEventResponse,
    SessionStateBuilderExt, WorkerQueryContext, WorkerResolver,
};
use tonic::codegen::http::{HeaderMap, HeaderValue};
use url::{Url, form_urlencoded};

use super::client::{Client, parse_url};
use super::codec::Codec;
use super::planner::Workers;
use super::shelf::Shelf;
use crate::sql::settings::Settings;
use crate::sql::store::bytes_as_model;
use crate::sql::train::{SpreadExec, row_key};

/// Has the query's workers in order, and the settings that are not at their defaults.
const SESSION_HEADER: &str = "gbdt-session";
const WORKER_KEY: &str = "worker";

impl WorkerResolver for Workers {
    fn get_urls(&self) -> Result<Vec<Url>> {
        // A stage of one task would stay with the coordinator, so a lone worker takes two.
        Ok((0..self.urls.len().max(2)).map(|task| self.of_task(task).clone()).collect())
    }
}

/// Adds what stages need to a session whose query planner they are to wrap.
pub(super) fn coordinator_session(
    builder: SessionStateBuilder,
    workers: &Workers,
    options: &ConfigOptions,
) -> Result<SessionState> {
    let (routed, tasks) = (workers.clone(), workers.get_urls()?.len());
    // A team finds its members by task number.
    let route = move |stage: RouteTasksEvent| {
        let urls = (0..stage.task_count).map(|task| routed.of_task(task).clone());
        (stage.task_count > 1).then(|| Ok(RouteTasksEventResponse::new(urls.collect())))
    };
    let count = move |node: DesiredTaskCountEvent| {
        // Operators above a scan of one partition may count on seeing all its rows.
        let is_whole = node.plan.children().is_empty() && node.plan.output_partitioning().partition_count() == 1;
        let wanted = match node.plan.downcast_ref::<SpreadExec>() {
            Some(spread) => spread.work.wants_all_workers().then_some(DesiredTaskCountEventResponse::desired(tasks)),
            None => is_whole.then_some(DesiredTaskCountEventResponse::maximum(1)),
        };
        wanted.map(Ok)
    };
    Ok(builder
        .with_distributed_worker_resolver(workers.clone())
        .with_distributed_channel_resolver(workers.client.clone())
        .with_distributed_user_codec(Codec)
        .with_distributed_route_tasks_handler(route)
        .with_distributed_desired_task_count_handler(count)
        .with_distributed_passthrough_headers(session_header(workers, options)?)?
        .with_distributed_planner()
        .build())
}

fn session_header(workers: &Workers, options: &ConfigOptions) -> Result<HeaderMap> {
    let mut defaults = ConfigOptions::default();
    defaults.extensions.insert(Settings::default());
    let defaults: HashMap<_, _> = defaults.entries().into_iter().map(|entry| (entry.key, entry.value)).collect();
    let travels =
        |key: &str| key.starts_with("datafusion.execution.") || (key.starts_with("gbdt.") && key != "gbdt.model_store");
    let changed =
        options.entries().into_iter().filter(|it| travels(&it.key) && defaults.get(&it.key) != Some(&it.value));
    let text = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(workers.urls.iter().map(|url| (WORKER_KEY, url.as_str())))
        .extend_pairs(changed.filter_map(|entry| Some((entry.key, entry.value?))))
        .finish();
    let mut headers = HeaderMap::new();
    headers.insert(SESSION_HEADER, HeaderValue::try_from(text).map_err(|error| internal_datafusion_err!("{error}"))?);
    Ok(headers)
}

/// A plan names its functions, and these are ones that no SQL does.
pub(super) fn register_hidden_functions(state: &mut SessionState, shelf: &Arc<Shelf>) -> Result<()> {
    [shelf.function(), bytes_as_model(), row_key()].into_iter().try_for_each(|it| state.register_udf(it).map(drop))
}

pub(super) fn worker_session(
    query: WorkerQueryContext,
    host: &SessionState,
    client: &Client,
    shelf: &Arc<Shelf>,
) -> Result<SessionState> {
    let builder = query.builder.with_distributed_channel_resolver(client.clone()).with_distributed_user_codec(Codec);
    let mut state = builder.build();
    host.scalar_functions().values().try_for_each(|it| state.register_udf(Arc::clone(it)).map(drop))?;
    host.aggregate_functions().values().try_for_each(|it| state.register_udaf(Arc::clone(it)).map(drop))?;
    host.window_functions().values().try_for_each(|it| state.register_udwf(Arc::clone(it)).map(drop))?;
    let ctx = SessionContext::new_with_state(state);
    crate::register_all(&ctx)?;
    let mut state = ctx.state();
    register_hidden_functions(&mut state, shelf)?;
    let mut urls = Vec::new();
    for (key, value) in form_urlencoded::parse(query.headers.get(SESSION_HEADER).map_or(&[], HeaderValue::as_bytes)) {
        match &*key {
            WORKER_KEY => urls.push(parse_url(&value)?),
            setting => state.config_mut().options_mut().set(setting, &value)?,
        }
    }
    if urls.is_empty() {
        return Err(internal_datafusion_err!("a task came without its workers"));
    }
    state.config_mut().set_extension(Arc::new(Workers { client: client.clone(), urls }));
    Ok(state)
}
