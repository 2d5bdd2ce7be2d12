//! CSV files as people save them: quoted paths that end in `.csv` or `.tsv`, and `read_csv(path, options)`.

mod cell;
mod options;
mod rows;
mod survey;
mod table;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use datafusion::catalog::{DynamicFileCatalog, TableFunctionArgs, TableFunctionImpl, TableProvider, UrlTableFactory};
use datafusion::common::{DataFusionError, Result, plan_err};
use datafusion::logical_expr::Expr;
use datafusion::prelude::SessionContext;

use self::options::Options;
use self::table::CsvTable;

#[derive(Clone, Debug, Default)]
pub struct CsvReader {
    lowercase: Arc<AtomicBool>,
    met_capitals: Arc<AtomicBool>,
}

impl CsvReader {
    /// Call it before `enable_url_table`, which then gets only the other paths.
    pub fn register(context: &SessionContext) -> Self {
        let reader = Self::default();
        let catalogs = Arc::clone(context.state().catalog_list());
        context.register_catalog_list(Arc::new(DynamicFileCatalog::new(catalogs, Arc::new(reader.clone()))));
        context.register_udtf("read_csv", Arc::new(reader.clone()));
        reader
    }

    /// Plans a statement with headers as they are written and, if that fails, with them in lower case, since that is
    /// how SQL reads a name without quotes.
    pub async fn in_either_case<T, F: Future<Output = Result<T>>>(&self, plan: impl Fn() -> F) -> Result<T> {
        let is_unknown_name = |error: &DataFusionError| matches!(error.find_root(), DataFusionError::SchemaError(..));
        let is_early = |error: &DataFusionError| matches!(error.find_root(), DataFusionError::Plan(_));
        self.lowercase.store(false, Relaxed);
        self.met_capitals.store(false, Relaxed);
        let first = match plan().await {
            Err(error) if self.met_capitals.load(Relaxed) && (is_unknown_name(&error) || is_early(&error)) => error,
            outcome => return outcome,
        };
        self.lowercase.store(true, Relaxed);
        plan().await.map_err(|second| if is_unknown_name(&first) && !is_unknown_name(&second) { second } else { first })
    }

    fn open(&self, paths: Vec<PathBuf>, mut options: Options) -> Result<Arc<dyn TableProvider>> {
        options.lowercase |= self.lowercase.load(Relaxed);
        let table = CsvTable::open(paths, options)?;
        let has_capitals = |name: &str| name.bytes().any(|byte| byte.is_ascii_uppercase());
        self.met_capitals.fetch_or(table.schema().fields().iter().any(|field| has_capitals(field.name())), Relaxed);
        Ok(Arc::new(table))
    }
}

#[async_trait]
impl UrlTableFactory for CsvReader {
    async fn try_new(&self, url: &str) -> Result<Option<Arc<dyn TableProvider>>> {
        let is_ours = ["csv", "tsv"].iter().any(|extension| has_extension(Path::new(url), extension));
        let paths = if is_ours { files(url) } else { Vec::new() };
        if paths.is_empty() {
            return Ok(None);
        }
        let reader = self.clone();
        let opened = tokio::task::spawn_blocking(move || reader.open(paths, Options::default())).await;
        opened.map_err(|error| DataFusionError::ExecutionJoin(error.into()))?.map(Some)
    }
}

impl TableFunctionImpl for CsvReader {
    fn call_with_args(&self, arguments: TableFunctionArgs) -> Result<Arc<dyn TableProvider>> {
        let (pattern, options) = match arguments.exprs() {
            [Expr::Literal(path, _)] => (path.try_as_str().flatten(), Options::default()),
            [Expr::Literal(path, _), Expr::Literal(options, _)] => (path.try_as_str().flatten(), options.try_into()?),
            _ => (None, Options::default()),
        };
        let Some(pattern) = pattern else {
            return plan_err!("read_csv takes a path, and then perhaps options, as in read_csv('a.csv', {{skip: 2}})");
        };
        match files(pattern) {
            paths if paths.is_empty() => plan_err!("read_csv: no file matches '{pattern}'"),
            paths => self.open(paths, options),
        }
    }
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

/// A file whose name looks like a glob, as `data[1].csv` does, stands for itself.
fn files(pattern: &str) -> Vec<PathBuf> {
    if Path::new(pattern).is_file() {
        return vec![pattern.into()];
    }
    let matches = glob::glob(pattern).into_iter().flatten();
    // What cannot be listed stays in, so that opening it says why.
    matches.map(|found| found.unwrap_or_else(|error| error.path().into())).filter(|path| !path.is_dir()).collect()
}
