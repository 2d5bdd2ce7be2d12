//! What the Python package in `python/` must know about the functions. Any release may change it.

use arrow::array::ArrayRef;
use arrow::datatypes::DataType;
use datafusion::common::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};

use super::markers::Marker;
use super::rewrite::MODEL_TAKERS;
use super::statement::calls::Shape;
use super::train::Learn;

/// Whether a function's first argument is a model.
pub fn takes_model(function: &str) -> bool {
    MODEL_TAKERS.contains(&function)
}

/// Where the features start, among the arguments of a function that scores rows.
pub fn first_feature(function: &str, state: &SessionState) -> Option<usize> {
    if let Some(Shape::Features { after }) = Shape::of(function, state) { Some(after) } else { None }
}

/// Whether a function only carries syntax to the rewrite.
pub fn is_marker(function: &ScalarUDF) -> bool {
    function.inner().is::<Marker>()
}

/// An aggregate that trains. Its result can hold a ticket in place of what training will give.
#[derive(Clone, Copy, Debug)]
pub struct Learner(Learn);

impl Learner {
    /// `None` for any other aggregate.
    pub fn of(function: &AggregateUDF) -> Option<Self> {
        Learn::of(function).map(Self)
    }

    /// The one whose results have this type.
    pub fn that_returns(data_type: &DataType) -> Option<Self> {
        Learn::ALL.into_iter().find(|learn| learn.result_type() == *data_type).map(Self)
    }

    /// One row of the result's type.
    pub fn disguise(self, ticket: u64) -> Result<ArrayRef> {
        self.0.disguise([ticket.to_ne_bytes().into()].into_iter())
    }

    /// Each row's ticket, or `None` for a true result, which is never as short.
    pub fn tickets(self, results: &ArrayRef) -> Result<Vec<Option<u64>>> {
        Ok(self.0.tickets(results)?.into_iter().map(|bytes| bytes.try_into().ok().map(u64::from_ne_bytes)).collect())
    }
}
