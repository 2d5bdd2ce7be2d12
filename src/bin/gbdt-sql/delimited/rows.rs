//! Where a file's table is, and its rows as text.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use csv::{Reader, ReaderBuilder, StringRecord};
use csv_nose::Sniffer;
use datafusion::common::{DataFusionError, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::has_extension;
use super::options::Options;

const SAMPLE_BYTES: u64 = 1 << 16;
const SAMPLE_ROWS: usize = 100;

#[derive(Debug)]
pub struct Layout {
    pub path: PathBuf,
    pub delimiter: u8,
    /// An empty name stands for a column that the header leaves blank.
    pub names: Vec<String>,
    skipped_lines: usize,
    /// The header and the titles above it, not counting empty rows.
    rows_before_data: usize,
}

/// Rows that have something in them.
pub struct Rows<'a> {
    layout: &'a Layout,
    reader: Reader<Box<dyn BufRead>>,
    /// The last row read, from 1 below the header.
    number: usize,
}

/// Consecutive rows.
#[derive(Default)]
pub struct Block {
    /// Those after the first `length` are left from an earlier block, for their memory.
    records: Vec<StringRecord>,
    length: usize,
    pub first_number: usize,
}

impl Block {
    pub fn rows(&self) -> &[StringRecord] {
        &self.records[..self.length]
    }
}

impl Layout {
    pub fn find(path: PathBuf, options: &Options) -> Result<Self> {
        let skipped_lines = options.skip.unwrap_or(0);
        let mut layout = Self { path, delimiter: b',', names: Vec::new(), skipped_lines, rows_before_data: 0 };
        layout.delimiter = match options.delimiter {
            Some(delimiter) => delimiter as u8,
            None if has_extension(&layout.path, "tsv") => b'\t',
            None => layout.sniff_delimiter()?,
        };
        let sample = layout.sample()?;
        let has_header = options.header != Some(false);
        let top = if has_header && options.skip.is_none() { titles(&sample) } else { 0 };
        let Some(first) = sample.get(top) else { return Err(layout.fault("the file holds no table")) };
        if let Some(title) = sample[..top].iter().find(|row| filled(row) > 1) {
            let title = title.iter().collect::<Vec<_>>().join(" ");
            layout.warn(format_args!(
                "'{}' is taken for a title above the header. To say where the header is, use {}",
                title.trim(),
                layout.call("skip: 0")
            ));
        }
        layout.names = first.iter().map(|name| if has_header { name.trim().into() } else { String::new() }).collect();
        layout.rows_before_data = top + usize::from(has_header);
        Ok(layout)
    }

    pub fn rows(&self) -> Result<Rows<'_>> {
        let mut rows = self.all_rows()?;
        for _ in 0..self.rows_before_data {
            rows.read_any(&mut StringRecord::new())?;
        }
        rows.number = 0;
        Ok(rows)
    }

    pub fn fault(&self, cause: impl Display) -> DataFusionError {
        DataFusionError::Execution(format!("'{}': {cause}", self.path.display()))
    }

    pub fn warn(&self, message: impl Display) {
        log::warn!(target: "datafusion_gbdt::csv", "'{}': {message}", self.path.display());
    }

    /// SQL that reads this file with an option.
    pub fn call(&self, option: impl Display) -> String {
        format!("read_csv({}, {{{option}}})", quoted(&self.path.display().to_string()))
    }

    fn all_rows(&self) -> Result<Rows<'_>> {
        let text = text(&self.path, self.skipped_lines).map_err(|error| self.fault(error))?;
        let reader = ReaderBuilder::new().delimiter(self.delimiter).has_headers(false).flexible(true).from_reader(text);
        Ok(Rows { layout: self, reader, number: 0 })
    }

    fn sample(&self) -> Result<Vec<StringRecord>> {
        let (mut rows, mut row, mut sample) = (self.all_rows()?, StringRecord::new(), Vec::new());
        while sample.len() < SAMPLE_ROWS && rows.read_any(&mut row)? {
            sample.push(row.clone());
        }
        Ok(sample)
    }

    /// A file that is sound with commas is never up to the sniffer's guess.
    fn sniff_delimiter(&self) -> Result<u8> {
        let sample = self.sample()?;
        if sample.iter().all(|row| row.len() > 1 && row.len() == sample[0].len()) {
            return Ok(b',');
        }
        let mut start = Vec::new();
        let read = text(&self.path, self.skipped_lines).and_then(|it| it.take(SAMPLE_BYTES).read_to_end(&mut start));
        read.map_err(|error| self.fault(error))?;
        let guess = Sniffer::new().sniff_bytes(&start).map(|found| found.dialect.delimiter);
        // It also knows spaces and slashes, which would cut up a lone column of names or dates.
        Ok(guess.ok().filter(|delimiter| b";\t|".contains(delimiter)).unwrap_or(b','))
    }
}

