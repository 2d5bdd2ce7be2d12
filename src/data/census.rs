//! Counting a feature's categories.

use std::borrow::Cow;
use std::cmp::Reverse;

use arrow::array::Array;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::text::Spelled;
use super::{Column, Lexicon};
use crate::error::{Result, input_err};
use crate::team::Team;

/// Beyond this many, the rarest count as missing.
const MAX_CATEGORIES: usize = 1_000_000;

type Counts<'a> = HashMap<Cow<'a, str>, u64>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Census {
    /// Sorted.
    pub categories: Vec<String>,
    /// Rows that are missing, then the rows of each category.
    pub rows: Vec<u64>,
}

impl Census {
    /// `declared` says that the user named the column in `categorical`. `turn` picks the member that adds up.
    pub fn new<'a>(
        name: &str,
        columns: impl Iterator<Item = &'a Column>,
        declared: bool,
        (team, turn): (&Team, usize),
    ) -> Result<Self> {
        let mut by_key = HashMap::default();
        let mut missing = 0;
        for (codes, entries) in columns.map(Column::categories) {
            let mut by_code = vec![0; entries.len() + 1];
            codes.iter().for_each(|&code| by_code[code as usize] += 1);
            missing += by_code[0];
            entries.for_each_block(&mut |start, keys| {
                for (&key, entry) in keys.iter().zip(start..).filter(|(_, entry)| by_code[entry + 1] > 0) {
                    by_key.entry(key).or_insert_with(|| (entries.value(entry), 0)).1 += by_code[entry + 1];
                }
            });
        }
        let counts: Counts = by_key.into_values().map(|(category, count)| (category.into(), count)).collect();
        let join = |(mut counts, missing): (Counts<'a>, u64), (others, more): (Counts<'a>, u64)| {
            others.into_iter().for_each(|(category, count)| *counts.entry(category).or_default() += count);
            (counts, missing + more)
        };
        team.decide(turn, (counts, missing), |parts| {
            let (counts, missing) = parts.into_iter().reduce(join).unwrap_or_default();
            Self::of(name, counts, missing, declared)
        })
    }

    fn of(name: &str, counts: Counts, mut missing: u64, declared: bool) -> Result<Self> {
        if !declared {
            refuse_misread_numbers(name, &counts)?;
        }
        let mut kept: Vec<_> = counts.into_iter().collect();
        if kept.len() > MAX_CATEGORIES {
            kept.select_nth_unstable_by(MAX_CATEGORIES, |a, b| (Reverse(a.1), &a.0).cmp(&(Reverse(b.1), &b.0)));
            missing += kept.drain(MAX_CATEGORIES..).map(|(_, count)| count).sum::<u64>();
        }
        kept.sort_unstable();
        Ok(Self {
            rows: [missing].into_iter().chain(kept.iter().map(|(_, count)| *count)).collect(),
            categories: kept.into_iter().map(|(category, _)| category.into_owned()).collect(),
        })
    }

    /// The values that occur, with missing as one.
    pub fn values(&self) -> usize {
        self.categories.len() + usize::from(self.rows[0] > 0)
    }

    /// Each row's index into `rows`.
    pub fn number<'a>(&self, columns: impl Iterator<Item = &'a Column>) -> Vec<u32> {
        let (lexicon, mut numbers) = (Lexicon::new(&self.categories), Vec::new());
        columns.for_each(|column| numbers.extend(lexicon.of_rows(column)));
        numbers
    }
}

fn refuse_misread_numbers(name: &str, counts: &Counts) -> Result<()> {
    const MARKERS: [&str; 11] = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "."];
    let is_marker = |text: &str| MARKERS.iter().any(|marker| text.trim().eq_ignore_ascii_case(marker));
    let mut others = counts.keys().filter(|text| !is_marker(text)).peekable();
    if others.peek().is_some()
        && others.all(|text| text.trim().parse::<f64>().is_ok())
        && let Some(marker) = counts.keys().filter(|text| is_marker(text)).max()
    {
        return input_err!(
            "feature '{name}' is text that holds only numbers and the missing-value marker '{marker}', so it was \
             probably misread. Pass TRY_CAST({name} AS DOUBLE), or keep it as text with {{categorical: ['{name}']}}"
        );
    }
    Ok(())
}
