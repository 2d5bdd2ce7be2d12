//! Turns whatever stands in a model's place into a model struct whose bytes the rows share.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewBuilder, StructArray, UInt32Array};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, ScalarValue, exec_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use foldhash::HashMap;

use super::snapshot::Snapshot;
use crate::data::decode;
use crate::predict::{model_bytes, model_fields, model_type};

/// Wraps `argument`, unless it is a model struct already. It may be a stored model's name, or bytes in any encoding.
pub(in crate::sql) fn as_model(argument: Expr, schema: &DFSchema) -> Result<Expr> {
    let argument = argument.unalias();
    Ok(if argument.get_type(schema)? == model_type() { argument } else { AsModel::Unbound.call(argument) })
}

/// The argument of a call that `as_model` made.
pub(super) fn wrapped(expression: &Expr) -> Option<&Expr> {
    let Expr::ScalarFunction(call) = expression else { return None };
    call.args.first().filter(|_| is_lookup(&call.func))
}

/// The same in a physical plan.
pub(in crate::sql) fn wrapped_physically(expression: &dyn PhysicalExpr) -> Option<&Arc<dyn PhysicalExpr>> {
    let call = expression.downcast_ref::<ScalarFunctionExpr>()?;
    call.args().first().filter(|_| is_lookup(call.fun()))
}

fn is_lookup(function: &ScalarUDF) -> bool {
    matches!(function.inner().downcast_ref(), Some(AsModel::Unbound | AsModel::Bound(_)))
}

/// Whether `as_model` can make a model from values of this type.
pub(in crate::sql) fn is_model_source(data_type: &DataType) -> bool {
    match decoded(data_type) {
        DataType::Struct(fields) => matches!(&fields[..], [only] if only.name() == "bytes"),
        plain => plain.is_string() || plain.is_binary(),
    }
}

/// What `as_model` calls, for a process that has no store.
#[cfg(feature = "distributed")]
pub(in crate::sql) fn bytes_as_model() -> Arc<ScalarUDF> {
    Arc::new(AsModel::Unbound.into())
}

/// The one row that a bound expression gives, if it is a constant model or a constant name.
#[cfg(feature = "distributed")]
pub(in crate::sql) fn constant_model(expression: &Expr) -> Result<Option<ArrayRef>> {
    let Expr::ScalarFunction(call) = expression else { return Ok(None) };
    match (call.func.inner().downcast_ref(), &call.args[..]) {
        (Some(AsModel::Constant(model)), _) => Ok(Some(Arc::clone(model) as _)),
        (Some(bound @ AsModel::Bound(_)), [Expr::Literal(value, _)]) => bound.convert(&value.to_array()?).map(Some),
        _ => Ok(None),
    }
}

fn decoded(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => decoded(values),
        DataType::RunEndEncoded(_, values) => decoded(values.data_type()),
        plain => plain,
    }
}

pub(in crate::sql) fn is_name(data_type: &DataType) -> bool {
    decoded(data_type).is_string()
}

pub(super) enum AsModel {
    /// Refuses names, which keeps the optimizer from folding today's version into a prepared statement.
    Unbound,
    /// Looks names up for one run of one query.
    Bound(Arc<Snapshot>),
    /// Stands for a constant, which a plan would print in full. Its argument is only a caption.
    Constant(Arc<StructArray>),
}

impl AsModel {
    pub fn call(self, argument: Expr) -> Expr {
        ScalarUDF::from(self).call(vec![argument])
    }

    fn identity(&self) -> *const () {
        match self {
            Self::Unbound => std::ptr::null(),
            Self::Bound(snapshot) => Arc::as_ptr(snapshot).cast(),
            Self::Constant(model) => Arc::as_ptr(model).cast(),
        }
    }

    fn convert(&self, values: &ArrayRef) -> Result<ArrayRef> {
        if *values.data_type() == model_type() {
            return Ok(Arc::clone(values));
        }
        if !is_name(values.data_type()) {
            return of_bytes(values);
        }
        let Self::Bound(snapshot) = self else {
            return exec_err!(
                "a model's name cannot be looked up here. Pass the model itself, or have the host program call \
                 register_all after it sets the session's query planner"
            );
        };
        let names = cast(&decode(values)?, &DataType::Utf8View)?;
        let (names, name_of_row) = distinct(names.as_string_view(), |name| name);
        shared(snapshot.get_all(&names)?, &name_of_row)
    }
}

