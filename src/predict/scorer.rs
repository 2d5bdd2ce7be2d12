//! A decoded model, ready to score.

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use parking_lot::Mutex;

use super::Arguments;
use crate::data::{Binner, Column, Reading};
use crate::device::{Backend, Runnable};
use crate::error::Result;
use crate::model::{Ensemble, Forest};
use crate::objective::Link;

/// Rows that a device scores at once, which bounds its working memory however long a batch is.
const SLICE_ROWS: usize = 65_536;

#[derive(Debug)]
pub(crate) struct Scorer {
    pub ensemble: Ensemble,
    pub runnable: Runnable,
    /// For the types of the last call, which the next is all but sure to share.
    readers: Mutex<Option<Arc<Readers>>>,
}

/// How to read the columns that the trees test.
#[derive(Debug)]
struct Readers {
    types: Vec<DataType>,
    columns: Vec<Reader>,
}

#[derive(Debug)]
struct Reader {
    column: usize,
    reading: Reading,
    /// The elements that are tested, which for a scalar is element 0.
    elements: Vec<(usize, Binner)>,
}

impl Scorer {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (ensemble, id) = Ensemble::decode(bytes)?;
        Ok(Self { runnable: Runnable::new(id, Forest::new(&ensemble)), ensemble, readers: Mutex::default() })
    }

    /// Row-major, one for each output.
    pub fn score(&self, backend: &dyn Backend, arguments: &Arguments, link: Link) -> Result<Vec<f64>> {
        let mut scores = Vec::with_capacity(arguments.rows * self.ensemble.intercepts.len());
        self.read(arguments, SLICE_ROWS, |inputs, rows| {
            scores.extend(backend.predict(&self.runnable, inputs, rows, link)?);
            Ok(())
        })?;
        Ok(scores)
    }

    /// Binds the arguments, and hands `take` the forest's inputs and their length, up to `slice_rows` at a time.
    pub fn read(
        &self,
        arguments: &Arguments,
        slice_rows: usize,
        mut take: impl FnMut(&[(&Column, &Binner)], usize) -> Result<()>,
    ) -> Result<()> {
        let arrays = arguments.bind(&self.ensemble.columns)?;
        let readers = self.readers(&arrays);
        for start in (0..arguments.rows).step_by(slice_rows) {
            let rows = slice_rows.min(arguments.rows - start);
            let read = |reader: &Reader| Column::expand(&arrays[reader.column].slice(start, rows), reader.reading);
            let columns: Vec<_> = readers.columns.iter().map(read).collect::<Result<_>>()?;
            let inputs = readers.columns.iter().zip(&columns).flat_map(|(reader, columns)| {
                reader.elements.iter().map(|(element, binner)| (&columns[*element], binner))
            });
            take(&inputs.collect::<Vec<_>>(), rows)?;
        }
        Ok(())
    }

    fn readers(&self, arrays: &[ArrayRef]) -> Arc<Readers> {
        let types = || arrays.iter().map(|array| array.data_type());
        let mut last = self.readers.lock();
        if let Some(readers) = last.as_ref().filter(|readers| readers.types.iter().eq(types())) {
            return Arc::clone(readers);
        }
        let mut inputs = self.runnable.forest.inputs.iter().peekable();
        let mut columns = Vec::new();
        let mut first_feature = 0;
        for (column, (spec, given)) in self.ensemble.columns.iter().zip(types()).enumerate() {
            let given = if let DataType::FixedSizeList(element, _) = given { element.data_type() } else { given };
            let mut reader = Reader { column, reading: Reading::Ordered, elements: Vec::new() };
            while let Some(input) = inputs.next_if(|input| input.feature < first_feature + spec.feature_count()) {
                let (binner, reading) = self.ensemble.binner(input.feature, input.ranking, &spec.value_type, given);
                reader.reading = reading;
                reader.elements.push((input.feature - first_feature, binner));
            }
            first_feature += spec.feature_count();
            columns.extend((!reader.elements.is_empty()).then_some(reader));
        }
        Arc::clone(last.insert(Arc::new(Readers { types: types().cloned().collect(), columns })))
    }
}
