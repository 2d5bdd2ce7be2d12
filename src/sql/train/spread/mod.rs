//! Training on a cluster. Under `GROUP BY`, a shuffle brings each group's rows to one worker, which trains as a lone
//! process would. For one model of all rows, a shuffle brings equal rows together, and the workers train as a team.

mod exec;
mod key;

use std::sync::Arc;

use datafusion::common::Result;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{Partitioning, PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, AggregateOutputMode};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::statistics::{StatisticsArgs, StatisticsContext};
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};

pub(in crate::sql) use self::exec::{SpreadExec, Work};
pub(in crate::sql) use self::key::row_key;
use super::{Call, Learn};

/// With fewer rows in its tables, a training would spend its time waiting for the network.
const FEW_ROWS: usize = 10_000;

type Plan = Arc<dyn ExecutionPlan>;
type Expr = Arc<dyn PhysicalExpr>;

/// The last stage of an aggregate that trains.
fn training(node: &Plan) -> Option<&AggregateExec> {
    let trains = |aggregate: &&AggregateExec| aggregate.aggr_expr().iter().any(|call| Learn::of(call.fun()).is_some());
    node.downcast_ref::<AggregateExec>()
        .filter(trains)
        .filter(|it| it.mode().output_mode() == AggregateOutputMode::Final)
}

/// A first stage would hand on tickets for rows that stay in its process. Run it before partitioning is settled.
#[derive(Debug)]
pub(in crate::sql) struct TrainInOneStage;

impl PhysicalOptimizerRule for TrainInOneStage {
    fn name(&self) -> &str {
        "gbdt_train_in_one_stage"
    }

    fn schema_check(&self) -> bool {
        true
    }

    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        let join_stages = |node: Plan| {
            let stages = training(&node).and_then(|last| Some((last, last.input().downcast_ref::<AggregateExec>()?)));
            let Some((last, first)) = stages.filter(|(_, first)| *first.mode() == AggregateMode::Partial) else {
                return Ok(Transformed::no(node));
            };
            let is_by_key = *last.mode() == AggregateMode::FinalPartitioned && !first.group_expr().has_grouping_set();
            let mode = if is_by_key { AggregateMode::SinglePartitioned } else { AggregateMode::Single };
            let (calls, filters) = (first.aggr_expr().to_vec(), first.filter_expr().to_vec());
            let (groups, input) = (first.group_expr().clone(), Arc::clone(first.input()));
            let joined = AggregateExec::try_new(mode, groups, calls, filters, input, first.input_schema())?;
            Ok(Transformed::yes(Arc::new(joined) as Plan))
        };
        Ok(plan.transform_up(join_stages)?.data)
    }
}

/// Takes a finished plan that `TrainInOneStage` has shaped, and that `TrainOffThread` has not.
pub(in crate::sql) fn spread(plan: Plan, options: &Arc<ConfigOptions>) -> Result<Plan> {
    let visit = |node: Plan| {
        let Some(aggregate) = training(&node) else { return Ok(Transformed::no(node)) };
        let is_large = rows_in_tables(&node).is_none_or(|rows| rows >= FEW_ROWS);
        if is_large && aggregate.group_expr().is_true_no_grouping() && aggregate.aggr_expr().len() == 1 {
            return as_team(aggregate, options).map(Transformed::yes);
        }
        let is_by_key =
            *aggregate.mode() == AggregateMode::SinglePartitioned && node.output_partitioning().partition_count() > 1;
        Ok(Transformed::yes(Arc::new(SpreadExec::new(node, Work::Groups { on_all: is_large && is_by_key })) as Plan))
    };
    Ok(plan.transform_up(visit)?.data)
}

fn rows_in_tables(plan: &Plan) -> Option<usize> {
    if !plan.children().is_empty() {
        return plan.children().into_iter().map(rows_in_tables).sum();
    }
    StatisticsContext::new().compute(plan.as_ref(), &StatisticsArgs::new()).ok()?.num_rows.get_value().copied()
}

fn as_team(aggregate: &AggregateExec, options: &Arc<ConfigOptions>) -> Result<Plan> {
    let (expression, mut rows) = (&aggregate.aggr_expr()[0], Arc::clone(aggregate.input()));
    let function = Learn::of(expression.fun()).expect("the only call trains");
    let mut arguments = expression.expressions();
    let call = Call::of_physical(function, &arguments, &aggregate.input_schema())?;
    let manifest = arguments.pop().and_then(|last| Some(last.downcast_ref::<Literal>()?.value().to_string()));
    if let Some(joined) = rows.downcast_ref::<CoalescePartitionsExec>().filter(|it| it.fetch().is_none()) {
        rows = Arc::clone(joined.input());
    }
    if let Some(filter) = &aggregate.filter_expr()[0] {
        rows = Arc::new(FilterExec::try_new(Arc::clone(filter), rows)?);
    }
    // A constant `init_model` joins the rows after the shuffle, which would send it with every batch.
    let constant = arguments.pop_if(|last| call.has_init_model() && collect_columns(last).is_empty());
    let name = |index: usize| format!("argument_{index}");
    let project = |expressions: Vec<Expr>, input: Plan| {
        ProjectionExec::try_new(expressions.into_iter().enumerate().map(|(index, it)| (it, name(index))), input)
    };
    let columns: Vec<_> =
        (0..arguments.len()).map(|index| Arc::new(Column::new(&name(index), index)) as Expr).collect();
    rows = Arc::new(project(arguments, rows)?);
    let keyed = columns[call.key_arguments()].to_vec();
    let key = ScalarFunctionExpr::try_new(row_key(), keyed, &rows.schema(), Arc::clone(options))?;
    let by_key = Partitioning::Hash(vec![Arc::new(key)], options.execution.target_partitions);
    rows = Arc::new(RepartitionExec::try_new(rows, by_key)?);
    if let Some(constant) = constant {
        rows = Arc::new(project(columns.into_iter().chain([constant]).collect(), rows)?);
    }
    let work = Work::Team {
        function,
        manifest: manifest.unwrap_or_default(),
        result: aggregate.schema().field(0).name().clone(),
        job: uuid::Uuid::new_v4().as_u128(),
    };
    Ok(Arc::new(CoalescePartitionsExec::new(Arc::new(SpreadExec::new(rows, work)))))
}