impl Rows<'_> {
    /// Has other threads `digest` each block while this one reads the next. Stops when `accept` gives false.
    pub fn digest_blocks<T: Send>(
        mut self,
        block_rows: usize,
        mut digest: impl FnMut(&Block) -> T + Send,
        mut accept: impl FnMut(T) -> Result<bool>,
    ) -> Result<()> {
        let (mut block, mut next) = (Block::default(), Block::default());
        self.fill(&mut block, block_rows)?;
        while block.length > 0 {
            let mut digested = None;
            let filled = rayon::in_place_scope(|scope| {
                scope.spawn(|_| digested = Some(digest(&block)));
                self.fill(&mut next, block_rows)
            });
            // On this thread, since it may wait for a query that needs the others.
            if digested.map(&mut accept).transpose()? == Some(false) {
                break;
            }
            filled?;
            std::mem::swap(&mut block, &mut next);
        }
        Ok(())
    }

    fn fill(&mut self, Block { records, length, first_number }: &mut Block, most_rows: usize) -> Result<()> {
        (*length, *first_number) = (0, self.number + 1);
        while *length < most_rows.max(1) {
            records.resize_with(records.len().max(*length + 1), StringRecord::new);
            if !self.read(&mut records[*length])? {
                break;
            }
            *length += 1;
        }
        Ok(())
    }

    /// False at the end. A row has a cell for every column that has a name.
    fn read(&mut self, row: &mut StringRecord) -> Result<bool> {
        if !self.read_any(row)? {
            return Ok(false);
        }
        let Layout { names, delimiter, .. } = self.layout;
        let is_short = names.iter().skip(row.len()).any(|name| !name.is_empty());
        if is_short || (row.len() > names.len() && extent(row) > names.len()) {
            return Err(self.layout.fault(format_args!(
                "row {}, which starts with '{}', has {} cells between '{}' signs, but the header has {}. Mend the row, \
                 or give the delimiter and the lines above the header, as in {}",
                self.number,
                row[0].chars().take(40).collect::<String>(),
                row.len(),
                delimiter.escape_ascii(),
                names.len(),
                self.layout.call("delimiter: ';', skip: 2")
            )));
        }
        Ok(true)
    }

    fn read_any(&mut self, row: &mut StringRecord) -> Result<bool> {
        self.number += 1;
        loop {
            match self.reader.read_record(row) {
                Ok(true) if row.iter().all(|cell| cell.trim().is_empty()) => {}
                Ok(more) => return Ok(more),
                Err(error) if error.is_io_error() => return Err(self.layout.fault(error)),
                Err(_) => {
                    let cause = format!("row {} is not UTF-8 text. Save the file as CSV in UTF-8", self.number);
                    return Err(self.layout.fault(cause));
                }
            }
        }
    }
}

pub fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn text(path: &Path, skipped_lines: usize) -> std::io::Result<Box<dyn BufRead>> {
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(File::open(path)?);
    let mut text = BufReader::with_capacity(SAMPLE_BYTES as usize, decoded);
    for _ in 0..skipped_lines {
        if text.skip_until(b'\n')? == 0 {
            break;
        }
    }
    Ok(Box::new(text))
}

/// The rows above the header. Spreadsheets pad a title to the table's width, so it is told by how little it fills.
fn titles(sample: &[StringRecord]) -> usize {
    let width = sample.iter().map(extent).max().unwrap_or(0);
    let lacks_only_an_index = |row: &StringRecord| row[0].trim().is_empty() && filled(row) + 1 == width;
    sample.iter().position(|row| 2 * filled(row) > width || lacks_only_an_index(row)).unwrap_or(0)
}

fn filled(row: &StringRecord) -> usize {
    row.iter().filter(|cell| !cell.trim().is_empty()).count()
}

/// The cells up to the last that is filled.
fn extent(row: &StringRecord) -> usize {
    row.len() - row.iter().rev().take_while(|cell| cell.trim().is_empty()).count()
}
