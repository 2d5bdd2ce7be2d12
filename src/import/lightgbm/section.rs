//! The header or one tree: lines of `key=value`, where most values are lists of numbers.

use std::str::FromStr;

use super::damaged;
use crate::error::Result;

#[derive(Default)]
pub(super) struct Section<'a>(foldhash::HashMap<&'a str, &'a str>);

impl<'a> Section<'a> {
    pub fn new(lines: &[&'a str]) -> Self {
        Self(lines.iter().map(|line| line.split_once('=').unwrap_or((line, ""))).collect())
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn text(&self, key: &str) -> Result<&'a str> {
        self.0.get(key).copied().ok_or_else(|| damaged(format!("{} lacks '{key}'", self.title())))
    }

    pub fn one<T: FromStr>(&self, key: &str) -> Result<T> {
        Ok(self.list(key, 1)?.remove(0))
    }

    pub fn list<T: FromStr>(&self, key: &str, length: usize) -> Result<Vec<T>> {
        let text = if length == 0 && !self.has(key) { "" } else { self.text(key)? };
        let parse = |word: &str| word.parse().map_err(|_| damaged(format!("{} has '{word}' in '{key}'", self.title())));
        let values: Vec<_> = text.split_ascii_whitespace().map(parse).collect::<Result<_>>()?;
        if values.len() != length {
            return Err(damaged(format!(
                "{} has {} values in '{key}', and needs {length}",
                self.title(),
                values.len()
            )));
        }
        Ok(values)
    }

    /// For statistics, which scoring can do without. `length` must be that of a list that was read.
    pub fn list_or_zeros<T: FromStr + Default + Clone>(&self, key: &str, length: usize) -> Result<Vec<T>> {
        if self.0.get(key).is_none_or(|it| it.is_empty()) {
            Ok(vec![T::default(); length])
        } else {
            self.list(key, length)
        }
    }

    pub fn title(&self) -> String {
        self.0.get("Tree").map_or("its header".into(), |number| format!("tree {number}"))
    }
}
