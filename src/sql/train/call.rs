//! A canonical call, checked: the types of its rows, and its options.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, plan_err};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;
use serde_json::{Map, Value};

use super::NAME;
use crate::data::RowSchema;
use crate::engine::{DeviceChoice, Placement};
use crate::learn::{Options, PER_ROW_OPTIONS};
use crate::sql::at_planning;
use crate::sql::predict::struct_columns;

#[derive(Debug)]
pub(super) struct Call {
    pub schema: RowSchema,
    pub options: Options,
    device: Option<DeviceChoice>,
}

impl Call {
    /// `types` are those of the canonical arguments.
    pub fn new(types: &[DataType], constants: &Map<String, Value>) -> Result<Self> {
        let options = Options::parse(constants).map_err(at_planning(NAME))?;
        let device = options.device.as_deref().map(str::parse).transpose().map_err(at_planning(NAME))?;
        let fields = |argument: usize| match types.get(argument) {
            Some(DataType::Struct(fields)) => fields.iter().map(|it| (it.name().as_str(), it.data_type())).collect(),
            _ => Vec::new(),
        };
        let (features, per_row) = (fields(1), fields(3));
        let given = PER_ROW_OPTIONS.map(|option| per_row.iter().find(|(name, _)| *name == option).map(|it| it.1));
        if features.is_empty() || types.len() > 4 || given.iter().flatten().count() != per_row.len() {
            return not_canonical();
        }
        let schema = RowSchema::new(&types[0], &features, &options.categorical, given[0], given[1]);
        Ok(Self { schema: schema.map_err(at_planning(NAME))?, options, device })
    }

    pub fn of_physical(arguments: &[Arc<dyn PhysicalExpr>], input: &Schema) -> Result<Self> {
        let text = arguments.get(2).and_then(|it| it.downcast_ref::<Literal>()?.value().try_as_str()?);
        let Some(constants) = text.and_then(|text| serde_json::from_str(text).ok()) else { return not_canonical() };
        Self::new(&arguments.iter().map(|argument| argument.data_type(input)).collect::<Result<Vec<_>>>()?, &constants)
    }

    /// The call's own `device` overrides the session's.
    pub fn placement(&self, session: Placement) -> Placement {
        Placement { device: self.device.unwrap_or(session.device), ..session }
    }

    /// A batch of arguments, with or without the options' text, as the arrays that `RowSchema` reads.
    pub fn flatten(&self, arguments: &[ArrayRef]) -> Result<Vec<ArrayRef>> {
        let mut arrays = vec![Arc::clone(&arguments[0])];
        arrays.extend(struct_columns(arguments[1].as_struct())?);
        if let Some(per_row) = arguments[2..].last().and_then(|last| last.as_struct_opt()) {
            arrays.extend(PER_ROW_OPTIONS.iter().filter_map(|option| per_row.column_by_name(option).cloned()));
        }
        Ok(arrays)
    }
}

fn not_canonical<T>() -> Result<T> {
    plan_err!("{NAME} was not rewritten for this session. Call datafusion_gbdt::register_all on it")
}
