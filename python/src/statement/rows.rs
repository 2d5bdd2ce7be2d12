//! A query of the companion, as a table for the host. Each scan runs it again.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::{DataFusionError, Result, internal_err};
use datafusion::execution::{SendableRecordBatchStream, TaskContext, TaskContextProvider};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion_ffi::table_provider::FFI_TableProvider;
use futures::{FutureExt, StreamExt, TryFutureExt, stream};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use tokio::sync::mpsc;

use crate::runtime::{self, raised};

#[pyclass(frozen, skip_from_py_object, module = "datafusion_gbdt._native")]
#[derive(Clone)]
pub struct Rows {
    frame: Arc<DataFrame>,
    schema: SchemaRef,
    /// FFI needs one for every scan, and holds it only weakly.
    context: Arc<SessionContext>,
}

impl Rows {
    /// Plans the query to the end, so that its faults show before a table is dropped to make way for it.
    pub async fn new(frame: DataFrame) -> Result<Self> {
        let physical = frame.clone().create_physical_plan().await?.schema();
        let columns = frame.schema().columns();
        let field = |(column, field): (&datafusion::common::Column, &Arc<Field>)| {
            // A table has no qualifiers to tell `a.x` from `b.x`.
            let is_shared = columns.iter().filter(|other| other.name == column.name).count() > 1;
            field.as_ref().clone().with_name(if is_shared { column.flat_name() } else { column.name.clone() })
        };
        let schema = Arc::new(Schema::new(columns.iter().zip(physical.fields()).map(field).collect::<Vec<_>>()));
        let context = Arc::new(SessionContext::new_with_state(frame.clone().into_parts().0));
        Ok(Self { frame: Arc::new(frame), schema, context })
    }

    async fn send(self, sender: &mpsc::Sender<Result<RecordBatch>>) -> Result<()> {
        let mut batches = self.frame.as_ref().clone().execute_stream().await?;
        while let Some(batch) = batches.next().await.transpose()? {
            let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
            let renamed = RecordBatch::try_new_with_options(Arc::clone(&self.schema), batch.columns().into(), &rows)?;
            if sender.send(Ok(renamed)).await.is_err() {
                break;
            }
        }
        Ok(())
    }
}

#[pymethods]
impl Rows {
    fn __datafusion_table_provider__<'py>(&self, host: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyCapsule>> {
        let table = StreamingTable::try_new(Arc::clone(&self.schema), vec![Arc::new(self.clone())]).map_err(raised)?;
        let runtime = runtime::handle().map_err(raised)?.clone();
        let context: Arc<dyn TaskContextProvider> = self.context.clone();
        let provider = FFI_TableProvider::new(Arc::new(table), false, Some(runtime), &context, None);
        PyCapsule::new_with_value(host.py(), provider, c"datafusion_table_provider")
    }
}

impl PartitionStream for Rows {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The host's thread only waits, so it is free to notice Ctrl-C. Dropping the stream stops the query.
    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let (rows, (sender, receiver)) = (self.clone(), mpsc::channel(2));
        let produce = async move {
            let sent = AssertUnwindSafe(rows.send(&sender)).catch_unwind().await;
            if let Err(error) = sent.unwrap_or_else(|_| internal_err!("the query panicked")) {
                _ = sender.send(Err(error)).await;
            }
        };
        let start = async move {
            let running = (receiver, runtime::spawn(produce)?);
            let next = |mut running: (mpsc::Receiver<_>, _)| async { Some((running.0.recv().await?, running)) };
            Ok::<_, DataFusionError>(stream::unfold(running, next))
        };
        Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), start.try_flatten_stream().fuse()))
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_tuple("Rows").field(&self.schema).finish()
    }
}
