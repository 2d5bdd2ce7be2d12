//! `gbdt_devices()`: a table of the devices, and of what each has done in this process.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{MemTable, Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;

use crate::device::gpu::Counters;
use crate::engine::{DeviceReport, Engine};

#[cfg_attr(
    test,
    datafusion_macros::user_doc(
        doc_section(label = "Devices"),
        description = "A table with a row for the CPU and each GPU. A back end that cannot be used has a row that says \
                   why. The counters cover the whole process.

| Column | Meaning |
| --- | --- |
| `device` | What to give `SET gbdt.device`, such as `'cuda:0'` |
| `name` | The hardware's name |
| `status` | `ready`, or `unavailable` and the reason |
| `resident_bytes` | Memory that is held on the device now |
| `kernel_builds`, `kernel_launches` | How often kernels were built, and started |
| `waits` | How often the host waited for the device |
| `bytes_to_device`, `bytes_from_device` | Bytes copied each way |
| `model_uploads` | How often a model was copied there for scoring |",
        syntax_example = "gbdt_devices()",
        sql_example = "```sql
SELECT device, name, status FROM gbdt_devices();
```"
    )
)]
#[derive(Debug)]
pub(super) struct DevicesFunction;

#[cfg(test)]
pub(super) fn documentation() -> Option<&'static datafusion_doc::Documentation> {
    DevicesFunction.doc()
}

impl TableFunctionImpl for DevicesFunction {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        if !arguments.exprs().is_empty() {
            return plan_err!("gbdt_devices takes no arguments");
        }
        Ok(Arc::new(DevicesTable(table(&[])?.schema())))
    }
}

/// Reads the counters when it is scanned, so that a view of it stays current.
#[derive(Debug)]
struct DevicesTable(SchemaRef);

#[async_trait]
impl TableProvider for DevicesTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.0)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let reports = tokio::task::spawn_blocking(|| Engine::shared().report()).await;
        let batch = table(&reports.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?)?;
        MemTable::try_new(self.schema(), vec![vec![batch]])?.scan(session, projection, filters, limit).await
    }
}

fn table(reports: &[DeviceReport]) -> Result<RecordBatch> {
    let texts = |text: fn(&DeviceReport) -> Option<String>| -> ArrayRef {
        Arc::new(reports.iter().map(text).collect::<StringArray>())
    };
    let numbers = |number: &dyn Fn(&DeviceReport) -> u64| -> ArrayRef {
        Arc::new(reports.iter().map(|report| number(report) as i64).collect::<Int64Array>())
    };
    let counts = |counter: fn(&Counters) -> &AtomicU64| numbers(&|report| counter(&report.counters).load(Relaxed));
    let columns = [
        ("device", texts(|it| Some(it.device.clone()))),
        ("name", texts(|it| it.name.clone())),
        ("status", texts(|it| Some(it.fault.as_ref().map_or("ready".into(), |fault| format!("unavailable: {fault}"))))),
        ("resident_bytes", numbers(&|it| it.resident_bytes as u64)),
        ("kernel_builds", counts(|it| &it.kernel_builds)),
        ("kernel_launches", counts(|it| &it.kernel_launches)),
        ("waits", counts(|it| &it.waits)),
        ("bytes_to_device", counts(|it| &it.bytes_to_device)),
        ("bytes_from_device", counts(|it| &it.bytes_from_device)),
        ("model_uploads", counts(|it| &it.model_uploads)),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, name == "name")))?)
}
