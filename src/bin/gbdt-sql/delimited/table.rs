//! CSV files as a table that streams its rows.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use chrono::NaiveTime;
use csv::StringRecord;
use datafusion::arrow::array::{
    ArrayRef, BooleanArray, Date32Array, Float64Array, Int64Array, NullArray, RecordBatch, RecordBatchOptions,
    StringArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Date32Type, Field, Schema, SchemaRef, TimeUnit};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use rayon::prelude::*;

use super::cell::{Kind, Spelling, Value, is_missing_marker};
use super::options::Options;
use super::rows::Layout;
use super::survey::{Content, survey};

const BATCHES_AHEAD: usize = 2;

#[derive(Clone, Debug)]
pub struct CsvTable {
    files: Arc<[Layout]>,
    options: Arc<Options>,
    schema: SchemaRef,
    /// For each field, its place in a row and what it holds.
    columns: Vec<(usize, Content)>,
}

impl CsvTable {
    /// There is at least one path.
    pub fn open(paths: Vec<PathBuf>, options: Options) -> Result<Self> {
        let files: Arc<[_]> = paths.into_iter().map(|path| Layout::find(path, &options)).collect::<Result<_>>()?;
        let first = &files[0];
        let folded = |file: &Layout| file.names.iter().map(|name| name.to_lowercase()).collect::<Vec<_>>();
        if let Some(other) = files.iter().find(|file| folded(file) != folded(first)) {
            let first = first.path.display();
            return Err(
                other.fault(format_args!("its header is not that of '{first}'. Join them by UNION ALL BY NAME"))
            );
        }
        let names = distinct_names(&first.names, options.lowercase);
        if let Some(unknown) = options.text.iter().find(|it| !names.iter().any(|name| name.eq_ignore_ascii_case(it))) {
            return Err(first.fault(format_args!("text names '{unknown}', but the columns are {}", names.join(", "))));
        }
        let mut columns: Vec<_> = survey(&files, &names, &options)?.into_iter().enumerate().collect();
        columns.retain(|&(place, content)| content != Content::Nothing || !first.names[place].is_empty());
        let field = |&(place, content): &(usize, Content)| {
            let data_type = match content {
                Content::Nothing => DataType::Null,
                Content::Text => DataType::Utf8,
                Content::Values(_, kind) => kind.data_type(),
            };
            Field::new(&names[place], data_type, true)
        };
        let schema = Arc::new(Schema::new(columns.iter().map(field).collect::<Vec<_>>()));
        Ok(Self { files, options: Arc::new(options), schema, columns })
    }

    /// Stops when `send` gives false.
    fn read(&self, batch_rows: usize, send: impl Fn(RecordBatch) -> bool) -> Result<()> {
        let mut is_wanted = true;
        for file in self.files.iter() {
            let accept = |batch: Result<RecordBatch>| {
                is_wanted = send(batch?);
                Ok(is_wanted)
            };
            file.rows()?.digest_blocks(batch_rows, |block| self.batch(file, block.rows()), accept)?;
            if !is_wanted {
                break;
            }
        }
        Ok(())
    }

    fn batch(&self, file: &Layout, rows: &[StringRecord]) -> Result<RecordBatch> {
        let column = |(&(place, content), field): (&(usize, Content), &Arc<Field>)| -> Result<ArrayRef> {
            let cells = rows.iter().map(|row| row.get(place).map(str::trim).filter(|it| !self.options.means_null(it)));
            let array = match content {
                Content::Nothing => cells.flatten().next().map_or(Ok(Arc::new(NullArray::new(rows.len())) as _), Err),
                Content::Text => Ok(Arc::new(cells.collect::<StringArray>()) as _),
                Content::Values(spelling, kind) => values(cells, spelling, kind),
            };
            let array: ArrayRef = array.map_err(|cell| {
                let (name, data_type) = (field.name(), field.data_type());
                file.fault(format_args!(
                    "column '{name}' is {data_type}, which cannot hold '{cell}'. If the file has changed, open it again"
                ))
            })?;
            Ok(cast(&array, field.data_type())?)
        };
        // All run to their end, so that of several faults it is always the first that is reported.
        let arrays: Vec<_> = self.columns.par_iter().zip(&self.schema.fields()[..]).map(column).collect();
        let arrays = arrays.into_iter().collect::<Result<_>>()?;
        let size = RecordBatchOptions::new().with_row_count(Some(rows.len()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), arrays, &size)?)
    }
}

