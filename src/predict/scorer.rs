//! A decoded model, ready to score.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use parking_lot::Mutex;

use super::Arguments;
use super::binding::Binding;
use crate::data::{Binner, Column, Edges, Lexicon, Reading, View, sliced};
use crate::device::{Predictor, Runnable};
use crate::error::Result;
use crate::model::{Ensemble, Forest, Input, Lexicons};
use crate::objective::Link;

/// For an input whose bins are never read.
const ONE_BIN: Binner = Binner::Keys(Edges { keys: Vec::new(), first_bin: 1 });

#[derive(Debug)]
pub(crate) struct Scorer {
    pub ensemble: Ensemble,
    pub runnable: Runnable,
    /// For the names and types of the last call, which the next is all but sure to share.
    readers: Mutex<Option<Arc<Readers>>>,
}

/// How to read the columns that the trees test.
#[derive(Debug)]
struct Readers {
    binding: Binding,
    columns: Vec<Reader>,
    /// Each with the place of the column that it is made from, where a list counts as one for each element.
    derived: Vec<(usize, Derived)>,
    /// Each input's place among the columns that are read and then those that are derived.
    inputs: Vec<(usize, Binner)>,
}

/// A feature's column as an input sees it, if that is not as it is.
#[derive(Debug)]
enum Derived {
    Regressor(Binner),
    WithoutZeros,
}

#[derive(Debug)]
struct Reader {
    column: usize,
    reading: Reading,
    /// That of all the column's binners, if they share one.
    lexicon: Option<Arc<Lexicon>>,
}

impl Reader {
    fn read(&self, array: &ArrayRef, rows: Range<usize>, columns: &mut Vec<Column>) -> Result<()> {
        match (&self.lexicon, Column::uncopied(array, rows.clone(), self.reading)) {
            (Some(lexicon), _) => columns.push(lexicon.read(&sliced(array, rows))?),
            (None, Some(column)) => columns.push(column),
            (None, None) => Column::expand(&sliced(array, rows), self.reading, columns)?,
        }
        Ok(())
    }
}

