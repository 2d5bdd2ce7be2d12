//! Calls that carry `* EXCEPT (...)` and `name => value` through DataFusion's planner, which takes neither in our
//! functions. Each stands for a list of columns, as a wildcard does, and the rewrite expands it.

use std::sync::LazyLock;

use arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Marker {
    /// `gbdt_except(wildcard, 'name', ...)`
    Except,
    /// `gbdt_named(argument, ..., {name: value, ...})`
    Named,
}

impl Marker {
    pub const ALL: [Self; 2] = [Self::Except, Self::Named];

    /// The marker that `expression` is, and its arguments.
    pub fn of(expression: &Expr) -> Option<(Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expression else { return None };
        Some((*call.func.inner().downcast_ref()?, &call.args))
    }
}

impl ScalarUDFImpl for Marker {
    fn name(&self) -> &str {
        match self {
            Self::Except => "gbdt_except",
            Self::Named => "gbdt_named",
        }
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Null)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        exec_err!("{} can stand only among the features of train_gbdt, predict_gbdt and their like", self.name())
    }
}