/// Instants come as counts of their unit. The error is a cell that does not fit.
fn values<'a>(
    cells: impl Iterator<Item = Option<&'a str>>,
    spelling: Spelling,
    kind: Kind,
) -> Result<ArrayRef, &'a str> {
    fn collect<'a, T, A: FromIterator<Option<T>>>(
        cells: impl Iterator<Item = Option<(&'a str, Option<Value>)>>,
        convert: impl Fn(Value) -> Option<T>,
    ) -> Result<Arc<A>, &'a str> {
        let converted = cells.map(|cell| cell.map(|(text, value)| value.and_then(&convert).ok_or(text)).transpose());
        converted.collect::<Result<A, _>>().map(Arc::new)
    }
    let read = |text: &'a str| (text, spelling.read(text).filter(|value| value.kind() <= kind));
    let cells = cells.map(|cell| cell.filter(|text| !is_missing_marker(text)).map(read));
    let array: ArrayRef = match kind {
        Kind::Boolean => collect::<_, BooleanArray>(cells, |value| Some(value == Value::Boolean(true)))?,
        Kind::Whole => collect::<_, Int64Array>(cells, |value| match value {
            Value::Whole(whole) => Some(whole),
            _ => None,
        })?,
        Kind::Real => collect::<_, Float64Array>(cells, |value| match value {
            Value::Whole(whole) => Some(whole as f64),
            Value::Real(real) => Some(real),
            _ => None,
        })?,
        Kind::Date => collect::<_, Date32Array>(cells, |value| match value {
            Value::Date(date) => Some(Date32Type::from_naive_date(date)),
            _ => None,
        })?,
        Kind::Instant(unit) => collect::<_, Int64Array>(cells, |value| {
            let instant = match value {
                Value::Date(date) => date.and_time(NaiveTime::MIN).and_utc(),
                Value::Instant(instant) => instant.and_utc(),
                _ => return None,
            };
            match unit {
                TimeUnit::Second => Some(instant.timestamp()),
                TimeUnit::Millisecond => Some(instant.timestamp_millis()),
                TimeUnit::Microsecond => Some(instant.timestamp_micros()),
                TimeUnit::Nanosecond => instant.timestamp_nanos_opt(),
            }
        })?,
    };
    Ok(array)
}

/// A blank name, or one that came before, gets its column's number.
fn distinct_names(header: &[String], lowercase: bool) -> Vec<String> {
    let mut taken = HashSet::new();
    let name = |(written, number): (&String, usize)| {
        let mut name = match written {
            _ if written.is_empty() => format!("column_{number}"),
            _ if lowercase => written.to_ascii_lowercase(),
            _ => written.clone(),
        };
        while !taken.insert(name.clone()) {
            name = format!("{name}_{number}");
        }
        name
    };
    header.iter().zip(1..).map(name).collect()
}

#[async_trait]
impl TableProvider for CsvTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    async fn scan(
        &self,
        _: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let mut table = self.clone();
        if let Some(kept) = projection {
            table.schema = Arc::new(self.schema.project(kept)?);
            table.columns = kept.iter().map(|&index| self.columns[index]).collect();
        }
        let schema = Arc::clone(&table.schema);
        Ok(Arc::new(StreamingTableExec::try_new(schema, vec![Arc::new(Scan(table))], None, [], false, limit)?))
    }
}

#[derive(Debug)]
struct Scan(CsvTable);

impl PartitionStream for Scan {
    fn schema(&self) -> &SchemaRef {
        &self.0.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let mut stream = RecordBatchReceiverStreamBuilder::new(Arc::clone(&self.0.schema), BATCHES_AHEAD);
        let (table, sender, batch_rows) = (self.0.clone(), stream.tx(), context.session_config().batch_size());
        stream.spawn_blocking(move || table.read(batch_rows, |batch| sender.blocking_send(Ok(batch)).is_ok()));
        stream.build()
    }
}
