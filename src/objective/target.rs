//! What each row of a table is to be fitted to, and how much it counts.

use std::collections::BTreeMap;

use serde::Serialize;

use super::classes::RowClasses;
use super::{Labelling, Labels};
use crate::data::Chunk;
use crate::error::{Result, input_err, list_names};
use crate::team::Team;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ClassWeight {
    Balanced,
    #[serde(untagged)]
    ByLabel(BTreeMap<String, f64>),
}

impl ClassWeight {
    /// `one_of_many` is set under `GROUP BY`, where a class that it names may be absent from this group.
    pub fn check(&self, labelling: &Labelling, one_of_many: bool) -> Result<()> {
        if !labelling.objective.has_classes() {
            let objective = labelling.objective.name();
            return input_err!("class_weight needs classes, but this label means {objective}. Use 'weight' instead");
        }
        if let Self::ByLabel(by_label) = self
            && let Some(label) = by_label.keys().find(|label| !one_of_many && labelling.position(label).is_none())
        {
            let labels = list_names(&labelling.classes.names);
            return input_err!("class_weight names '{label}', which is not one of the labels: {labels}");
        }
        Ok(())
    }

    fn by_class(&self, labelling: &Labelling, class_rows: &[u64]) -> Vec<f64> {
        let Self::ByLabel(by_label) = self else {
            let present = class_rows.iter().filter(|&&rows| rows > 0).count() as f64;
            let even_share = class_rows.iter().sum::<u64>() as f64 / present;
            return class_rows.iter().map(|&rows| even_share / rows.max(1) as f64).collect();
        };
        let mut weights = vec![1.0; class_rows.len()];
        for (class, &weight) in by_label.iter().filter_map(|(label, it)| Some((labelling.position(label)?, it))) {
            weights[class] = weight;
        }
        weights
    }
}

pub(crate) struct Target {
    pub outputs: usize,
    pub labels: Labels,
    /// Over the whole team.
    pub class_rows: Vec<u64>,
    /// Includes `class_weight`.
    pub weights: Option<Vec<f64>>,
    /// Row-major, one per output.
    pub init_scores: Option<Vec<f64>>,
    pub queries: Option<Vec<u64>>,
}

impl Target {
    pub fn memory_size(&self) -> usize {
        let doubles = self.weights.iter().chain(&self.init_scores).map(Vec::len);
        self.labels.bytes().len() + 8 * doubles.chain(self.queries.iter().map(Vec::len)).sum::<usize>()
    }

    pub fn new(
        team: &Team,
        chunks: &[&Chunk],
        labelling: &Labelling,
        class_weight: Option<&ClassWeight>,
    ) -> Result<Self> {
        let outputs = labelling.outputs();
        for chunk in chunks {
            if let Some(scores) = chunk.init_scores.as_ref().filter(|scores| scores.len() != chunk.rows * outputs) {
                let given = scores.len() / chunk.rows.max(1);
                return input_err!("init_score has {given} value(s) a row, but this model needs a list of {outputs}");
            }
        }
        let labels = labelling.read(chunks)?;
        let mut class_rows = vec![0_u64; labelling.classes.names.len()];
        if let Labels::Classes(classes) = &labels {
            classes.count(&mut class_rows);
        }
        team.sum(bytemuck::cast_slice_mut(&mut class_rows))?;
        let mut weights = gather(chunks, |chunk| chunk.weights.as_deref());
        if let Some(by_class) = class_weight.map(|weight| weight.by_class(labelling, &class_rows)) {
            let weights = weights.get_or_insert_with(|| vec![1.0; chunks.iter().map(|chunk| chunk.rows).sum()]);
            for (weight, class) in weights.iter_mut().zip(labels.classes()) {
                *weight *= by_class[usize::from(class)];
            }
        }
        let init_scores = gather(chunks, |chunk| chunk.init_scores.as_deref());
        let queries = gather(chunks, |chunk| chunk.queries.as_deref());
        Ok(Self { outputs, labels, class_rows, weights, init_scores, queries })
    }

    /// Some of the rows. The classes keep the counts of the whole.
    pub fn part(&self, rows: &[u32]) -> Self {
        fn pick<T: Copy>(values: &[T], rows: &[u32], width: usize) -> Vec<T> {
            rows.iter().flat_map(|&row| &values[row as usize * width..][..width]).copied().collect()
        }
        Self {
            outputs: self.outputs,
            labels: match &self.labels {
                Labels::Values(values) => Labels::Values(pick(values, rows, 1)),
                Labels::Classes(classes) => {
                    let mut picked = RowClasses::with_room(self.class_rows.len(), rows.len());
                    picked.extend(&Vec::from_iter(rows.iter().map(|&row| classes.get(row as usize))));
                    Labels::Classes(picked)
                }
            },
            class_rows: self.class_rows.clone(),
            weights: self.weights.as_ref().map(|weights| pick(weights, rows, 1)),
            init_scores: self.init_scores.as_ref().map(|scores| pick(scores, rows, self.outputs)),
            queries: self.queries.as_ref().map(|queries| pick(queries, rows, 1)),
        }
    }

    /// A value, or a class's number.
    pub fn label(&self, row: usize) -> f64 {
        match &self.labels {
            Labels::Values(values) => values[row],
            Labels::Classes(classes) => classes.get(row).into(),
        }
    }

    #[inline(always)]
    pub fn weight(&self, row: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |weights| weights[row])
    }
}

fn gather<'a, T: Copy + 'a>(chunks: &[&'a Chunk], part: impl Fn(&'a Chunk) -> Option<&'a [T]>) -> Option<Vec<T>> {
    Some(chunks.iter().map(|chunk| part(chunk)).collect::<Option<Vec<_>>>()?.concat())
}
