//! A model's summary of itself.

use serde_json::{Value, json};

use super::{Ensemble, ModelId};
use crate::data::Cuts;

impl Ensemble {
    pub fn describe(&self, id: &ModelId) -> String {
        let features = self.features().zip(&self.cuts).map(|((column, element), cuts)| {
            let mut feature = json!({
                "name": column.feature_name(element),
                "type": column.value_type.name,
                "categorical": cuts.is_categorical(),
            });
            if let Cuts::Categories(categories) = cuts {
                feature["categories"] = categories.len().into();
            }
            feature
        });
        let mut summary = json!({
            "id": id.to_hex().as_str(),
            "objective": self.objective,
            "classes": self.classes.names,
            "positive_label": self.classes.positive.map(|class| &self.classes.names[class as usize]),
            "features": features.collect::<Vec<_>>(),
            "options": serde_json::from_str::<Value>(&self.options).unwrap_or_default(),
            "rows_used": self.rows_used,
            "rows_skipped": self.rows_skipped,
            "trees": self.trees.len(),
            "leaves": self.trees.iter().map(|tree| tree.leaves.len()).sum::<usize>(),
        });
        if let Some(origin) = &self.origin {
            summary["imported"] = json!({"library": origin.library, "objective": origin.objective});
            (summary["rows_used"], summary["rows_skipped"]) = (Value::Null, Value::Null);
        }
        summary.to_string()
    }
}
