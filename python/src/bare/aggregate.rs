//! An aggregate function in the host.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::execution::FunctionRegistry;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature};
use datafusion::physical_expr::expressions::lit;
use datafusion::prelude::SessionContext;
use datafusion_gbdt::ffi::Learner;
use parking_lot::Mutex;

use super::Parameters;
use super::call::{Call, constant};
use super::collect::Collect;
use crate::runtime::without_panic;

pub struct Aggregate {
    session: SessionContext,
    function: Arc<AggregateUDF>,
    parameters: Parameters,
    signature: Signature,
    /// Every group asks for an accumulator, and checking a call takes a plan.
    last_checked: Mutex<Option<Arc<Call>>>,
}

impl Aggregate {
    pub fn new(session: &SessionContext, name: &str) -> Result<Self> {
        let function = session.udaf(name)?;
        Ok(Self {
            session: session.clone(),
            parameters: Parameters::of(name, &session.state_ref().read()),
            signature: Signature::user_defined(function.signature().volatility),
            function,
            last_checked: Mutex::default(),
        })
    }

    fn checked_call(&self, arguments: &AccumulatorArgs) -> Result<Arc<Call>> {
        if arguments.is_distinct {
            return plan_err!("{} does not take DISTINCT. Remove duplicate rows in a subquery instead", self.name());
        }
        let call = Call::new(Arc::clone(&self.function), arguments)?;
        if let Some(same) = self.last_checked.lock().clone().filter(|last| **last == call) {
            return Ok(same);
        }
        call.check(&self.session)?;
        Ok(Arc::clone(self.last_checked.lock().insert(Arc::new(call))))
    }

    fn own_accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        // The function cannot recognise the host's literals.
        let recognisable = |it| constant(it, arguments.schema).map_or_else(|| Arc::clone(it), lit);
        let exprs: Vec<_> = arguments.exprs.iter().map(recognisable).collect();
        self.function.accumulator(AccumulatorArgs { exprs: &exprs, ..arguments })
    }
}

impl AggregateUDFImpl for Aggregate {
    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, arguments: &[DataType]) -> Result<Vec<DataType>> {
        Ok(self.parameters.coerce(arguments))
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        self.function.return_type(arguments)
    }

    fn return_field(&self, arguments: &[FieldRef]) -> Result<FieldRef> {
        self.parameters.check(self.name(), arguments)?;
        without_panic(|| self.function.return_field(arguments))
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        self.function.state_fields(arguments)
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        self.function.order_sensitivity()
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        without_panic(|| {
            let accumulator = match Learner::of(&self.function) {
                Some(learner) => Box::new(Collect::new(learner, self.checked_call(&arguments)?)),
                None => self.own_accumulator(arguments)?,
            };
            Ok(Box::new(WithoutPanics(accumulator)) as _)
        })
    }
}

#[derive(Debug)]
struct WithoutPanics(Box<dyn Accumulator>);

impl Accumulator for WithoutPanics {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        without_panic(|| self.0.update_batch(values))
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        without_panic(|| self.0.state())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        without_panic(|| self.0.merge_batch(states))
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        without_panic(|| self.0.evaluate())
    }

    fn size(&self) -> usize {
        self.0.size()
    }
}

impl PartialEq for Aggregate {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Aggregate {}

impl Hash for Aggregate {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

impl fmt::Debug for Aggregate {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.name())
    }
}
