//! A model in Rust, for scoring without SQL.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Float64Array, ListArray, MapArray, RecordBatch, StringArray};
use parking_lot::Mutex;

use crate::device::cpu::{Cpu, Isa};
use crate::error::Error;
use crate::explain;
use crate::predict::{Arguments, Output, Scorer, model_bytes};

/// A trained model. It is cheap to clone, and can score on many threads at once.
///
/// The `predict` methods bind a batch's columns to features by name and ignore the rest. They run on the calling
/// thread, and give the same bits as their SQL namesakes. They fail if a feature is missing or has a type of another
/// kind, or if the model has no such output.
#[derive(Clone)]
pub struct Model {
    bytes: Arc<[u8]>,
    scorer: Arc<Scorer>,
    isa: Isa,
    /// Those of the last batch. Copying them anew would take longer than scoring a row.
    names: Arc<Mutex<Arc<[String]>>>,
}

impl Model {
    /// Opens a stored model. Fails if the bytes are damaged, or come from a later release with a newer format.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Ok(Self {
            scorer: Arc::new(Scorer::decode(bytes)?),
            bytes: bytes.into(),
            isa: Isa::best(),
            names: Arc::default(),
        })
    }

    /// Opens the model in one row of a query's result. It is `None` if the row is NULL or beyond the column's end.
    pub fn from_column(column: &dyn Array, row: usize) -> Result<Option<Self>, Error> {
        if row >= column.len() {
            return Ok(None);
        }
        model_bytes(&column.slice(row, 1))?[0].map(Self::from_bytes).transpose()
    }

    /// The stored form, which SQL also accepts as a binary value.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The content hash, as `gbdt_id` gives it.
    pub fn id(&self) -> String {
        self.scorer.runnable.id.to_string()
    }

    /// A JSON summary, as `gbdt_describe` gives it.
    pub fn describe(&self) -> String {
        self.scorer.ensemble.describe(&self.scorer.runnable.id)
    }

    /// The value, or the positive class's probability.
    pub fn predict(&self, batch: &RecordBatch) -> Result<Float64Array, Error> {
        Ok(self.run(Output::Value, batch)?.as_primitive().clone())
    }

    /// The likeliest label.
    pub fn predict_class(&self, batch: &RecordBatch) -> Result<StringArray, Error> {
        Ok(self.run(Output::Class, batch)?.as_string().clone())
    }

    /// A map from label to probability.
    pub fn predict_proba(&self, batch: &RecordBatch) -> Result<MapArray, Error> {
        Ok(self.run(Output::Probabilities, batch)?.as_map().clone())
    }

    /// A list of margins, one for each output.
    pub fn predict_raw(&self, batch: &RecordBatch) -> Result<ListArray, Error> {
        Ok(self.run(Output::Margins, batch)?.as_list().clone())
    }

    /// A list of `{class, feature, contribution}` that adds up to each margin, as `gbdt_shap` gives it.
    pub fn shap(&self, batch: &RecordBatch) -> Result<ListArray, Error> {
        explain::shap(&self.scorer, Cpu { isa: self.isa }, &self.by_name(batch))
    }

    fn run(&self, output: Output, batch: &RecordBatch) -> Result<ArrayRef, Error> {
        output.predict(&self.scorer, &Cpu { isa: self.isa }, &self.by_name(batch))
    }

    fn by_name(&self, batch: &RecordBatch) -> Arguments {
        let given = || batch.schema_ref().fields().iter().map(|field| field.name());
        let mut names = self.names.lock().clone();
        if !names.iter().eq(given()) {
            names = given().cloned().collect();
            self.names.lock().clone_from(&names);
        }
        Arguments::by_name(names, batch.columns().into(), batch.num_rows())
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_tuple("Model").field(&self.id()).finish()
    }
}
