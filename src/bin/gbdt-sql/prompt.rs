//! The interactive prompt.

use std::path::Path;

use rustyline::config::Behavior;
use rustyline::error::ReadlineError;
use rustyline::{Config, DefaultEditor};

use crate::failure::Failure;
use crate::note;
use crate::script::{Script, is_complete};
use crate::shell::Shell;

const HISTORY_FILE: &str = ".gbdt_sql_history";
const HELP: &str = "End a statement with a semicolon. Ctrl-C cancels it, and \\q quits.";

pub fn run(shell: &Shell, quiet: bool) -> Result<(), Failure> {
    // Editing on the terminal itself keeps prompts out of a redirected standard output.
    let config = Config::builder().behavior(Behavior::PreferTerm).build();
    let mut editor = DefaultEditor::with_config(config).map_err(terminal_failure)?;
    let history = std::env::home_dir().map(|home| home.join(HISTORY_FILE));
    if let Some(Err(error)) = history.as_ref().map(|path| editor.load_history(path)) {
        log::debug!("no history loaded: {error}");
    }
    if !quiet {
        note(format_args!("gbdt-sql {}. {HELP}", env!("CARGO_PKG_VERSION")));
    }

    while let Some(text) = read_statements(&mut editor, shell)? {
        remember(&mut editor, &text, history.as_deref());
        match shell.run(&[Script::new(text)]) {
            Ok(()) => {}
            Err(Failure::ClosedPipe) => return Err(Failure::ClosedPipe),
            Err(failure) => failure.report(),
        }
    }
    Ok(())
}

/// Reads lines until they end a statement. `None` means that the user has left.
fn read_statements(editor: &mut DefaultEditor, shell: &Shell) -> Result<Option<String>, Failure> {
    let options = shell.parser_options();
    let mut text = String::new();
    loop {
        match editor.readline(if text.is_empty() { "gbdt> " } else { "   .. " }) {
            Ok(line) if line.trim().trim_end_matches(';') == "\\q" => return Ok(None),
            Ok(line) if text.is_empty() && line.trim_start().starts_with('\\') => note(HELP),
            Ok(line) => {
                text.push_str(&line);
                if is_complete(&text, &options) {
                    return Ok(Some(text));
                }
                text.push('\n');
            }
            Err(ReadlineError::Interrupted) => text.clear(),
            Err(ReadlineError::Eof) => return Ok(None),
            Err(error) => return Err(terminal_failure(error)),
        }
    }
}

/// Saves at once, so that history outlives a killed shell. A read-only home is no reason to stop.
fn remember(editor: &mut DefaultEditor, text: &str, path: Option<&Path>) {
    let saved = editor.add_history_entry(text).and_then(|_| path.map_or(Ok(()), |path| editor.append_history(path)));
    if let Err(error) = saved {
        log::warn!("history not saved: {error}");
    }
}

fn terminal_failure(error: ReadlineError) -> Failure {
    Failure::Error(format!("Cannot use the terminal: {error}. Pass statements with -c or -f instead."))
}
