//! The host's tables, as the companion sees them.
//!
//! The host scans them itself, called through `_tables.py`. A scan over FFI would lose its object stores and threads.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{CatalogProvider, CatalogProviderList, SchemaProvider, Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStream;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::SessionContext;
use datafusion_proto::bytes::Serializeable;
use pyo3::prelude::*;

use crate::{capsule, interpreter};

pub fn on_tables(mut state: SessionState, tables: Py<PyAny>) -> SessionContext {
    state.register_catalog_list(Arc::new(Namespace { tables: Arc::new(tables), path: Vec::new() }));
    SessionContext::new_with_state(state)
}

/// All catalogs, one catalog or one schema. It lists nothing, and leaves it to the host to say what exists.
#[derive(Debug)]
struct Namespace {
    tables: Arc<Py<PyAny>>,
    path: Vec<String>,
}

impl Namespace {
    fn child(&self, name: &str) -> Arc<Self> {
        Arc::new(Self { tables: Arc::clone(&self.tables), path: [&self.path[..], &[name.into()]].concat() })
    }
}

impl CatalogProviderList for Namespace {
    fn register_catalog(&self, _: String, _: Arc<dyn CatalogProvider>) -> Option<Arc<dyn CatalogProvider>> {
        None
    }

    fn catalog_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn catalog(&self, name: &str) -> Option<Arc<dyn CatalogProvider>> {
        Some(self.child(name))
    }
}

impl CatalogProvider for Namespace {
    fn schema_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn schema(&self, name: &str) -> Option<Arc<dyn SchemaProvider>> {
        Some(self.child(name))
    }
}

#[async_trait]
impl SchemaProvider for Namespace {
    fn table_names(&self) -> Vec<String> {
        Vec::new()
    }

    fn table_exist(&self, _: &str) -> bool {
        false
    }

    async fn table(&self, name: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let named = self.child(name);
        let find = move |py: Python<'_>| {
            let found = named.tables.bind(py).call_method1("find", (&named.path,))?;
            let Some(table) = found.extract::<Option<Bound<PyAny>>>()? else { return Ok(None) };
            let schema = Arc::new(capsule::schema(&table.getattr("schema")?)?);
            Ok(Some(Arc::new(Table { table: Arc::new(table.unbind()), schema }) as _))
        };
        let found = tokio::task::spawn_blocking(|| interpreter::call(find)).await;
        found.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?
    }
}

#[derive(Debug)]
struct Table {
    table: Arc<Py<PyAny>>,
    schema: SchemaRef,
}

/// A filter that means the same to the host, in the form that it reads.
fn for_host(filter: &Expr) -> Option<Vec<u8>> {
    use Expr::{Between, BinaryExpr, Cast, Column, InList, IsNotNull, IsNull, Literal, Not};
    let is_plain = |part: &Expr| {
        matches!(
            part,
            Between(_)
                | BinaryExpr(_)
                | Cast(_)
                | Column(_)
                | InList(_)
                | IsNotNull(_)
                | IsNull(_)
                | Literal(..)
                | Not(_)
        )
    };
    let needs_more = filter.exists(|part| Ok(!is_plain(part))).ok()?;
    if needs_more { None } else { filter.to_bytes().ok().map(Vec::from) }
}

#[async_trait]
impl TableProvider for Table {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        Ok(vec![TableProviderFilterPushDown::Inexact; filters.len()])
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let schema = datafusion::common::project_schema(&self.schema, projection)?;
        let filters = filters.iter().filter_map(for_host).collect();
        let scan = Scan { table: Arc::clone(&self.table), schema: Arc::clone(&schema), filters, limit };
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![Arc::new(scan)], None, [], false, limit)?))
    }
}

#[derive(Clone, Debug)]
struct Scan {
    table: Arc<Py<PyAny>>,
    schema: SchemaRef,
    filters: Vec<Vec<u8>>,
    limit: Option<usize>,
}

impl PartitionStream for Scan {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStream::builder(Arc::clone(&self.schema), 2);
        let (scan, sender) = (self.clone(), stream.tx());
        stream.spawn_blocking(move || {
            let start = |py: Python<'_>| {
                let columns: Vec<_> = scan.schema.fields().iter().map(|field| field.name()).collect();
                scan.table.call_method1(py, "scan", (columns, &scan.filters, scan.limit))
            };
            let batches = interpreter::call(start)?;
            // One call for each batch, since Python's exit cannot wait for a reader that has stopped reading.
            let next = |py: Python<'_>| batches.bind(py).try_iter()?.next().map(|it| capsule::batch(&it?)).transpose();
            while let Some(batch) = interpreter::call(next)? {
                // The host gives one column when none is wanted.
                let columns = batch.columns().iter().take(scan.schema.fields().len()).cloned().collect();
                let rows = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
                let batch = RecordBatch::try_new_with_options(Arc::clone(&scan.schema), columns, &rows)?;
                if sender.blocking_send(Ok(batch)).is_err() {
                    break;
                }
            }
            interpreter::call(|py| batches.call_method0(py, "close").map(drop))
        });
        stream.build()
    }
}
