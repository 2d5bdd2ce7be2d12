//! The grammar of the statements about models. DataFusion's parser reads all others.

use datafusion::common::{Result, not_impl_err, plan_datafusion_err, plan_err};
use datafusion::execution::SessionState;
use datafusion::sql::parser::{DFParser, DFParserBuilder, ParserInput};
use datafusion::sql::sqlparser::ast::{DictionaryField, Expr};
use datafusion::sql::sqlparser::dialect::dialect_from_str;
use datafusion::sql::sqlparser::keywords::Keyword::{AS, EXISTS, IF, NOT, OPTIONS};
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

use super::create::{CreateModel, IfTaken};
use super::{Statement, calls, except, normalized};
use crate::sql::store::Name;

pub(super) fn statement(input: ParserInput, state: &SessionState) -> Result<Statement> {
    let options = &state.config_options().sql_parser;
    let dialect = dialect_from_str(options.dialect)
        .ok_or_else(|| plan_datafusion_err!("the SQL dialect '{}' is not supported", options.dialect))?;
    let tokens = match input {
        ParserInput::Tokens(tokens) => tokens,
        ParserInput::Sql(text) => {
            Tokenizer::new(dialect.as_ref(), text).tokenize_with_location().map_err(ParserError::from)?
        }
    };
    let mut parser = DFParserBuilder::new(except::mark(tokens, dialect.as_ref(), state)?)
        .with_dialect(dialect.as_ref())
        .with_recursion_limit(options.recursion_limit.get())
        .build()?;
    skip_semicolons(&mut parser.parser);
    if parser.parser.peek_token_ref().token == Token::EOF {
        return plan_err!("the text holds no SQL statement");
    }
    let statement = any_statement(&mut parser, state)?;
    let has_ended = skip_semicolons(&mut parser.parser);
    match parser.parser.peek_token() {
        next if next.token == Token::EOF => Ok(statement),
        _ if has_ended => not_impl_err!("the text holds more than one SQL statement. Pass them one at a time"),
        next => Ok(parser.parser.expected("end of statement", next)?),
    }
}

fn skip_semicolons(parser: &mut Parser) -> bool {
    std::iter::from_fn(|| parser.consume_token(&Token::SemiColon).then_some(())).count() > 0
}

/// Consumes `words` if they all come next. They need not be keywords.
fn consume(parser: &mut Parser, words: &[&str]) -> bool {
    let comes_next = words.iter().enumerate().all(|(ahead, wanted)| {
        matches!(&parser.peek_nth_token_ref(ahead).token,
            Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
    });
    if comes_next {
        words.iter().for_each(|_| parser.advance_token());
    }
    comes_next
}

fn any_statement(datafusion: &mut DFParser, state: &SessionState) -> Result<Statement> {
    let parser = &mut datafusion.parser;
    Ok(if consume(parser, &["CREATE", "MODEL"]) {
        create_model(parser, false, state)?
    } else if consume(parser, &["CREATE", "OR", "REPLACE", "MODEL"]) {
        create_model(parser, true, state)?
    } else if consume(parser, &["DROP", "MODEL"]) {
        let if_exists = parser.parse_keywords(&[IF, EXISTS]);
        Statement::DropModel { name: name(parser, state)?, if_exists }
    } else if consume(parser, &["SHOW", "MODELS"]) {
        Statement::ShowModels
    } else if consume(parser, &["SHOW", "VERSIONS"]) {
        if !consume(parser, &["IN", "MODEL"]) {
            return Ok(parser.expected("IN MODEL", parser.peek_token())?);
        }
        Statement::ShowVersions(name(parser, state)?)
    } else {
        let mut statement = datafusion.parse_statement()?;
        calls::in_statement(&mut statement, state)?;
        Statement::Other(statement)
    })
}

/// Models have no schemas, so a dot is part of the name.
fn name(parser: &mut Parser, state: &SessionState) -> Result<Name> {
    let mut parts = vec![normalized(&parser.parse_identifier()?, state)];
    while parser.consume_token(&Token::Period) {
        parts.push(normalized(&parser.parse_identifier()?, state));
    }
    Name::new(&parts.join("."))
}

fn create_model(parser: &mut Parser, or_replace: bool, state: &SessionState) -> Result<Statement> {
    let if_taken = match (or_replace, parser.parse_keywords(&[IF, NOT, EXISTS])) {
        (true, true) => return plan_err!("CREATE MODEL takes OR REPLACE or IF NOT EXISTS, but not both"),
        (true, false) => IfTaken::Replace,
        (false, true) => IfTaken::Keep,
        (false, false) => IfTaken::Fail,
    };
    let name = name(parser, state)?;
    let mut options = Vec::new();
    if parser.parse_keyword(OPTIONS) {
        parser.expect_token(&Token::LParen)?;
        options = parser.parse_comma_separated0(option, Token::RParen)?;
        parser.expect_token(&Token::RParen)?;
    }
    parser.expect_keyword_is(AS)?;
    let mut query = parser.parse_query()?;
    calls::in_tree(&mut query, state)?;
    options.iter_mut().try_for_each(|option| calls::in_tree::<Expr>(&mut option.value, state))?;
    Ok(Statement::CreateModel(Box::new(CreateModel { name, if_taken, options, query })))
}

fn option(parser: &mut Parser) -> Result<DictionaryField, ParserError> {
    let key = parser.parse_identifier()?;
    if !parser.consume_token(&Token::RArrow) {
        parser.expect_token(&Token::Eq)?;
    }
    Ok(DictionaryField { key, value: parser.parse_expr()?.into() })
}
