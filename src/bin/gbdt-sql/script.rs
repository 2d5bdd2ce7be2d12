//! SQL text, and its division into statements.

use std::path::{Path, PathBuf};
use std::{fs, io};

use datafusion::config::SqlParserOptions;
use datafusion::error::Result;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, TokenizerError};

use crate::failure::Failure;

pub struct Script {
    text: String,
    path: Option<PathBuf>,
}

/// One statement's tokens. Parsing waits for its turn, so that a syntax error does not stop earlier statements.
pub struct Unparsed {
    line: u64,
    tokens: Result<Vec<TokenWithSpan>, TokenizerError>,
}

impl Script {
    pub fn new(text: String) -> Self {
        Self { text, path: None }
    }

    pub fn from_file(path: &Path) -> Result<Self, Failure> {
        let text = fs::read_to_string(path)
            .map_err(|error| Failure::Error(format!("Cannot read the script {}: {error}", path.display())))?;
        Ok(Self { text, path: Some(path.to_owned()) })
    }

    pub fn from_stdin() -> Result<Self, Failure> {
        io::read_to_string(io::stdin())
            .map(Self::new)
            .map_err(|error| Failure::Error(format!("Cannot read standard input: {error}")))
    }

    pub fn statements(&self, options: &SqlParserOptions) -> Vec<Unparsed> {
        let (tokens, error) = tokenize(&self.text, options);
        let mut pieces = tokens.split(|token| token.token == Token::SemiColon);
        // The tokens after the last semicolon belong to the statement that could not be read.
        let broken = error.map(|error| {
            pieces.next_back();
            Unparsed { line: error.location.line, tokens: Err(error) }
        });
        pieces
            .filter_map(|piece| {
                let first = piece.iter().find(|token| is_code(token))?;
                Some(Unparsed { line: first.span.start.line, tokens: Ok(piece.to_vec()) })
            })
            .chain(broken)
            .collect()
    }

    /// Puts the file and line before an error, when the script is a file.
    pub fn locate(&self, line: u64, failure: Failure) -> Failure {
        match (&self.path, failure) {
            (Some(path), Failure::Error(message)) => Failure::Error(format!("{}:{line}: {message}", path.display())),
            (_, failure) => failure,
        }
    }
}

impl Unparsed {
    pub fn line(&self) -> u64 {
        self.line
    }

    pub fn into_tokens(self) -> Result<Vec<TokenWithSpan>> {
        Ok(self.tokens.map_err(ParserError::from)?)
    }
}

/// Whether the prompt should run `text`, rather than ask for another line.
pub fn is_complete(text: &str, options: &SqlParserOptions) -> bool {
    match tokenize(text, options) {
        (tokens, None) => tokens.iter().rfind(|token| is_code(token)).is_none_or(|last| last.token == Token::SemiColon),
        // More lines can close a quote or a comment, but mend nothing else. The tokenizer tells them apart only in words.
        (_, Some(error)) => !["Unterminated", "EOF"].iter().any(|word| error.message.contains(word)),
    }
}

/// The tokens up to the first error, and that error.
fn tokenize(text: &str, options: &SqlParserOptions) -> (Vec<TokenWithSpan>, Option<TokenizerError>) {
    let text = text.trim_start_matches('\u{feff}');
    let mut tokens = Vec::new();
    let error = Tokenizer::new(dialect(options).as_ref(), text).tokenize_with_location_into_buf(&mut tokens).err();
    (tokens, error)
}

fn is_code(token: &TokenWithSpan) -> bool {
    !matches!(token.token, Token::Whitespace(_))
}

fn dialect(options: &SqlParserOptions) -> Box<dyn Dialect> {
    dialect_from_str(options.dialect).unwrap_or_else(|| Box::new(GenericDialect))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_is_complete_at_a_semicolon_outside_quotes_and_comments() {
        let options = SqlParserOptions::default();
        for text in ["", "-- a note", "SELECT 1;", "SELECT\n';'; -- done\n"] {
            assert!(is_complete(text, &options), "{text}");
        }
        for text in ["SELECT 1", "SELECT 1; SELECT", "SELECT 'a;", "SELECT \"a;", "SELECT 1 -- ;", "SELECT 1; /* ;"] {
            assert!(!is_complete(text, &options), "{text}");
        }
    }
}
