//! Choosing each column's type from all of its cells.

use datafusion::common::Result;
use rayon::prelude::*;

use super::cell::{DecimalMark, Kind, Spelling, is_digits, is_missing_marker};
use super::options::Options;
use super::rows::{Block, Layout, quoted};

/// A spelling that misses at most one cell in this many was probably meant.
const CELLS_PER_STRAY: usize = 10;
/// A spelling gets this many misses before that rate can rule it out.
const EARLY_STRAYS: usize = 20;
const BLOCK_CELLS: usize = 32_768;
/// Neighbouring cells share a cache line, so a thread takes several.
const TASK_COLUMNS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    Nothing,
    Text,
    Values(Spelling, Kind),
}

#[derive(Clone)]
struct Place {
    file: usize,
    row: usize,
    cell: String,
}

/// How well one spelling fits a column.
struct Fit {
    spelling: Spelling,
    kind: Kind,
    strays: usize,
    first_stray: Option<Place>,
}

struct Tally {
    fits: Vec<Fit>,
    has_text: bool,
    /// Those that are no marker of a missing value.
    cells: usize,
    /// The first cell that two spellings read differently.
    disputed: Option<Place>,
}

/// Reads every row. The files have the columns in `names`.
pub fn survey(files: &[Layout], names: &[String], options: &Options) -> Result<Vec<Content>> {
    let is_text = |name: &String| options.text.iter().any(|listed| listed.eq_ignore_ascii_case(name));
    let mut tallies: Vec<_> = names.iter().map(|name| Tally::new(|it| options.allows(it) && !is_text(name))).collect();
    for (file, layout) in files.iter().enumerate() {
        let count = |block: &Block| {
            tallies.par_chunks_mut(TASK_COLUMNS).enumerate().for_each(|(task, tallies)| {
                for (record, row) in block.rows().iter().zip(block.first_number..) {
                    let cells = (task * TASK_COLUMNS..).map_while(|place| record.get(place)).map(str::trim);
                    for (tally, cell) in tallies.iter_mut().zip(cells).filter(|(_, cell)| !options.means_null(cell)) {
                        tally.add(cell, || Place { file, row, cell: cell.into() });
                    }
                }
            });
        };
        layout.rows()?.digest_blocks(BLOCK_CELLS / names.len(), count, |()| Ok(true))?;
    }
    let only_spelling = |tally: &Tally| match tally.exact_fits()[..] {
        [only] => Some(only.spelling),
        _ => None,
    };
    let proven: Vec<_> = tallies.iter().filter_map(only_spelling).collect();
    tallies.iter().zip(names).map(|(tally, name)| tally.content(name, &proven, files)).collect()
}

impl Tally {
    fn new(allows: impl Fn(Spelling) -> bool) -> Self {
        let untried = |spelling| Fit { spelling, kind: Kind::Boolean, strays: 0, first_stray: None };
        let fits = Spelling::ALL.into_iter().filter(|&spelling| allows(spelling)).map(untried).collect();
        Self { fits, has_text: false, cells: 0, disputed: None }
    }

    fn add(&mut self, cell: &str, place: impl Fn() -> Place) {
        self.has_text = true;
        if is_missing_marker(cell) {
            return;
        }
        self.cells += 1;
        let (mut agreed, mut is_read) = (None, false);
        for fit in &mut self.fits {
            if fit.spelling == Spelling::Quantity && is_read {
                continue;
            }
            let Some(value) = fit.spelling.read(cell) else {
                fit.strays += 1;
                fit.first_stray.get_or_insert_with(&place);
                continue;
            };
            is_read |= matches!(fit.spelling, Spelling::Number(_));
            fit.kind = fit.kind.max(value.kind());
            if fit.strays == 0 && *agreed.get_or_insert(value) != value {
                self.disputed.get_or_insert_with(&place);
            }
        }
        let cells = self.cells;
        self.fits.retain(|fit| fit.strays <= EARLY_STRAYS || fit.strays * CELLS_PER_STRAY <= cells);
    }

    fn exact_fits(&self) -> Vec<&Fit> {
        self.fits.iter().filter(|fit| self.cells > 0 && fit.strays == 0 && fit.spelling != Spelling::Quantity).collect()
    }

    /// `proven` are the spellings that other columns leave no doubt about.
    fn content(&self, name: &str, proven: &[Spelling], files: &[Layout]) -> Result<Content> {
        let values = |fit: &Fit| Ok(Content::Values(fit.spelling, fit.kind));
        let fits = self.exact_fits();
        let Place { file, row, cell } = match (&fits[..], &self.disputed) {
            ([], _) if !self.has_text => return Ok(Content::Nothing),
            ([], _) => return self.check_text(name, files).map(|()| Content::Text),
            ([only], _) | ([only, ..], None) => return values(only),
            (_, Some(place)) => place,
        };
        let file = &files[*file];
        let point = fits.iter().find(|fit| fit.spelling == Spelling::Number(DecimalMark::Point) && cell.contains('.'));
        let backed: Vec<_> = fits.iter().filter(|fit| proven.contains(&fit.spelling)).collect();
        match (point, file.delimiter, &backed[..]) {
            (Some(point), b',', _) => values(point),
            (_, _, [only]) => values(only),
            (Some(point), delimiter, []) if delimiter != b';' => values(point),
            _ => {
                let (doubt, option, others) = match fits[0].spelling {
                    Spelling::Number(_) => ("has a decimal mark or a mark of thousands", "decimal: ','", "'.'"),
                    _ => ("starts with the day, the month or the year", "date_order: 'dmy'", "'mdy' or 'ymd'"),
                };
                Err(file.fault(format_args!(
                    "column '{name}' is ambiguous: nothing shows whether '{cell}' in row {row} {doubt}. Read it with \
                     {}, or with {others}",
                    file.call(option)
                )))
            }
        }
    }

    /// A model takes text for categories, so a column must not turn into text unnoticed.
    fn check_text(&self, name: &str, files: &[Layout]) -> Result<()> {
        let keep = |file: &Layout| file.call(format_args!("text: [{}]", quoted(name)));
        let (quantities, others): (Vec<_>, Vec<_>) = self.fits.iter().partition(|it| it.spelling == Spelling::Quantity);
        let near = others.into_iter().filter(|fit| fit.strays * CELLS_PER_STRAY <= self.cells);
        if let Some(Fit { kind, first_stray: Some(Place { file, row, cell }), .. }) = near.min_by_key(|fit| fit.strays)
        {
            let file = &files[*file];
            let message = format!(
                "column '{name}' holds {}, but row {row} has '{cell}'. Mend it, or make it NULL with {}, or take the \
                 column as text, and so as categories, with {}",
                kind.plural(),
                file.call(format_args!("missing: [{}]", quoted(cell))),
                keep(file)
            );
            match kind {
                // Whole numbers among other words are as often codes as counts.
                Kind::Whole if is_digits(cell) => {}
                Kind::Whole | Kind::Boolean => file.warn(format_args!("{message}. For now it is text")),
                _ => return Err(file.fault(message)),
            }
        } else if self.cells > 0 && quantities.iter().any(|fit| fit.strays == 0) {
            files[0].warn(format_args!(
                "column '{name}' holds numbers with units, signs or mixed decimal marks, so it is text, which a model \
                 takes for categories. Clean it and CAST it, or accept it with {}",
                keep(&files[0])
            ));
        }
        Ok(())
    }
}
