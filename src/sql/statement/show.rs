//! `SHOW MODELS` and `SHOW VERSIONS IN MODEL`.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampSecondArray};
use datafusion::common::{DataFusionError, Result};
use futures::{StreamExt, stream};
use serde_json::Value;

use crate::Model;
use crate::sql::store::{CONCURRENT_REQUESTS, Name, Store, Version};

struct Row {
    name: Name,
    version: Option<Version>,
    /// What `gbdt_describe` gives, or why the model cannot be opened.
    description: Result<Value, String>,
}

pub(super) async fn models(store: &Store) -> Result<RecordBatch> {
    let newest =
        |(name, versions): (Name, Result<Vec<Version>>)| Some((name, versions.map(|mut it| it.pop()).transpose()?));
    table(store, store.models().await?.into_iter().filter_map(newest).collect()).await
}

pub(super) async fn versions(store: &Store, name: &Name) -> Result<RecordBatch> {
    let versions = store.versions(name).await?;
    if versions.is_empty() {
        return Err(store.unknown(name).await);
    }
    table(store, versions.into_iter().map(|version| (name.clone(), Ok(version))).collect()).await
}

async fn row(store: &Store, name: Name, version: Result<Version>) -> Row {
    let text = |error: DataFusionError| error.message().into_owned();
    let version = match version {
        Ok(version) => version,
        Err(error) => return Row { name, version: None, description: Err(text(error)) },
    };
    let description = store.read(&name, version.number).await.map_err(text).and_then(|bytes| {
        let model = Model::from_bytes(&bytes).map_err(|error| error.to_string())?;
        serde_json::from_str(&model.describe()).map_err(|error| error.to_string())
    });
    Row { name, version: Some(version), description }
}

async fn table(store: &Store, listed: Vec<(Name, Result<Version>)>) -> Result<RecordBatch> {
    let rows = stream::iter(listed).map(|(name, version)| row(store, name, version));
    let rows: Vec<_> = rows.buffered(CONCURRENT_REQUESTS).collect().await;

    let facts = |key| rows.iter().map(move |row| row.description.as_ref().ok()?.get(key));
    let texts = |key| -> ArrayRef { Arc::new(facts(key).map(|fact| fact?.as_str()).collect::<StringArray>()) };
    let counts = |key| -> ArrayRef {
        let count = |fact: &Value| fact.as_array().map_or(fact.as_i64(), |items| Some(items.len() as i64));
        Arc::new(facts(key).map(|fact| count(fact?)).collect::<Int64Array>())
    };
    let listed = |fact: fn(&Version) -> i64| rows.iter().map(move |row| row.version.as_ref().map(fact));
    let created: TimestampSecondArray = listed(|it| it.object.last_modified.timestamp()).collect();
    let columns: [(_, ArrayRef); _] = [
        ("name", Arc::new(StringArray::from_iter_values(rows.iter().map(|row| row.name.as_str())))),
        ("version", Arc::new(listed(|it| it.number.into()).collect::<Int64Array>())),
        ("id", texts("id")),
        ("objective", texts("objective")),
        ("features", counts("features")),
        ("trees", counts("trees")),
        ("rows_used", counts("rows_used")),
        ("size_bytes", Arc::new(listed(|it| it.object.size as i64).collect::<Int64Array>())),
        ("created", Arc::new(created.with_timezone_utc())),
        ("error", Arc::new(rows.iter().map(|row| row.description.as_ref().err()).collect::<StringArray>())),
    ];
    Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, column)| (name, column, name != "name")))?)
}
