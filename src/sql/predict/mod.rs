//! The functions that score rows: `predict_gbdt`, its siblings, `gbdt_decisions` and `gbdt_shap`.

mod bunch;
mod buncher;
mod by_model;
mod concat;
mod cross;
mod docs;
mod gather;
mod gatherer;
mod held;
mod join;
mod lift;
mod models;
mod names;
mod numbers;
mod pile;
mod records;
mod reorder;
mod reuse;
mod spare;
mod tables;
mod tidy;

use std::sync::{Arc, LazyLock};

use arrow::array::{Array, ArrayRef, AsArray, make_array, new_null_array};
use arrow::compute::{is_null, nullif};
use arrow::datatypes::{DataType, FieldRef};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, Documentation, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_plan::ExecutionPlan;

pub(super) use self::bunch::BunchBeforeJoin;
pub(super) use self::gather::GatherForModels;
#[cfg(feature = "distributed")]
pub(super) use self::join::HashTheModels;
pub(super) use self::join::add_join_rules;
pub(super) use self::lift::ScoreAfterJoin;
pub(super) use self::models::Models;
use self::names::Names;
pub(super) use self::names::{is_named, name_features, needs_rewrite, rewrite};
pub(super) use self::reuse::ReuseScores;
pub(super) use self::tables::KeepModelKeys;
pub(super) use self::tidy::TidyModels;
#[cfg(feature = "distributed")]
pub(super) use self::{gather::GatherExec, gatherer::Calls};
use super::settings;
use crate::device::cpu::Cpu;
use crate::engine::{Engine, Placement, Stored};
use crate::explain;
use crate::predict::{Arguments, Output, Scorer, decisions, decisions_type, merged};

pub(super) const OUTPUTS: [Output; 4] = [Output::Value, Output::Class, Output::Probabilities, Output::Margins];

const LONG_BATCH_ROWS: usize = 1_024;

pub(super) fn function(output: Output) -> Arc<ScalarUDF> {
    Arc::new(Predict::Output(output).into())
}

pub(super) fn shap() -> Arc<ScalarUDF> {
    Arc::new(Predict::Shap.into())
}

