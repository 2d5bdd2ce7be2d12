//! The command line.

use std::path::PathBuf;

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::failure::Failure;
use crate::output::Format;
use crate::script::Script;

/// Train and score gradient-boosted trees in SQL.
///
/// Runs each -c and -f in the order given. With neither, runs standard input, or opens a prompt on a terminal.
/// A quoted path is a table: SELECT * FROM 'flights.parquet'.
#[derive(Debug, Parser)]
#[command(name = "gbdt-sql", version)]
pub struct Args {
    /// Run these statements, separated by semicolons
    #[arg(short, long, value_name = "SQL", allow_hyphen_values = true)]
    command: Vec<String>,

    /// Run the statements in these files
    #[arg(short, long, num_args = 1..)]
    file: Vec<PathBuf>,

    /// How to print query results
    #[arg(long, value_enum, default_value_t = Format::Table, ignore_case = true)]
    pub format: Format,

    /// Write query results to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,

    /// The most memory that queries may reserve, such as 512m or 2g
    #[arg(short, long, value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,

    /// Print only results and errors
    #[arg(short, long)]
    pub quiet: bool,

    #[cfg(feature = "distributed")]
    #[command(flatten)]
    pub cluster: crate::cluster::ClusterArgs,
}

impl Args {
    /// Parses the command line and loads its scripts, so that a mistyped path fails before any statement runs.
    pub fn read() -> Result<(Self, Vec<Script>), Failure> {
        let matches = Self::command().get_matches();
        let args = Self::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
        let positions = |id| matches.indices_of(id).into_iter().flatten();

        let mut scripts: Vec<_> = positions("command").zip(args.command.iter().cloned().map(Script::new)).collect();
        for (position, path) in positions("file").zip(&args.file) {
            scripts.push((position, Script::from_file(path)?));
        }
        scripts.sort_by_key(|(position, _)| *position);
        Ok((args, scripts.into_iter().map(|(_, script)| script).collect()))
    }
}

fn parse_size(text: &str) -> Result<usize, String> {
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(char::is_alphabetic);
    let power = match &text[number.len()..] {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(1),
        "m" | "mb" | "mib" => Some(2),
        "g" | "gb" | "gib" => Some(3),
        "t" | "tb" | "tib" => Some(4),
        _ => None,
    };
    power
        .zip(number.trim().parse::<f64>().ok())
        .map(|(power, number)| number * 1024_f64.powi(power))
        .filter(|bytes| (1.0..usize::MAX as f64).contains(bytes))
        .map(|bytes| bytes as usize)
        .ok_or_else(|| "expected a positive size in bytes, or with a unit of k, m, g or t, such as 2g".to_string())
}

#[cfg(test)]
mod tests {
    use super::parse_size;

    #[test]
    fn sizes_take_binary_units_in_either_case() {
        assert_eq!(parse_size("4096"), Ok(4096));
        assert_eq!(parse_size("1.5k"), Ok(1536));
        assert_eq!(parse_size("512MB"), Ok(512 << 20));
        assert_eq!(parse_size("2g"), Ok(2 << 30));
    }

    #[test]
    fn other_text_is_not_a_size() {
        for text in ["", "g", "0", "-1g", "2x", "inf", "1e30", "2é"] {
            assert!(parse_size(text).is_err(), "{text}");
        }
    }
}
