//! `COPY ... STORED AS RAW`, which writes one value to a file with nothing around it.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use arrow::array::{Array, AsArray};
use arrow::compute::cast;
use arrow::datatypes::{DataType, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::{GetExt, Result, Statistics, exec_datafusion_err, exec_err, plan_err};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::{FileFormat, FileFormatFactory};
use datafusion::datasource::physical_plan::{CsvSource, FileScanConfig, FileSinkConfig, FileSource};
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use datafusion::physical_expr::LexRequirement;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use futures::TryStreamExt;

use crate::data::plain_type;
use crate::sql::settings::Settings;

const EXTENSION: &str = "raw";
const CLAUSE: &str = "STORED AS RAW";

/// A format that the host has under the same name stays.
pub(super) fn register(state: &mut SessionState) -> Result<()> {
    match state.get_file_format_factory(EXTENSION) {
        Some(_) => Ok(()),
        None => state.register_file_format(Arc::new(RawFormat), false),
    }
}

#[derive(Debug)]
struct RawFormat;

fn cannot_read<T>() -> Result<T> {
    plan_err!("{CLAUSE} is only for COPY to write with. Read a model's file with read_gbdt")
}

impl GetExt for RawFormat {
    fn get_ext(&self) -> String {
        EXTENSION.into()
    }
}

impl FileFormatFactory for RawFormat {
    fn create(&self, _: &dyn Session, options: &HashMap<String, String>) -> Result<Arc<dyn FileFormat>> {
        match options.keys().min() {
            Some(option) => plan_err!("{CLAUSE} takes no options. Leave out '{option}'"),
            None => Ok(Arc::new(Self)),
        }
    }

    fn default(&self) -> Arc<dyn FileFormat> {
        Arc::new(Self)
    }
}

#[async_trait]
impl FileFormat for RawFormat {
    fn get_ext(&self) -> String {
        EXTENSION.into()
    }

    fn get_ext_with_compression(&self, _: &FileCompressionType) -> Result<String> {
        Ok(EXTENSION.into())
    }

    fn compression_type(&self) -> Option<FileCompressionType> {
        None
    }

    async fn infer_schema(&self, _: &dyn Session, _: &Arc<dyn ObjectStore>, _: &[ObjectMeta]) -> Result<SchemaRef> {
        cannot_read()
    }

    async fn infer_stats(
        &self,
        _: &dyn Session,
        _: &Arc<dyn ObjectStore>,
        _: SchemaRef,
        _: &ObjectMeta,
    ) -> Result<Statistics> {
        cannot_read()
    }

    async fn create_physical_plan(&self, _: &dyn Session, _: FileScanConfig) -> Result<Arc<dyn ExecutionPlan>> {
        cannot_read()
    }

    /// It cannot fail, and only `create_physical_plan` would get what it gives.
    fn file_source(&self, schema: TableSchema) -> Arc<dyn FileSource> {
        Arc::new(CsvSource::new(schema))
    }

    async fn create_writer_physical_plan(
        &self,
        input: Arc<dyn ExecutionPlan>,
        session: &dyn Session,
        target: FileSinkConfig,
        _: Option<LexRequirement>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        session.config_options().extensions.get::<Settings>().cloned().unwrap_or_default().check_file_access(CLAUSE)?;
        let is_one_file = matches!(&target.table_paths[..], [url] if !url.is_collection() && url.get_glob().is_none());
        if !target.table_partition_cols.is_empty() || !is_one_file {
            return plan_err!("{CLAUSE} writes one file. Give it a file's path, and no PARTITIONED BY");
        }
        let is_writable = |data_type: &DataType| data_type.is_string() || data_type.is_binary();
        if !matches!(&target.output_schema.fields()[..], [only] if is_writable(plain_type(only.data_type()))) {
            return plan_err!("{CLAUSE} needs one column of text or bytes, such as export_gbdt(model, 'onnx')");
        }
        let store = session.runtime_env().object_store(&target.object_store_url)?;
        Ok(Arc::new(DataSinkExec::new(input, Arc::new(RawSink { store, target }), None)))
    }
}

#[derive(Debug)]
struct RawSink {
    store: Arc<dyn ObjectStore>,
    target: FileSinkConfig,
}

impl DisplayAs for RawSink {
    fn fmt_as(&self, _: DisplayFormatType, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "RawSink({})", self.target.original_url)
    }
}

#[async_trait]
impl DataSink for RawSink {
    fn schema(&self) -> &SchemaRef {
        &self.target.output_schema
    }

    /// The file is written whole and last, so a query that fails leaves an earlier file as it was.
    async fn write_all(&self, mut batches: SendableRecordBatchStream, _: &Arc<TaskContext>) -> Result<u64> {
        let (mut rows, mut contents) = (0, None);
        while let Some(batch) = batches.try_next().await? {
            rows += batch.num_rows();
            if rows > 1 {
                return exec_err!("{CLAUSE} writes one value, but the query gave several rows. Select one of them");
            }
            if batch.num_rows() == 1 {
                let value = cast(&crate::data::decode(batch.column(0))?, &DataType::BinaryView)?;
                contents = value.is_valid(0).then(|| value.as_binary_view().value(0).to_vec());
            }
        }
        let path = &self.target.original_url;
        let Some(contents) = contents else {
            let given = if rows == 0 { "no rows" } else { "NULL" };
            return exec_err!("{CLAUSE} has nothing to write to '{path}', since the query gave {given}");
        };
        let written = self.store.put(self.target.table_paths[0].prefix(), contents.into()).await;
        written.map(|_| 1).map_err(|error| exec_datafusion_err!("cannot write '{path}': {error}"))
    }
}
