//! Which part of a statement the companion runs. The host does the rest, and so keeps its tables and writes its files.

use std::collections::HashSet;
use std::ops::Range;

use datafusion::common::{Result, plan_datafusion_err, plan_err};
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

const ABOUT_MODELS: [&[&str]; 5] = [
    &["create", "model"],
    &["create", "or", "replace", "model"],
    &["drop", "model"],
    &["show", "models"],
    &["show", "versions"],
];

pub enum Route {
    Host,
    /// These bytes of the text: all of it, or the query inside it.
    Companion(Range<usize>),
}

impl Route {
    pub fn of(text: &str, dialect: &str, functions: &HashSet<String>) -> Result<Self> {
        let dialect =
            dialect_from_str(dialect).ok_or_else(|| plan_datafusion_err!("unknown SQL dialect '{dialect}'"))?;
        let tokens = Tokens::new(text, dialect.as_ref())?;
        let whole = 0..text.len();
        // The host lacks this format.
        let is_raw = tokens.outermost().any(|index| tokens.has_at(index, &["stored", "as", "raw"]));
        if is_raw || is_about_settings(text) || ABOUT_MODELS.iter().any(|words| tokens.has_at(0, words)) {
            return Ok(Self::Companion(whole));
        }
        let is_call = |pair: &[TokenWithSpan]| match (&pair[0].token, &pair[1].token) {
            (Token::Word(name), Token::LParen) => functions.contains(&name.value.to_ascii_lowercase()),
            _ => false,
        };
        if !tokens.0.windows(2).any(is_call) {
            return Ok(Self::Host);
        }
        if tokens.has_at(0, &["prepare"]) {
            return plan_err!("datafusion_gbdt.sql cannot prepare a gbdt call. Pass the query with param_values");
        }
        let bytes = |query: Range<usize>| {
            offset(text, tokens.0[query.start].span.start)..offset(text, tokens.0[query.end - 1].span.end)
        };
        Ok(Self::Companion(tokens.inner_query().filter(|query| !query.is_empty()).map_or(whole, bytes)))
    }
}

/// Whether this is `SET gbdt.device` or its like.
pub fn is_about_settings(text: &str) -> bool {
    let is_setting = |tokens: Tokens| ["set", "reset", "show"].iter().any(|verb| tokens.has_at(0, &[verb, "gbdt"]));
    Tokens::new(text, &GenericDialect).is_ok_and(is_setting)
}

/// Without spaces and comments.
struct Tokens(Vec<TokenWithSpan>);

impl Tokens {
    fn new(text: &str, dialect: &dyn Dialect) -> Result<Self> {
        let mut tokens = Tokenizer::new(dialect, text).tokenize_with_location().map_err(ParserError::from)?;
        tokens.retain(|it| !matches!(it.token, Token::Whitespace(_)));
        Ok(Self(tokens))
    }

    fn has_at(&self, start: usize, words: &[&str]) -> bool {
        words.iter().zip(start..).all(|(wanted, index)| {
            matches!(self.0.get(index).map(|it| &it.token),
                Some(Token::Word(word)) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
        })
    }

    /// The tokens that are in no parentheses, and the outermost parentheses themselves.
    fn outermost(&self) -> impl Iterator<Item = usize> {
        let mut depth = 0;
        (0..self.0.len()).filter(move |&index| {
            depth -= i32::from(self.0[index].token == Token::RParen);
            let is_outermost = depth == 0;
            depth += i32::from(self.0[index].token == Token::LParen);
            is_outermost
        })
    }

    fn starts_query(&self, index: usize) -> bool {
        let parentheses = self.0[index..].iter().take_while(|it| it.token == Token::LParen).count();
        ["select", "with", "values"].iter().any(|word| self.has_at(index + parentheses, &[word]))
    }

    /// The query of a `COPY`, `CREATE TABLE`, `CREATE VIEW` or `INSERT`.
    fn inner_query(&self) -> Option<Range<usize>> {
        let end = self.outermost().find(|&index| self.0[index].token == Token::SemiColon).unwrap_or(self.0.len());
        if self.has_at(0, &["copy"]) && self.0.get(1)?.token == Token::LParen {
            Some(2..self.outermost().nth(2)?)
        } else if self.has_at(0, &["create"]) {
            Some(self.outermost().find(|&index| self.has_at(index, &["as"]))? + 1..end)
        } else if self.has_at(0, &["insert"]) {
            Some(self.outermost().find(|&index| self.starts_query(index))?..end)
        } else {
            None
        }
    }
}

/// Lines and columns count from 1, and columns count characters.
fn offset(text: &str, place: Location) -> usize {
    let line: usize = text.split_inclusive('\n').take(place.line as usize - 1).map(str::len).sum();
    line + text[line..].chars().take(place.column as usize - 1).map(char::len_utf8).sum::<usize>()
}