impl Scorer {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (ensemble, id) = Ensemble::decode(bytes)?;
        Ok(Self { runnable: Runnable::new(id, Forest::new(&ensemble)), ensemble, readers: Mutex::default() })
    }

    /// Row-major, one for each output.
    pub fn score(&self, predictor: &dyn Predictor, arguments: &Arguments, link: Link) -> Result<Vec<f64>> {
        self.by_slices(predictor, arguments, |inputs, rows| predictor.predict(&self.runnable, inputs, rows, link))
    }

    /// Like `score`, through the model's own link.
    pub fn predict(&self, predictor: &dyn Predictor, arguments: &Arguments) -> Result<Vec<f64>> {
        self.by_slices(predictor, arguments, |inputs, rows| self.predict_inputs(predictor, inputs, rows))
    }

    fn by_slices(
        &self,
        predictor: &dyn Predictor,
        arguments: &Arguments,
        score: impl Fn(&[(&Column, &Binner)], usize) -> Result<Vec<f64>>,
    ) -> Result<Vec<f64>> {
        let mut scores = Vec::new();
        self.read(arguments, predictor.slice_rows(&self.runnable), |inputs, rows| {
            if rows == arguments.rows {
                scores = score(inputs, rows)?;
            } else {
                scores.reserve_exact(arguments.rows * self.ensemble.intercepts.len() - scores.len());
                scores.extend(score(inputs, rows)?);
            }
            Ok(())
        })?;
        Ok(scores)
    }

    pub fn predict_inputs(
        &self,
        predictor: &dyn Predictor,
        inputs: &[(&Column, &Binner)],
        rows: usize,
    ) -> Result<Vec<f64>> {
        self.linked(|link| predictor.predict(&self.runnable, inputs, rows, link))
    }

    /// Predictions, given a way to sum the trees and apply a link.
    pub fn linked(&self, sum: impl FnOnce(Link) -> Result<Vec<f64>>) -> Result<Vec<f64>> {
        let (link, rounds) = (self.ensemble.link, self.ensemble.averaged_rounds());
        if rounds == 1 && self.runnable.forest.linear.is_empty() {
            return sum(link);
        }
        let mut margins = sum(Link::Identity)?;
        margins.iter_mut().for_each(|margin| *margin /= f64::from(rounds));
        for margins in margins.chunks_mut(if link.mixes_outputs() { self.ensemble.intercepts.len() } else { 1 }) {
            // Infinities can make a linear leaf NaN, which a link would turn into a number.
            if margins.iter().any(|margin| margin.is_nan()) { margins.fill(f64::NAN) } else { link.apply(margins) }
        }
        Ok(margins)
    }

    /// Binds the arguments, and hands `take` the forest's inputs and their length, up to `slice_rows` at a time.
    pub fn read(
        &self,
        arguments: &Arguments,
        slice_rows: usize,
        mut take: impl FnMut(&[(&Column, &Binner)], usize) -> Result<()>,
    ) -> Result<()> {
        let readers = self.readers(arguments)?;
        let arrays = readers.binding.arrays(&self.ensemble.columns, arguments)?;
        for start in (0..arguments.rows).step_by(slice_rows) {
            let rows = slice_rows.min(arguments.rows - start);
            let mut columns = Vec::with_capacity(readers.columns.len());
            for reader in &readers.columns {
                let (array, first_row) = &arrays[reader.column];
                reader.read(array, first_row + start..first_row + start + rows, &mut columns)?;
            }
            for (at, derived) in &readers.derived {
                columns.push(match derived {
                    Derived::Regressor(binner) => columns[*at].regressor(binner),
                    Derived::WithoutZeros => columns[*at].without_zeros(),
                });
            }
            take(&Vec::from_iter(readers.inputs.iter().map(|(at, binner)| (&columns[*at], binner))), rows)?;
        }
        Ok(())
    }

    fn readers(&self, arguments: &Arguments) -> Result<Arc<Readers>> {
        let last = self.readers.lock().clone();
        if let Some(readers) = last.filter(|readers| readers.binding.fits(arguments)) {
            return Ok(readers);
        }
        let binding = arguments.bind(&self.ensemble.columns, self.ensemble.naming())?;
        let arrays = binding.arrays(&self.ensemble.columns, arguments)?;
        let types = arrays.iter().map(|(array, _)| array.data_type());
        let mut wanted = self.runnable.forest.inputs.iter().peekable();
        let (mut columns, mut inputs) = (Vec::new(), Vec::new());
        let (mut first_feature, mut features_read) = (0, 0);
        for (column, (spec, given)) in self.ensemble.columns.iter().zip(types).enumerate() {
            let given = if let DataType::FixedSizeList(element, _) = given { element.data_type() } else { given };
            let (mut reading, mut lexicons, mut has_codes) = (None, Lexicons::default(), false);
            while let Some(input) = wanted.next_if(|input| input.feature < first_feature + spec.feature_count()) {
                let (binner, asked) = self.ensemble.binner(input, &spec.value_type, given, &mut lexicons);
                (reading, has_codes) = (Some(asked), has_codes || input.view.is_code());
                inputs.push((features_read + input.feature - first_feature, *input, binner));
            }
            let lexicon = lexicons.remove(&first_feature).filter(|_| spec.elements.is_none() && !has_codes);
            first_feature += spec.feature_count();
            features_read += if reading.is_some() { spec.feature_count() } else { 0 };
            columns.extend(reading.map(|reading| Reader { column, reading, lexicon }));
        }
        let mut derived = Vec::new();
        let place = |(at, input, binner): (usize, Input, Binner)| {
            let (change, binner) = match input.view {
                _ if input.is_regressor => (Derived::Regressor(binner), ONE_BIN),
                View::ZeroAsMissing => (Derived::WithoutZeros, binner),
                _ => return (at, binner),
            };
            derived.push((at, change));
            (features_read + derived.len() - 1, binner)
        };
        let inputs = inputs.into_iter().map(place).collect();
        Ok(Arc::clone(self.readers.lock().insert(Arc::new(Readers { binding, columns, derived, inputs }))))
    }
}
