//! This crate's operators as bytes, and whether a plan's stages can be sent at all.

use std::sync::Arc;

use datafusion::common::{Result, internal_datafusion_err, not_impl_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::source::DataSourceExec;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::physical_plan::{
    ChildrenPropertiesMode, ExecutionPlan, ExecutionPlanProperties, ReplaceChildrenOptions,
};
use datafusion_distributed::{DistributedCodec, DistributedLeafExec, NetworkBoundaryExt};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use serde::{Deserialize, Serialize};

use crate::sql::predict::{Calls, GatherExec};
use crate::sql::train::{SpreadExec, Work};

/// A table in memory travels inside its plan, as one message.
const MAX_SENT_TABLE_BYTES: usize = 1 << 30;

type Plan = Arc<dyn ExecutionPlan>;

#[derive(Serialize, Deserialize)]
enum Operator {
    Gather(Calls),
    Spread(Work),
}

#[derive(Debug)]
pub(super) struct Codec;

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Plan],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Plan> {
        let (operator, [input]) = (rmp_serde::from_slice(bytes), inputs) else {
            return not_impl_err!("a gbdt operator takes one input");
        };
        let input = Arc::clone(input);
        Ok(match operator.map_err(|error| internal_datafusion_err!("{error}"))? {
            Operator::Gather(calls) => Arc::new(GatherExec { input, calls }),
            Operator::Spread(work) => Arc::new(SpreadExec::new(input, work)),
        })
    }

    fn try_encode(&self, node: Plan, bytes: &mut Vec<u8>, _: &dyn PhysicalProtoConverterExtension) -> Result<()> {
        let operator = match (node.downcast_ref::<GatherExec>(), node.downcast_ref::<SpreadExec>()) {
            (Some(gather), _) => Operator::Gather(gather.calls.clone()),
            (_, Some(spread)) => Operator::Spread(spread.work.clone()),
            _ => return not_impl_err!("it has no form in bytes"),
        };
        rmp_serde::encode::write(bytes, &operator).map_err(|error| internal_datafusion_err!("{error}"))
    }
}

/// The first operator below a network boundary that a worker could not be sent.
pub(super) fn first_unsendable(plan: &Plan, is_remote: bool, context: &TaskContext) -> Option<Plan> {
    let is_boundary = plan.is_network_boundary();
    if is_remote && !is_boundary && round_trip(plan, context).inspect_err(|error| log::debug!("{error}")).is_err() {
        return Some(Arc::clone(plan));
    }
    plan.children().into_iter().find_map(|child| first_unsendable(child, is_remote || is_boundary, context))
}

/// Of one operator, with empty inputs.
fn round_trip(node: &Plan, context: &TaskContext) -> Result<()> {
    if let Some(leaf) = node.downcast_ref::<DistributedLeafExec>() {
        return round_trip(leaf.original(), context);
    }
    if let Some(table) =
        node.downcast_ref::<DataSourceExec>().and_then(|it| it.data_source().downcast_ref::<MemorySourceConfig>())
    {
        let batches = table.partitions().iter().flatten();
        let bytes: usize = batches.map(|batch| crate::sql::train::retained_bytes(batch.columns())).sum();
        return if bytes <= MAX_SENT_TABLE_BYTES { Ok(()) } else { not_impl_err!("the table has {bytes} bytes") };
    }
    let empty = |child: &Plan| {
        Arc::new(EmptyExec::new(child.schema()).with_partitions(child.output_partitioning().partition_count())) as Plan
    };
    let alone = match node.children().into_iter().map(empty).collect::<Vec<_>>() {
        none if none.is_empty() => Arc::clone(node),
        inputs => {
            Arc::clone(node).replace_children(inputs, ReplaceChildrenOptions::new(ChildrenPropertiesMode::Recompute))?
        }
    };
    let codec = DistributedCodec::new_combined_with_user(context.session_config());
    let bytes = physical_plan_to_bytes_with_extension_codec(alone, &codec)?;
    physical_plan_from_bytes_with_extension_codec(&bytes, context, &codec).map(drop)
}
