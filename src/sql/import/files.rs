//! `read_gbdt('path or glob' [, options])`: a table of the models in some files.

use std::sync::{Arc, LazyLock};

use arrow::array::{RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{MemTable, Session, TableFunctionArgs, TableFunctionImpl, TableProvider};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, plan_err};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use datafusion::physical_plan::ExecutionPlan;
use serde_json::Value;

use super::parse_options;
use super::pattern::Pattern;
use crate::import::{Kind, Options, TELLING_BYTES, import};
use crate::predict::{model_array, model_type};
use crate::sql::arguments::constant;
use crate::sql::settings::check_file_access;

pub(super) const NAME: &str = "read_gbdt";
/// A larger file has its start checked first, in case the pattern caught a data set.
const SMALL_FILE_BYTES: u64 = 1 << 22;
/// Reading a file takes up to about this many times its size.
const PARSING_GROWTH: usize = 4;

static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
    Arc::new(Schema::new(vec![Field::new("path", DataType::Utf8, false), Field::new("model", model_type(), true)]))
});

#[cfg_attr(
    test,
    datafusion_macros::user_doc(
        doc_section(label = "Importing"),
        description = "A table of the `path` and `model` of each file that LightGBM or XGBoost saved, in order of \
                       path. It reads through the session's object stores, and needs \
                       [file access](statements.md#turning-file-access-on).",
        syntax_example = "read_gbdt(path[, options])",
        sql_example = "```sql
SELECT path, gbdt_describe(model) FROM read_gbdt('sql-examples/data/penguins-*');
```",
        argument(
            name = "path",
            description = "A file or a URL, which may hold the wildcards `*`, `?`, `[a-z]` and `**`."
        ),
        argument(name = "options", description = "As for `import_gbdt`.")
    )
)]
#[derive(Debug)]
pub(super) struct ReadFunction;

#[cfg(test)]
pub(in crate::sql) fn documentation() -> Option<&'static datafusion_doc::Documentation> {
    ReadFunction.doc()
}

impl TableFunctionImpl for ReadFunction {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        check_file_access(arguments.session().config_options(), NAME)?;
        let path = arguments.exprs().first().filter(|_| arguments.exprs().len() <= 2).map(constant).transpose()?;
        let Some(Some(Value::String(path))) = path else {
            return plan_err!("{NAME} takes a constant path, and then perhaps options, as in {NAME}('models/*.txt')");
        };
        let options = Arc::new(parse_options(NAME, arguments.exprs().get(1))?);
        Ok(Arc::new(Files { pattern: Pattern::parse(&path)?, options }))
    }
}

/// Reads the files when it is scanned, so that a view of it stays current.
#[derive(Debug)]
struct Files {
    pattern: Pattern,
    options: Arc<Options>,
}

impl Files {
    async fn read(
        &self,
        store: &dyn ObjectStore,
        file: &ObjectMeta,
        memory: &MemoryReservation,
    ) -> Result<RecordBatch> {
        let path = self.pattern.spell(&file.location);
        let failure = |cause: &dyn std::error::Error| exec_datafusion_err!("{NAME}: '{path}': {cause}");
        if file.size > SMALL_FILE_BYTES {
            let start = store.get_range(&file.location, 0..TELLING_BYTES as u64).await.map_err(|it| failure(&it))?;
            Kind::of(&start).map_err(|it| failure(&it))?;
        }
        let working = (file.size as usize).saturating_mul(PARSING_GROWTH);
        memory.try_grow(working)?;
        let contents = async { store.get(&file.location).await?.bytes().await }.await.map_err(|it| failure(&it))?;
        let options = Arc::clone(&self.options);
        let model = tokio::task::spawn_blocking(move || import(&contents, &options)).await;
        let model = model.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?.map_err(|it| failure(&it))?;
        memory.shrink(working);
        memory.try_grow(model.len())?;
        let columns = vec![Arc::new(StringArray::from(vec![path])) as _, model_array([Some(model)])];
        Ok(RecordBatch::try_new(self.schema(), columns)?)
    }
}

#[async_trait]
impl TableProvider for Files {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&SCHEMA)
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
        let store = self.pattern.store(session.runtime_env())?;
        let memory = MemoryConsumer::new(NAME).register(&crate::sql::memory::pool(&session.runtime_env().memory_pool));
        let mut rows = Vec::new();
        for file in self.pattern.files(&*store).await?.iter().take(limit.unwrap_or(usize::MAX)) {
            rows.push(self.read(&*store, file, &memory).await?);
        }
        // One batch, so that no repartitioning can reorder the rows.
        let rows = arrow::compute::concat_batches(&self.schema(), &rows)?;
        MemTable::try_new(self.schema(), vec![vec![rows]])?.scan(session, projection, filters, limit).await
    }
}
