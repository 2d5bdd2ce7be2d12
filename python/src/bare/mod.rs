//! The functions as the host calls them, with no rewrite before its optimizer.
//!
//! That optimizer renames and replaces arguments, and only the names of a struct's fields are sure to survive it. A
//! call that needs more fails and points to `datafusion_gbdt.sql`.

mod aggregate;
mod call;
mod collect;
mod operator;
mod scalar;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, plan_err};
use datafusion::execution::SessionState;
use datafusion_gbdt::ffi::{first_feature, takes_model};

pub use self::aggregate::Aggregate;
pub use self::operator::TrainInCompanion;
pub use self::scalar::Scalar;

const WAY_OUT: &str = "run the statement with datafusion_gbdt.sql(ctx, text)";

/// Where a function has its model and its features.
#[derive(Clone, Copy, Debug)]
struct Parameters {
    takes_model: bool,
    first_feature: Option<usize>,
}

impl Parameters {
    fn of(function: &str, state: &SessionState) -> Self {
        Self { takes_model: takes_model(function), first_feature: first_feature(function, state) }
    }

    fn check(self, function: &str, arguments: &[FieldRef]) -> Result<()> {
        let is_wildcard = |it: &FieldRef| it.data_type().is_null() && (it.name() == "*" || it.name().ends_with(".*"));
        if arguments.iter().any(is_wildcard) {
            return plan_err!("{function} cannot expand a wildcard in ctx.sql. Name the columns, or {WAY_OUT}");
        }
        if self.takes_model && arguments.first().is_some_and(|model| decoded(model.data_type()).is_string()) {
            return plan_err!("{function} cannot look up a model's name here. Pass the model itself, or {WAY_OUT}");
        }
        match self.first_feature.and_then(|first| arguments.get(first..)).unwrap_or_default() {
            [] => Ok(()),
            [only] if matches!(only.data_type(), DataType::Struct(_)) => Ok(()),
            _ => plan_err!(
                "{function} cannot rely on the names of plain arguments here. Pass one struct of features, as in \
                 {{a: a, b: b}}, or {WAY_OUT}"
            ),
        }
    }

    /// FFI repeats a constant for every row, which copies a model unless it is a view.
    fn coerce(self, arguments: &[DataType]) -> Vec<DataType> {
        let mut types = arguments.to_vec();
        if let Some(model @ (DataType::Binary | DataType::LargeBinary)) = types.first_mut().filter(|_| self.takes_model)
        {
            *model = DataType::BinaryView;
        }
        types
    }
}

fn decoded(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => decoded(values),
        DataType::RunEndEncoded(_, values) => decoded(values.data_type()),
        plain => plain,
    }
}

fn unnamed(data_type: DataType) -> FieldRef {
    Field::new("argument", data_type, true).into()
}
