//! `datafusion_gbdt.sql`: a statement runs in the companion, which reads the host's tables and hands its rows back.

mod route;
mod rows;
mod tables;

use std::collections::HashMap;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::{Result, ScalarValue};
use datafusion::prelude::SessionContext;

pub use self::route::{Route, is_about_settings};
pub use self::rows::Rows;
pub use self::tables::on_tables;

pub async fn run(session: SessionContext, text: String, parameters: RecordBatch) -> Result<Rows> {
    let mut values = HashMap::new();
    for (field, column) in parameters.schema().fields().iter().zip(parameters.columns()) {
        values.insert(field.name().clone(), ScalarValue::try_from_array(column, 0)?);
    }
    let frame = datafusion_gbdt::sql(&session, &text).await?;
    Rows::new(if values.is_empty() { frame } else { frame.with_param_values(values)? }).await
}
