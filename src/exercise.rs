//! What the tests and the fuzzer do with a model that may be damaged.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, StringArray};

use crate::data::{Cuts, Domain};
use crate::device::cpu::{Cpu, Isa};
use crate::explain::{self, Grid, Table};
use crate::export::{self, Format};
use crate::model::Ensemble;
use crate::predict::{Arguments, Scorer};

/// Enough rows for a block, of values that the model knows and some that it does not.
fn arguments(model: &Ensemble) -> Arguments {
    const NUMBERS: [f64; 7] = [0.0, 1.0, -2.5, 3.0, 40.0, f64::INFINITY, f64::NAN];
    const ROWS: usize = 20;
    let array = |(feature, cuts): (usize, &Cuts)| -> ArrayRef {
        match cuts {
            Cuts::Categories(values) if model.columns[feature].value_type.domain == Domain::Text => {
                Arc::new((0..ROWS).map(|row| values.get(row % 7)).collect::<StringArray>())
            }
            _ => Arc::new((0..ROWS).map(|row| NUMBERS.get((row + feature) % 8).copied()).collect::<Float64Array>()),
        }
    };
    let names = model.columns.iter().map(|column| column.name.clone()).collect();
    let arrays = model.cuts.iter().enumerate().take(model.columns.len()).map(array).collect();
    Arguments::by_name(names, arrays, ROWS)
}

/// Runs all that can be done with a model, and says whether it scored. Errors are fine, and panics are not.
pub(crate) fn exercise(scorer: &Scorer) -> bool {
    let (model, cpu) = (&scorer.ensemble, Cpu { isa: Isa::best() });
    let rows = arguments(model);
    let _ = (explain::shap(scorer, cpu, &rows), Table::Trees.rows(model), explain::report(model, &scorer.runnable.id));
    if let Some(column) = model.columns.first() {
        let _ = Grid::new(model, &column.name).and_then(|grid| grid.predict(scorer, &rows, |_, _| {}));
    }
    for format in [Format::LightGbm, Format::XgBoost, Format::Onnx, Format::Sql] {
        let _ = format.write(model, &export::Options { nearest: true, ..Default::default() });
    }
    scorer.predict(&cpu, &rows).is_ok()
}

/// Lets a changed stored model past its checksum, as someone who means harm could. Other bytes are left alone.
pub(crate) fn mend_checksum(bytes: &mut [u8]) {
    if bytes.starts_with(b"DFGBDT") && bytes.len() >= 40 {
        let hash = blake3::Hasher::new().update(&bytes[6..8]).update(&bytes[40..]).finalize();
        bytes[8..40].copy_from_slice(hash.as_bytes());
    }
}