/// Plain bytes stay where they are, as a whole table of them may be converted for a join that wants one.
fn of_bytes(values: &ArrayRef) -> Result<ArrayRef> {
    let rows = model_bytes(values)?;
    let bytes = values.as_struct_opt().and_then(|only| only.columns().first()).unwrap_or(values);
    let can_be_viewed = match bytes.data_type() {
        DataType::Binary | DataType::BinaryView => true,
        DataType::LargeBinary => bytes.as_binary::<i64>().value_data().len() < u32::MAX as usize,
        _ => false,
    };
    if can_be_viewed {
        let nulls = NullBuffer::union(values.nulls(), bytes.nulls());
        return Ok(Arc::new(StructArray::try_new(model_fields(), vec![cast(bytes, &DataType::BinaryView)?], nulls)?));
    }
    let (models, model_of_row) = distinct(rows, std::ptr::from_ref);
    shared(models.into_iter().map(Buffer::from).collect(), &model_of_row)
}

/// The different values among `rows`, and each row's index among them.
fn distinct<T: Copy, K: Eq + Hash>(
    rows: impl IntoIterator<Item = Option<T>>,
    key: impl Fn(T) -> K,
) -> (Vec<T>, UInt32Array) {
    let (mut values, mut indices) = (Vec::new(), HashMap::default());
    let mut index_of = |value: T| {
        *indices.entry(key(value)).or_insert_with(|| {
            values.push(value);
            values.len() as u32 - 1
        })
    };
    let of_row = rows.into_iter().map(|row| row.map(&mut index_of)).collect();
    (values, of_row)
}

fn shared(models: Vec<Buffer>, model_of_row: &UInt32Array) -> Result<ArrayRef> {
    let mut views = BinaryViewBuilder::new();
    for model in models {
        let Some(length) = u32::try_from(model.len()).ok().filter(|&length| length < u32::MAX) else {
            return exec_err!("a model cannot be as large as 4 GiB");
        };
        let block = views.append_block(model);
        views.try_append_view(block, 0, length)?;
    }
    let bytes = take(&views.finish(), model_of_row, None)?;
    Ok(Arc::new(StructArray::try_new(model_fields(), vec![Arc::clone(&bytes)], bytes.nulls().cloned())?))
}

impl ScalarUDFImpl for AsModel {
    fn name(&self) -> &str {
        "gbdt_model"
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Stable));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(model_type())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(match (self, &call.args[0]) {
            (Self::Constant(model), _) => ColumnarValue::Scalar(ScalarValue::Struct(Arc::clone(model))),
            (_, ColumnarValue::Array(values)) => ColumnarValue::Array(self.convert(values)?),
            (_, ColumnarValue::Scalar(value)) => {
                ColumnarValue::Scalar(ScalarValue::try_from_array(&self.convert(&value.to_array()?)?, 0)?)
            }
        })
    }
}

impl PartialEq for AsModel {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for AsModel {}

impl Hash for AsModel {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Debug for AsModel {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::BinaryArray;
    use arrow::datatypes::Field;

    use super::*;

    fn addresses(models: &ArrayRef) -> Vec<Option<*const u8>> {
        model_bytes(models).unwrap().into_iter().map(|bytes| bytes.map(<[u8]>::as_ptr)).collect()
    }

    #[test]
    fn plain_bytes_are_not_copied_and_shared_ones_stay_shared() {
        use DataType::*;
        let (a, b) = (&[1; 100][..], &[2; 100][..]);
        let rows = vec![Some(a), None, Some(b), Some(a)];
        let encoded = |to: &DataType| cast(&BinaryArray::from(rows.clone()), to).unwrap();
        for bytes in [Binary, LargeBinary, BinaryView].iter().map(encoded) {
            let field = Field::new("bytes", bytes.data_type().clone(), true);
            let nulls = NullBuffer::from(&[true, true, false, true]);
            let in_struct = Arc::new(StructArray::new(vec![field].into(), vec![Arc::clone(&bytes)], Some(nulls)));
            for values in [bytes.slice(1, 3), in_struct] {
                let models = AsModel::Unbound.convert(&values).unwrap();
                assert_eq!((models.data_type(), addresses(&models)), (&model_type(), addresses(&values)));
            }
        }
        let models = AsModel::Unbound.convert(&encoded(&Dictionary(Int8.into(), Binary.into()))).unwrap();
        assert_eq!(model_bytes(&models).unwrap(), rows);
        assert_eq!(addresses(&models)[0], addresses(&models)[3]);

        // An aggregate gets a constant repeated for every row.
        let repeated = ScalarValue::try_from_array(&models, 2).unwrap().to_array_of_size(3).unwrap();
        assert_eq!(addresses(&repeated), [addresses(&repeated)[0]; 3]);
    }
}
