//! Turns query results into text.

use std::fmt::Write;
use std::mem;
use std::sync::Arc;

use clap::ValueEnum;
use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, RecordBatch, StringArray, StructArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, SchemaRef};
use datafusion::arrow::error::Result;
use datafusion::arrow::util::display::{
    ArrayFormatter, ArrayFormatterFactory, DisplayIndex, FormatOptions, FormatResult,
};
use datafusion::arrow::util::pretty::pretty_format_batches_with_options;
use datafusion::arrow::{csv, json};
use indicatif::BinaryBytes;

const NULL: &str = "NULL";

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Format {
    /// Aligned columns, for reading
    Table,
    /// Comma-separated values under a header line
    Csv,
    /// One array of objects for each query
    Json,
    /// Values alone, with no header or quoting, for saving a report
    Raw,
}

/// Renders one result a batch at a time. Only a table, which must know its widths, holds rows back.
pub enum Renderer {
    Table(Vec<RecordBatch>),
    Csv { schema: SchemaRef, header_written: bool },
    Json(json::ArrayWriter<Vec<u8>>),
    Raw,
}

impl Renderer {
    pub fn new(format: Format, schema: SchemaRef) -> Self {
        match format {
            // The empty batch gives a result with no rows its header.
            Format::Table => Self::Table(vec![RecordBatch::new_empty(schema)]),
            Format::Csv => Self::Csv { schema, header_written: false },
            Format::Json => Self::Json(json::WriterBuilder::new().with_explicit_nulls(true).build(Vec::new())),
            Format::Raw => Self::Raw,
        }
    }

    /// Takes a batch, and returns the text that can be printed now.
    pub fn push(&mut self, batch: RecordBatch) -> Result<Vec<u8>> {
        match self {
            Self::Table(batches) => {
                batches.push(batch);
                Ok(Vec::new())
            }
            Self::Csv { header_written, .. } => to_csv(&batch, !mem::replace(header_written, true)),
            Self::Json(writer) => {
                writer.write(&batch)?;
                Ok(mem::take(writer.get_mut()))
            }
            Self::Raw => to_raw(&batch),
        }
    }

    /// Returns the rest of the text.
    pub fn finish(self) -> Result<Vec<u8>> {
        match self {
            Self::Table(batches) => {
                let options = FormatOptions::new().with_null(NULL).with_formatter_factory(Some(&ModelPlaceholders));
                Ok(format!("{}\n", pretty_format_batches_with_options(&batches, &options)?).into_bytes())
            }
            Self::Csv { schema, header_written } => to_csv(&RecordBatch::new_empty(schema), !header_written),
            Self::Json(mut writer) => {
                writer.finish()?;
                let mut text = writer.into_inner();
                text.push(b'\n');
                Ok(text)
            }
            Self::Raw => Ok(Vec::new()),
        }
    }
}

fn to_csv(batch: &RecordBatch, header: bool) -> Result<Vec<u8>> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let flat = columns.map(|(field, column)| Ok((field.name(), flatten(column)?))).collect::<Result<Vec<_>>>()?;
    let mut text = Vec::new();
    csv::WriterBuilder::new().with_header(header).build(&mut text).write(&RecordBatch::try_from_iter(flat)?)?;
    Ok(text)
}

/// Tabs between values and a line for each row, with NULL as nothing. A lone binary column is its bytes and no more.
fn to_raw(batch: &RecordBatch) -> Result<Vec<u8>> {
    if let [only] = batch.columns()
        && only.data_type().is_binary()
    {
        return Ok(cast(only, &DataType::BinaryView)?.as_binary_view().iter().flatten().collect::<Vec<_>>().concat());
    }
    let columns = batch.columns().iter().map(flatten).collect::<Result<Vec<_>>>()?;
    let options = FormatOptions::new();
    let columns = columns.iter().map(|column| ArrayFormatter::try_new(column, &options)).collect::<Result<Vec<_>>>()?;
    let mut text = String::new();
    for row in 0..batch.num_rows() {
        for (index, column) in columns.iter().enumerate() {
            text.extend((index > 0).then_some('\t'));
            column.value(row).write(&mut text)?;
        }
        text.push('\n');
    }
    Ok(text.into_bytes())
}

/// Spells out lists, maps and structs, which Arrow's CSV writer refuses.
fn flatten(column: &ArrayRef) -> Result<ArrayRef> {
    if !column.data_type().is_nested() {
        return Ok(Arc::clone(column));
    }
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::new().with_null(NULL))?;
    let cells =
        (0..column.len()).map(|row| column.is_valid(row).then(|| formatter.value(row).try_to_string()).transpose());
    Ok(Arc::new(cells.collect::<Result<StringArray>>()?))
}

/// Shows a model, at any depth, as its size instead of megabytes of hex.
#[derive(Debug)]
struct ModelPlaceholders;

impl ArrayFormatterFactory for ModelPlaceholders {
    fn create_array_formatter<'a>(
        &self,
        array: &'a dyn Array,
        options: &FormatOptions<'a>,
        _field: Option<&'a Field>,
    ) -> Result<Option<ArrayFormatter<'a>>> {
        let models = array.as_struct_opt().filter(|models| models.column_names() == ["bytes"]);
        let sizes =
            models.and_then(|models| Some(ModelSizes { models, bytes: models.column(0).as_binary_view_opt()? }));
        Ok(sizes.map(|sizes| ArrayFormatter::new(Box::new(sizes), options.safe())))
    }
}

struct ModelSizes<'a> {
    models: &'a StructArray,
    bytes: &'a BinaryViewArray,
}

impl DisplayIndex for ModelSizes<'_> {
    fn write(&self, row: usize, out: &mut dyn Write) -> FormatResult {
        if self.models.is_null(row) || self.bytes.is_null(row) {
            out.write_str(NULL)?;
        } else {
            write!(out, "<model, {}>", BinaryBytes(self.bytes.value(row).len() as u64))?;
        }
        Ok(())
    }
}
