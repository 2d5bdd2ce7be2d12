//! The canonical form of a call, and what it says once it is checked.

use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, lit};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::NAME;
use crate::data::RowSchema;
use crate::engine::{DeviceChoice, Placement};
use crate::learn::{Options, PER_ROW_OPTIONS};
use crate::sql::at_planning;

/// The last argument of a canonical call, as JSON. Before it come the label, the features, the per-row options that
/// are given, and the values of the pending ones. None is wrapped in a struct, which the optimizer would move about.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub features: Vec<String>,
    pub per_row: [bool; PER_ROW_OPTIONS.len()],
    pub options: Map<String, Value>,
    /// Options whose values are parameters of a prepared statement.
    pub pending: Vec<String>,
    pub is_settled: bool,
}

impl Manifest {
    pub fn read(last: &ScalarValue, argument_count: usize) -> Option<Self> {
        let ScalarValue::LargeUtf8(Some(text)) = last else { return None };
        let manifest: Self = serde_json::from_str(text).ok()?;
        let per_row = manifest.per_row.iter().filter(|given| **given).count();
        (argument_count == 2 + manifest.features.len() + per_row + manifest.pending.len()).then_some(manifest)
    }

    pub fn to_literal(&self) -> Expr {
        lit(ScalarValue::LargeUtf8(Some(serde_json::json!(self).to_string())))
    }
}

#[derive(Debug)]
pub(super) struct Call {
    pub schema: RowSchema,
    pub options: Options,
    device: Option<DeviceChoice>,
}

impl Call {
    /// `types` are those of the arguments.
    pub fn new(types: &[DataType], manifest: &Manifest) -> Result<Self> {
        let options = Options::parse(&manifest.options).map_err(at_planning(NAME))?;
        let device = options.device.as_deref().map(str::parse).transpose().map_err(at_planning(NAME))?;
        let features: Vec<_> = manifest.features.iter().map(String::as_str).zip(&types[1..]).collect();
        let mut rest = types[1 + features.len()..].iter();
        let [weight, init_score] = manifest.per_row.map(|given| given.then(|| rest.next()).flatten());
        let schema = RowSchema::new(&types[0], &features, &options.categorical, weight, init_score);
        Ok(Self { schema: schema.map_err(at_planning(NAME))?, options, device })
    }

    pub fn of_physical(arguments: &[Arc<dyn PhysicalExpr>], input: &Schema) -> Result<Self> {
        let manifest =
            arguments.last().and_then(|it| Manifest::read(it.downcast_ref::<Literal>()?.value(), arguments.len()));
        let Some(manifest) = manifest.filter(|manifest| manifest.pending.is_empty()) else {
            return plan_err!("{NAME} was not rewritten for this session. Call datafusion_gbdt::register_all on it");
        };
        Self::new(&arguments.iter().map(|argument| argument.data_type(input)).collect::<Result<Vec<_>>>()?, &manifest)
    }

    /// The call's own `device` overrides the session's.
    pub fn placement(&self, session: Placement) -> Placement {
        Placement { device: self.device.unwrap_or(session.device), ..session }
    }
}
