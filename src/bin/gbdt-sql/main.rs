//! `gbdt-sql`: a SQL shell with the gradient-boosting functions turned on.

mod args;
#[cfg(feature = "distributed")]
mod cluster;
mod delimited;
mod destination;
mod failure;
mod output;
mod progress;
mod prompt;
mod script;
mod shell;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use crate::args::Args;
use crate::failure::Failure;
use crate::script::Script;
use crate::shell::Shell;

fn main() -> ExitCode {
    env_logger::Builder::from_env(env_logger::Env::default().default_filter_or("error,datafusion_gbdt=warn")).init();
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            failure.report();
            failure.status()
        }
    }
}

fn run() -> Result<(), Failure> {
    let (args, mut scripts) = Args::read()?;
    #[cfg(feature = "distributed")]
    if let Some(address) = &args.cluster.worker {
        return args.cluster.serve(address, &Shell::new(&args)?);
    }
    if scripts.is_empty() && !io::stdin().is_terminal() {
        scripts.push(Script::from_stdin()?);
    }
    let shell = Shell::new(&args)?;
    #[cfg(feature = "distributed")]
    args.cluster.connect(&shell)?;
    let outcome = if scripts.is_empty() { prompt::run(&shell, args.quiet) } else { shell.run(&scripts) };
    shell.close();
    outcome
}

/// Writes a line to standard error. Unlike `eprintln!`, it survives a closed pipe.
fn note(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{message}");
}
