//! The ways in which a script ends early.

use std::io;
use std::process::ExitCode;

use datafusion::arrow::error::ArrowError;
use datafusion::error::DataFusionError;
use datafusion::sql::sqlparser::parser::ParserError;

use crate::note;

#[derive(Debug)]
pub enum Failure {
    /// A message that already includes its cause.
    Error(String),
    Cancelled,
    /// Whatever read standard output has gone, as `head` does.
    ClosedPipe,
}

impl Failure {
    pub fn report(&self) {
        match self {
            Self::Error(message) => note(message),
            Self::Cancelled => note("Cancelled."),
            Self::ClosedPipe => {}
        }
    }

    /// Signals take the statuses that Unix shells give them: 128 plus the signal's number.
    pub fn status(&self) -> ExitCode {
        ExitCode::from(match self {
            Self::Error(_) => 1,
            Self::Cancelled => 130,
            Self::ClosedPipe => 141,
        })
    }

    pub fn from_stdout(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ClosedPipe,
            _ => Self::Error(format!("Cannot write to standard output: {error}")),
        }
    }
}

impl From<DataFusionError> for Failure {
    fn from(error: DataFusionError) -> Self {
        // DataFusion would print a parser's message in its debug form, with the quotes escaped.
        if let DataFusionError::SQL(cause, _) = error.find_root()
            && let ParserError::ParserError(message) | ParserError::TokenizerError(message) = cause.as_ref()
        {
            return Self::Error(format!("Syntax error: {message}"));
        }
        Self::Error(error.strip_backtrace())
    }
}

impl From<ArrowError> for Failure {
    fn from(error: ArrowError) -> Self {
        Self::Error(format!("Cannot print the result: {error}"))
    }
}
