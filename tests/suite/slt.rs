//! Runs each file in `tests/slt` in a session of its own. `SLT=name` runs only the files whose names contain `name`.

use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::DataFusionError;
use datafusion::prelude::{SessionConfig, SessionContext};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::session::{session_with, try_query};

struct Database {
    ctx: SessionContext,
    /// What `__SCRATCH__` stands for in a statement.
    scratch: tempfile::TempDir,
}

#[async_trait::async_trait]
impl AsyncDB for Database {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, DataFusionError> {
        let batch = try_query(&self.ctx, &sql.replace("__SCRATCH__", &self.scratch.path().to_string_lossy())).await?;
        let options = FormatOptions::new().with_null("NULL");
        let columns = batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let row = |row| columns.iter().map(|column| column.value(row).to_string()).collect();
        Ok(DBOutput::Rows {
            types: vec![DefaultColumnType::Any; columns.len()],
            rows: (0..batch.num_rows()).map(row).collect(),
        })
    }

    async fn shutdown(&mut self) {}
}

#[tokio::test(flavor = "multi_thread")]
async fn sql_logic() {
    let wanted = std::env::var("SLT").unwrap_or_default();
    let files = std::fs::read_dir("tests/slt").unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = files.filter(|path| path.file_name().unwrap().to_string_lossy().contains(&wanted)).collect();
    assert!(!files.is_empty());
    let mut failures = Vec::new();
    for file in files {
        let connect = || async {
            let ctx = session_with(SessionConfig::new().with_target_partitions(3));
            Ok(Database { ctx, scratch: tempfile::tempdir()? })
        };
        failures.extend(Runner::new(connect).run_file_async(file).await.err().map(|error| error.to_string()));
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