pub(super) fn for_split_columns() -> impl Iterator<Item = Arc<ScalarUDF>> {
    OUTPUTS.map(Predict::Merged).into_iter().chain([Predict::Decisions]).map(|function| Arc::new(function.into()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Predict {
    Output(Output),
    Decisions,
    Merged(Output),
    Shap,
}

impl ScalarUDFImpl for Predict {
    fn name(&self) -> &str {
        match self {
            Self::Output(output) => output.function_name(),
            Self::Decisions => "gbdt_decisions",
            Self::Merged(output) => output.merged_name(),
            Self::Shap => "gbdt_shap",
        }
    }

    fn documentation(&self) -> Option<&Documentation> {
        docs::of(self)
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::variadic_any(Volatility::Immutable));
        &SIGNATURE
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        if arguments.len() < 2 && matches!(self, Self::Merged(_)) {
            return plan_err!(
                "{0} needs a model and results of gbdt_decisions, as in {0}(model, a.bits, b.bits)",
                self.name()
            );
        }
        if arguments.len() < 2 {
            return plan_err!("{0} needs a model and its features, as in {0}(model, t.*)", self.name());
        }
        Ok(self.data_type())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if call.number_rows >= LONG_BATCH_ROWS {
            release_waiting_partition();
        }
        let models = Models::read(&call.args[0])?;
        let arguments = arguments(&call.args[1..], &call.arg_fields[1..], call.number_rows)?;
        let placement = settings::placement(&call.config_options);
        let score = |model: Option<Stored>, arguments: &Arguments| match model {
            Some(model) => self.score(&placement, &*model.open()?, arguments),
            None => Ok(new_null_array(&self.data_type(), arguments.rows)),
        };
        Ok(ColumnarValue::Array(match models.distinct[..] {
            [] => score(None, &arguments)?,
            [only] => score(only, &arguments)?,
            _ => by_model::score(models, &arguments, score)?,
        }))
    }
}

/// The partition that fetches the model wakes the others, and tokio puts the last of them in a slot of this worker
/// that idle workers cannot take from. It would wait there while we work. Spawning anything moves it to the open queue.
fn release_waiting_partition() {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(async {});
    }
}

impl Predict {
    /// The calls in an operator's expressions, each with what gives it its model.
    fn calls_in(node: &dyn ExecutionPlan) -> Result<Vec<(Self, Arc<dyn PhysicalExpr>)>> {
        let mut calls = Vec::new();
        node.apply_expressions(&mut |root| {
            root.apply(|expression| {
                if let Some(call) = expression.downcast_ref::<ScalarFunctionExpr>()
                    && let Some(&function) = call.fun().inner().downcast_ref::<Self>()
                {
                    calls.extend(call.args().first().map(|model| (function, Arc::clone(model))));
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })?;
        Ok(calls)
    }

    fn data_type(&self) -> DataType {
        match self {
            Self::Output(output) | Self::Merged(output) => output.data_type(),
            Self::Decisions => decisions_type(),
            Self::Shap => explain::shap_type(),
        }
    }

    fn score(&self, placement: &Placement, scorer: &Scorer, arguments: &Arguments) -> Result<ArrayRef> {
        let (engine, rows) = (Engine::shared(), arguments.rows);
        Ok(match self {
            Self::Output(output) => engine.predict(placement, scorer, *output, arguments)?,
            Self::Decisions => engine.score(placement, scorer, rows, |on| decisions(scorer, on[0], arguments))?,
            Self::Merged(output) => {
                engine.score(placement, scorer, rows, |on| merged(scorer, on[0], *output, arguments))?
            }
            Self::Shap => Arc::new(explain::shap(scorer, Cpu { isa: placement.isa }, arguments)?),
        })
    }
}

/// The features of a call, from what follows its model.
fn arguments(values: &[ColumnarValue], fields: &[FieldRef], rows: usize) -> Result<Arguments> {
    let (Names { names, has_wildcard }, values) = Names::split_off(values, fields)?;
    let arrays: Vec<_> = values.iter().map(|value| value.to_array(rows)).collect::<Result<_>>()?;
    let Some(row) = arrays.first().and_then(|only| only.as_struct_opt()).filter(|_| arrays.len() == 1 && !has_wildcard)
    else {
        return Ok(Arguments { names: names.into(), arrays, first_row: 0, rows, may_bind_by_position: !has_wildcard });
    };
    let names = row.column_names().into_iter().map(String::from).collect();
    Ok(Arguments::by_name(names, struct_columns(row)?, rows))
}

/// The same for an aggregate, which is given its constants as arrays.
pub(super) fn aggregated_arguments(arrays: &[ArrayRef], fields: &[FieldRef], rows: usize) -> Result<Arguments> {
    let mut values: Vec<_> = arrays.iter().cloned().map(ColumnarValue::Array).collect();
    if let Some(last) = arrays.last().filter(|last| rows > 0 && last.as_struct_opt().is_some()) {
        let constant = ScalarValue::try_from_array(last, 0)?;
        if names::carried_text(&constant).is_some() {
            values[arrays.len() - 1] = ColumnarValue::Scalar(constant);
        }
    }
    arguments(&values, fields, rows)
}

/// A struct's fields, each of which is NULL where the struct is.
fn struct_columns(row: &arrow::array::StructArray) -> Result<Vec<ArrayRef>> {
    if row.null_count() == 0 {
        return Ok(row.columns().into());
    }
    let absent = is_null(row)?;
    let mask = |column: &ArrayRef| match column.data_type() {
        DataType::Null => Ok(make_array(column.to_data())),
        _ => Ok(nullif(&crate::data::decode(column)?, &absent)?),
    };
    row.columns().iter().map(mask).collect()
}
