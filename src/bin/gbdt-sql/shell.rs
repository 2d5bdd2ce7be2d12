//! Runs statements against one DataFusion context.

use std::io::{self, IsTerminal};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::config::SqlParserOptions;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::{SQLOptions, SessionConfig, SessionContext};
use datafusion_gbdt::TrainingProgress;
use futures::TryStreamExt;
use indicatif::ProgressBar;
use tokio::runtime::{Builder, Runtime};

use crate::args::Args;
use crate::delimited::CsvReader;
use crate::destination::Destination;
use crate::failure::Failure;
use crate::note;
use crate::output::Renderer;
use crate::progress::Progress;
use crate::script::{Script, Unparsed};

const REDRAW_EVERY: Duration = Duration::from_millis(100);
/// How long a cancelled query gets to let go of its threads and files.
const GRACE: Duration = Duration::from_secs(2);
/// Planning recurses, and here it runs on worker threads, so they get a main thread's stack.
const STACK_BYTES: usize = 8 << 20;

pub struct Shell {
    pub context: SessionContext,
    csv: CsvReader,
    training: Arc<TrainingProgress>,
    destination: Arc<Destination>,
    quiet: bool,
    pub queries: Runtime,
    /// Apart from `queries`, so that Ctrl-C and the progress bar work while every worker is busy.
    control: Runtime,
}

impl Shell {
    pub fn new(args: &Args) -> Result<Self, Failure> {
        let start = |builder: &mut Builder| {
            builder.enable_all().build().map_err(|error| Failure::Error(format!("Cannot start threads: {error}")))
        };
        let queries = start(Builder::new_multi_thread().thread_stack_size(STACK_BYTES))?;
        let control = start(&mut Builder::new_current_thread())?;

        let training = Arc::new(TrainingProgress::default());
        let config = SessionConfig::from_env()?.with_information_schema(true).with_extension(Arc::clone(&training));
        let mut environment = RuntimeEnvBuilder::new();
        if let Some(bytes) = args.memory_limit {
            environment = environment.with_memory_limit(bytes, 1.0);
        }
        let context = SessionContext::new_with_config_rt(config, environment.build_arc()?);
        let csv = CsvReader::register(&context);
        let context = context.enable_url_table();
        datafusion_gbdt::allow_file_access(&context)?;
        let destination = Arc::new(Destination::open(args.format, args.output.as_deref())?);
        Ok(Self { context, csv, training, destination, quiet: args.quiet, queries, control })
    }

    pub fn parser_options(&self) -> SqlParserOptions {
        self.context.copied_config().options().sql_parser.clone()
    }

    /// Runs the scripts' statements in order, up to the first that fails.
    pub fn run(&self, scripts: &[Script]) -> Result<(), Failure> {
        self.control.block_on(async {
            // One listener for the whole run, so that a Ctrl-C between two statements is not lost.
            let mut interrupt = pin!(interrupted());
            for script in scripts {
                for statement in script.statements(&self.parser_options()) {
                    let line = statement.line();
                    self.supervise(statement, interrupt.as_mut()).await.map_err(|error| script.locate(line, error))?;
                }
            }
            Ok(())
        })
    }

    /// Dropping a runtime would wait without limit for whatever a cancelled query left running.
    pub fn close(self) {
        self.queries.shutdown_timeout(GRACE);
    }

    async fn supervise(
        &self,
        statement: Unparsed,
        mut interrupt: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<(), Failure> {
        if futures::poll!(interrupt.as_mut()).is_ready() {
            return Err(Failure::Cancelled);
        }
        let started = Instant::now();
        let mut progress = Progress::new(&self.training, !self.quiet && io::stderr().is_terminal());
        let query =
            execute(self.context.clone(), self.csv.clone(), statement, Arc::clone(&self.destination), progress.bar());
        let mut task = self.queries.spawn(query);
        let rows = loop {
            tokio::select! {
                biased;
                () = &mut interrupt => {
                    task.abort();
                    let _ = tokio::time::timeout(GRACE, task).await;
                    return Err(Failure::Cancelled);
                }
                ended = &mut task => break ended.map_err(|error| Failure::Error(format!("Internal error: {error}")))??,
                () = tokio::time::sleep(REDRAW_EVERY) => progress.refresh(),
            }
        };
        drop(progress);
        if !self.quiet {
            let count = match rows {
                None => String::new(),
                Some(1) => "1 row. ".to_string(),
                Some(rows) => format!("{rows} rows. "),
            };
            note(format_args!("{count}Elapsed {:.3} seconds.", started.elapsed().as_secs_f64()));
        }
        Ok(())
    }
}

async fn interrupted() {
    if let Err(error) = tokio::signal::ctrl_c().await {
        log::error!("Ctrl-C cannot cancel queries: {error}");
        std::future::pending().await
    }
}

/// Runs one statement and prints its result. Returns the number of rows, if it was a query.
async fn execute(
    context: SessionContext,
    csv: CsvReader,
    statement: Unparsed,
    destination: Arc<Destination>,
    bar: ProgressBar,
) -> Result<Option<usize>, Failure> {
    let tokens = statement.into_tokens()?;
    let plan = || datafusion_gbdt::sql_with_options(&context, tokens.clone(), SQLOptions::new());
    let frame = csv.in_either_case(plan).await?;
    if frame.schema().fields().is_empty() || matches!(frame.logical_plan(), LogicalPlan::Dml(_) | LogicalPlan::Copy(_))
    {
        frame.collect().await?;
        return Ok(None);
    }

    let mut stream = frame.execute_stream().await?;
    let mut renderer = Renderer::new(destination.format, stream.schema());
    let mut rows = 0;
    while let Some(batch) = stream.try_next().await? {
        rows += batch.num_rows();
        destination.print(&renderer.push(batch)?, &bar)?;
    }
    destination.print(&renderer.finish()?, &bar)?;
    Ok(Some(rows))
}
