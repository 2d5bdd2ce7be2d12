//! Reading a large Parquet table twice, where that takes much less memory than holding its rows.
//!
//! The aggregate below a `TrainExec` runs once for the bin edges and once for the bins. Its rows may come in another
//! order the second time. If they are other rows, a third run holds them all.

use std::sync::Arc;

use arrow::array::RecordBatch;
use datafusion::common::Result;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::physical_plan::{FileScanConfig, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::coop::CooperativeExec;
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{self, ExecutionPlan};

use super::exec::{off_thread, open_gpus};
use super::ledger::{Ledger, Scan};
use crate::engine::Placement;
use crate::learn::FirstScan;
use crate::pages::return_freed_memory;
use crate::sql::settings;

/// Less memory than this is not worth a scan.
const LEAST_BYTES_SAVED: f64 = (256 << 20) as f64;
/// Rows are held until they are one in this many of the files'. So a filter that passes few rows is never repeated.
const HELD_SHARE: usize = 4;

/// Runs an aggregate with no groups until the ledger has the rows to train on, and returns its last result.
pub(super) async fn collect(
    aggregate: Arc<dyn ExecutionPlan>,
    ledger: &Arc<Ledger>,
    placement: Placement,
    context: &Arc<TaskContext>,
) -> Result<Vec<RecordBatch>> {
    let run = |plan| physical_plan::collect(plan, Arc::clone(context));
    let Some(held_rows) = held_rows(&aggregate, ledger, placement, context).await? else { return run(aggregate).await };
    let first = Arc::new(FirstScan::new(placement.isa, ledger.call.options(), held_rows));
    ledger.begin(Scan::First(Arc::clone(&first)))?;
    let result = run(Arc::clone(&aggregate)).await?;
    if !first.has_dropped_rows() {
        return Ok(result);
    }

    log::info!("reading the rows a second time, to bin them");
    let held = ledger.take_rows()?;
    let second = off_thread(Arc::clone(ledger), Arc::clone(context), 0, move |ledger, monitor| {
        let second = first.finish(&ledger.call.schema, held, monitor)?;
        return_freed_memory();
        Ok(Arc::new(second))
    });
    let second = second.await?;
    ledger.begin(Scan::Second(Arc::clone(&second)))?;
    let result = run(reset_plan_states(Arc::clone(&aggregate))?).await?;
    if ledger.with_rows(|rows| second.agrees_with(rows))? {
        return Ok(result);
    }

    log::info!("reading the rows a third time, since the bin edges were chosen for others");
    ledger.begin(Scan::Only)?;
    run(reset_plan_states(aggregate)?).await
}

/// How many rows a first scan holds before it settles on a second. `None` if there is to be only one.
async fn held_rows(
    aggregate: &Arc<dyn ExecutionPlan>,
    ledger: &Ledger,
    placement: Placement,
    context: &TaskContext,
) -> Result<Option<usize>> {
    let is_possible = ledger.call.trains_once() && FirstScan::suits(ledger.call.options());
    let Some(files) = repeatable_scan(aggregate)?.filter(|_| is_possible) else { return Ok(None) };
    if let Some(scans_twice) = settings::scans_twice(context.session_config().options()) {
        return Ok(scans_twice.then_some(0));
    }
    let rows = files.statistics().num_rows.get_value().copied().unwrap_or(0);
    // Spilled rows come back faster than Parquet is decoded, and a remote store may charge for each read.
    let pays = ledger.spiller()?.is_none()
        && files.object_store_url == ObjectStoreUrl::local_filesystem()
        && FirstScan::bytes_saved(&ledger.call.schema, rows, rows / HELD_SHARE)? >= LEAST_BYTES_SAVED;
    if !pays {
        return Ok(None);
    }
    // A GPU trains so fast that a second scan would be much of its time.
    Ok((open_gpus(placement, true).await? == 0).then_some(rows / HELD_SHARE))
}

/// The Parquet files that the rows come from, if all that happens to them on the way is cheap and repeats.
fn repeatable_scan(plan: &Arc<dyn ExecutionPlan>) -> Result<Option<&FileScanConfig>> {
    let stop_if = |is_found| if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue };
    let volatile = plan.apply_expressions(&mut |expression| Ok(stop_if(is_volatile(expression))))?;
    if volatile == TreeNodeRecursion::Stop || plan.fetch().is_some() {
        return Ok(None);
    }
    if let Some(source) = plan.downcast_ref::<DataSourceExec>() {
        return Ok(source.downcast_to_file_source::<ParquetSource>().map(|(files, _)| files));
    }
    let goes_row_by_row = plan.downcast_ref::<AggregateExec>().is_some_and(|it| it.group_expr().is_true_no_grouping())
        || plan.is::<CoalescePartitionsExec>()
        || plan.is::<CooperativeExec>()
        || plan.is::<FilterExec>()
        || plan.is::<ProjectionExec>()
        || plan.is::<RepartitionExec>();
    match plan.children()[..] {
        [input] if goes_row_by_row => repeatable_scan(input),
        _ => Ok(None),
    }
}
