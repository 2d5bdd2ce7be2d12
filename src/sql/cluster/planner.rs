//! Planning a query for the workers that answer, or else for this process.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::display::{PlanType, StringifiedPlan};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, config_err};
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::explain::ExplainExec;
use datafusion_distributed::{NetworkBoundaryExt, display_plan_ascii};
use futures::future::{join_all, try_join_all};
use tonic::{Code, Status};
use url::Url;

use super::client::{Client, failure};
use super::server::Request;
use super::shelf::Shelf;
use super::stages::StagesExec;
use super::{FILE_BYTES_PER_PARTITION, codec, reshape, tasks};
use crate::sql::predict::{BunchBeforeJoin, HashTheModels, TidyModels};
use crate::sql::train::{TrainInOneStage, TrainOffThread, spread};

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Clone, Debug)]
pub(super) struct Workers {
    pub client: Client,
    pub urls: Vec<Url>,
}

impl Workers {
    pub fn of_task(&self, task: usize) -> &Url {
        &self.urls[task % self.urls.len()]
    }

    /// Leaves out those that are down, unless all are. One that refuses us is an error.
    pub async fn answering(&self) -> Result<Self> {
        let greet = async |url: &Url| {
            let greeting = Request::Has(Vec::new());
            let reply = tokio::time::timeout(self.client.cluster.timeout, self.client.call(url, &greeting, Vec::new()));
            reply.await.unwrap_or_else(|_| Err(Status::unavailable("no answer within the timeout")))
        };
        let mut greetings = Vec::new();
        for url in &self.urls {
            greetings.push(greet(url));
        }
        let (mut urls, mut lost) = (Vec::new(), Vec::new());
        for (url, reply) in self.urls.iter().zip(join_all(greetings).await) {
            match reply {
                Ok(_) => urls.push(url.clone()),
                Err(status) if matches!(status.code(), Code::Unauthenticated | Code::FailedPrecondition) => {
                    return Err(failure(url, &status));
                }
                Err(status) => lost.push(failure(url, &status).message().into_owned()),
            }
        }
        if urls.is_empty() {
            let causes: String = lost.iter().map(|cause| format!("\n{cause}")).collect();
            return config_err!("no worker answers. Start one with gbdt-sql --worker HOST:PORT{causes}");
        }
        lost.iter().for_each(|cause| log::warn!("{cause}. Going on without it"));
        Ok(Self { client: self.client.clone(), urls })
    }

    async fn send(&self, url: &Url, models: &HashMap<String, Vec<u8>>) -> Result<()> {
        let call =
            async |request: Request, body| self.client.call(url, &request, body).await.map_err(|it| failure(url, &it));
        let held = call(Request::Has(models.keys().cloned().collect()), Vec::new()).await?;
        for (model, is_held) in models.values().zip(held) {
            if is_held == 0 {
                call(Request::Keep, model.clone()).await?;
            }
        }
        Ok(())
    }
}

/// `None` if the session has no workers, or the plan is one for its own planner, `local`. Its models are bound.
pub(in crate::sql) async fn distribute(
    plan: &LogicalPlan,
    session: &dyn Session,
    local: &(dyn QueryPlanner + Send + Sync),
) -> Result<Option<Plan>> {
    let workers = session.config().get_extension::<Workers>();
    let Some((workers, state)) = workers.zip(session.as_any().downcast_ref::<SessionState>()) else { return Ok(None) };
    // Stages run once, and the step of a recursion many times.
    if plan.exists(|node| Ok(matches!(node, LogicalPlan::RecursiveQuery(_))))? {
        log::warn!("this query is recursive, so it runs here and not on the workers");
        return Ok(None);
    }
    if let LogicalPlan::Explain(explain) = plan {
        let draft = Draft::new(reshape::blank_subqueries(&explain.plan)?, state, local).await?;
        return Ok(draft.cut(&workers).await?.map(|cut| {
            let shown = StringifiedPlan::new(PlanType::FinalPhysicalPlan, display_plan_ascii(&*cut.stages, false));
            let plans = explain.stringified_plans.iter().cloned().chain([shown]).collect();
            Arc::new(ExplainExec::new(Arc::clone(explain.schema.inner()), plans, explain.verbose)) as Plan
        }));
    }
    let draft = Draft::new(plan.clone(), state, local).await?;
    if let Some(cut) = draft.cut(&workers).await? {
        let answering = workers.answering().await?;
        let cut = if answering.urls == workers.urls { Some(cut) } else { draft.cut(&answering).await? };
        if let Some(cut) = cut {
            let mut deliveries = Vec::new();
            for url in answering.urls.iter().filter(|_| !draft.models.is_empty()) {
                deliveries.push(answering.send(url, &draft.models));
            }
            try_join_all(deliveries).await?;
            return Ok(Some(Arc::new(cut)));
        }
    }
    TrainOffThread.optimize(draft.plan, state.config_options()).map(Some)
}

/// A physical plan for one process, in a shape that can be cut.
struct Draft {
    plan: Plan,
    state: SessionState,
    /// The plan's constant models, by key.
    models: HashMap<String, Vec<u8>>,
}

impl Draft {
    async fn new(plan: LogicalPlan, session: &SessionState, local: &(dyn QueryPlanner + Send + Sync)) -> Result<Self> {
        let shelf = Arc::new(Shelf::new(usize::MAX));
        let (plan, models) = reshape::shelve_models(plan, &shelf)?;
        let mut rules = session.physical_optimizers().to_vec();
        // A join that collects one side would run on one worker, and the last two add what cannot be sent.
        let local_rules = [TrainOffThread.name(), HashTheModels.name(), BunchBeforeJoin.name(), TidyModels.name()];
        rules.retain(|rule| !local_rules.contains(&rule.name()));
        rules.insert(0, Arc::new(TrainInOneStage));
        let mut state =
            SessionStateBuilder::new_from_existing(session.clone()).with_physical_optimizer_rules(rules).build();
        tasks::register_hidden_functions(&mut state, &shelf)?;
        // Stages are cut where partitions are joined or dealt anew, so there must be several.
        let options = state.config_mut().options_mut();
        options.execution.target_partitions = options.execution.target_partitions.max(2);
        options.optimizer.repartition_file_min_size = FILE_BYTES_PER_PARTITION;
        let plan = local.create_physical_plan(&reshape::separate_trainings(plan)?, &state).await?;
        Ok(Self { plan, state, models })
    }

    /// `None` if it is too small to be cut, or needs something that only this process has.
    async fn cut(&self, workers: &Workers) -> Result<Option<StagesExec>> {
        let options = self.state.config().options();
        let planned = Planned(spread(Arc::clone(&self.plan), options)?);
        let builder = SessionStateBuilder::new_from_existing(self.state.clone()).with_query_planner(Arc::new(planned));
        let state = tasks::coordinator_session(builder, workers, options)?;
        let stages = state.query_planner().create_physical_plan(&LogicalPlan::default(), &state).await?;
        let context = state.task_ctx();
        if let Some(operator) = codec::first_unsendable(&stages, false, &context) {
            log::warn!("this query runs here and not on the workers, since its {} cannot be sent", operator.name());
            return Ok(None);
        }
        Ok(stages.exists(|node| Ok(node.is_network_boundary()))?.then_some(StagesExec { stages, context }))
    }
}

/// Hands `datafusion-distributed` a plan that is made already.
#[derive(Debug)]
struct Planned(Plan);

#[async_trait]
impl QueryPlanner for Planned {
    async fn create_physical_plan(&self, _: &LogicalPlan, _: &dyn Session) -> Result<Plan> {
        Ok(Arc::clone(&self.0))
    }
}
