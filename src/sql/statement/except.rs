//! `t.* EXCEPT (a, b)` in a call. sqlparser has no tree for it, so its tokens become `gbdt_except(t.*, 'a', 'b')`.

use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::ScalarUDFImpl;
use datafusion::sql::sqlparser::ast::Ident;
use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{IsOptional, Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::calls::Shape;
use super::normalized;
use crate::sql::markers::Marker;

/// A wildcard with a list of names, by positions among the tokens.
struct Clause {
    start: usize,
    wildcard_end: usize,
    end: usize,
    names: Vec<Ident>,
}

pub(super) fn mark(
    tokens: Vec<TokenWithSpan>,
    dialect: &dyn Dialect,
    state: &SessionState,
) -> Result<Vec<TokenWithSpan>> {
    let mut parser = Parser::new(dialect).with_tokens_with_locations(tokens);
    let clauses = find_clauses(&mut parser, state)?;
    let mut tokens = parser.into_tokens();
    for Clause { start, wildcard_end, end, names } in clauses.into_iter().rev() {
        let span = tokens[wildcard_end - 1].span;
        let placed = |token| TokenWithSpan::new(token, span);
        let names = names.iter().flat_map(|name| [Token::Comma, Token::SingleQuotedString(normalized(name, state))]);
        tokens.splice(wildcard_end..end, names.chain([Token::RParen]).map(placed));
        tokens.splice(start..start, [Token::make_word(Marker::Except.name(), None), Token::LParen].map(placed));
    }
    Ok(tokens)
}

fn find_clauses(parser: &mut Parser, state: &SessionState) -> Result<Vec<Clause>, ParserError> {
    let mut clauses = Vec::new();
    // For each open parenthesis, whether it holds the arguments of a function that takes features.
    let mut is_ours = Vec::new();
    let mut previous = Token::EOF;
    loop {
        let token = parser.next_token().token;
        match (&token, &previous) {
            (Token::EOF, _) => return Ok(clauses),
            (Token::LParen, Token::Word(word)) => is_ours.push(Shape::of(&word.value, state).is_some()),
            (Token::LParen, _) => is_ours.push(false),
            (Token::RParen, _) => _ = is_ours.pop(),
            _ => {}
        }
        if matches!(token, Token::LParen | Token::Comma) && is_ours.last() == Some(&true) {
            clauses.extend(clause(parser)?);
        }
        previous = token;
    }
}

/// Consumes the argument that comes next, if it is a wildcard with a list of names.
fn clause(parser: &mut Parser) -> Result<Option<Clause>, ParserError> {
    let peek = |ahead| &parser.peek_nth_token_ref(ahead).token;
    let is_name = |token: &Token| matches!(token, Token::Word(_) | Token::SingleQuotedString(_));
    let mut star = 0;
    while is_name(peek(star)) && *peek(star + 1) == Token::Period {
        star += 2;
    }
    let has_list =
        matches!(peek(star + 1), Token::Word(it) if matches!(it.keyword, Keyword::EXCEPT | Keyword::EXCLUDE));
    if *peek(star) != Token::Mul || !has_list {
        return Ok(None);
    }
    let start = parser.index();
    (0..=star).for_each(|_| parser.advance_token());
    let wildcard_end = parser.index();
    parser.advance_token();
    let names = match parser.peek_token_ref().token {
        Token::LParen => parser.parse_parenthesized_column_list(IsOptional::Mandatory, false)?,
        _ => vec![parser.parse_identifier()?],
    };
    Ok(Some(Clause { start, wildcard_end, end: parser.index(), names }))
}
