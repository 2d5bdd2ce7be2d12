//! A scalar function in the host.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::type_coercion::functions::fields_with_udf;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
};

use super::Parameters;
use crate::companion::Companion;
use crate::runtime::without_panic;

pub struct Scalar {
    pub companion: Companion,
    function: Arc<ScalarUDF>,
    parameters: Parameters,
    signature: Signature,
    /// Takes the place of the first argument. The host would print a literal's every byte each time it names it.
    model: Option<ScalarValue>,
}

impl Scalar {
    pub fn new(companion: Companion, name: &str, model: Option<&[u8]>) -> Result<Self> {
        let function = companion.session.udf(name)?;
        let parameters = Parameters::of(name, &companion.session.state_ref().read());
        let signature = Signature::user_defined(function.signature().volatility);
        let model = model.map(|bytes| ScalarValue::BinaryView(Some(bytes.to_vec())));
        Ok(Self { companion, function, parameters, signature, model })
    }
}

/// FFI turns constants into arrays, and a function may insist on constants for its options.
fn restore_constant(argument: &mut ColumnarValue) -> Result<()> {
    if let ColumnarValue::Array(rows) = argument
        && let Some(others) = rows.len().checked_sub(1)
        && rows.slice(0, others).to_data() == rows.slice(1, others).to_data()
    {
        *argument = ColumnarValue::Scalar(ScalarValue::try_from_array(rows, 0)?);
    }
    Ok(())
}

impl ScalarUDFImpl for Scalar {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        let fields = self.parameters.coerce(arguments).into_iter().map(super::unnamed).collect::<Vec<_>>();
        Ok(fields_with_udf(&fields, self.function.as_ref())?.iter().map(|it| it.data_type().clone()).collect())
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.function.return_type(arguments)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.parameters.check(self.name(), call.arg_fields)?;
        without_panic(|| self.function.return_field_from_args(call))
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        call.config_options = Arc::clone(self.companion.session.state_ref().read().config_options());
        if let (Some(model), Some(first)) = (&self.model, call.args.first_mut()) {
            *first = ColumnarValue::Scalar(model.clone());
        }
        without_panic(|| {
            if self.parameters.first_feature.is_none() {
                call.args.iter_mut().skip(1).try_for_each(restore_constant)?;
            }
            self.function.invoke_with_args(call)
        })
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
