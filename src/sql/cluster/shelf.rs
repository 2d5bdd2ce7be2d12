//! The models that a worker has been sent. A plan names them by hash, so that each crosses the network once.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, LazyLock};

use arrow::array::{AsArray, StructArray};
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility};
use parking_lot::Mutex;

use crate::cache::Cache;
use crate::predict::{model_array, model_type};

pub(super) struct Shelf(Mutex<Cache<blake3::Hash, Arc<StructArray>>>);

impl Shelf {
    pub fn new(bytes: usize) -> Self {
        Self(Mutex::new(Cache::new(bytes)))
    }

    /// Returns the model's key.
    pub fn put(&self, model: &[u8]) -> String {
        let (key, array) = (blake3::hash(model), model_array([Some(model)]));
        self.0.lock().insert(key, Arc::new(array.as_struct().clone()), model.len());
        key.to_string()
    }

    pub fn get(&self, key: &str) -> Option<Arc<StructArray>> {
        self.0.lock().get(&key.parse().ok()?)
    }

    /// Takes a key, and gives its model.
    pub fn function(self: &Arc<Self>) -> Arc<ScalarUDF> {
        Arc::new(Shelved(Arc::clone(self)).into())
    }
}

struct Shelved(Arc<Shelf>);

impl ScalarUDFImpl for Shelved {
    fn name(&self) -> &str {
        "gbdt_shelved"
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::any(1, Volatility::Stable));
        &SIGNATURE
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(model_type())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if let [ColumnarValue::Scalar(ScalarValue::Utf8(Some(key)))] = &call.args[..]
            && let Some(model) = self.0.get(key)
        {
            return Ok(ColumnarValue::Scalar(ScalarValue::Struct(model)));
        }
        exec_err!("the worker has lost this query's model, to a restart or to make room for others. Run it again")
    }
}

impl PartialEq for Shelved {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Shelved {}

impl Hash for Shelved {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.0).hash(state);
    }
}

impl fmt::Debug for Shelved {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
