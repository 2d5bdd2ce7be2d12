//! From collected rows to a problem that a device can take: labels, bin edges and the loss.

use rayon::prelude::*;

use super::{Options, sampling};
use crate::data::identity::identities;
use crate::data::{Binner, Chunk, Cuts, Layout, Reading, RowSchema, SAMPLE_ROWS, Survey};
use crate::device::{Problem, Staged};
use crate::error::{Result, input_err};
use crate::objective::math::{exponent, power_of_two};
use crate::objective::{LogisticOutput, Loss, Objective, Target};

/// One model's rows.
#[derive(Default)]
pub(crate) struct TrainingSet {
    pub chunks: Vec<Staged>,
    /// Rows that had no label.
    pub skipped: u64,
    /// Whether these are one group's rows of a larger table.
    pub is_group: bool,
}

impl TrainingSet {
    /// `offered` counts the batch's rows before those without a label were dropped.
    pub fn push(&mut self, staged: Staged, offered: usize) {
        self.skipped += (offered - staged.chunk.rows) as u64;
        self.chunks.extend((staged.chunk.rows > 0).then_some(staged));
    }

    pub fn rows(&self) -> usize {
        self.chunks.iter().map(|staged| staged.chunk.rows).sum()
    }
}

pub(crate) struct Prepared<'a> {
    pub schema: &'a RowSchema,
    pub options: &'a Options,
    pub problem: Problem,
    pub(super) cuts: Vec<Cuts>,
    pub(super) skipped: u64,
}

impl<'a> Prepared<'a> {
    /// `set` must have a row.
    pub fn new(schema: &'a RowSchema, options: &'a Options, set: &TrainingSet) -> Result<Self> {
        let rows = set.rows();
        if rows > i32::MAX as usize {
            return input_err!("one model takes at most {} rows, and this has {rows}. Sample them first", i32::MAX);
        }
        let chunks: Vec<_> = set.chunks.iter().map(|staged| &staged.chunk).collect();
        let bagging = options.bagging_fraction < 1.0;
        let read_labels = || Target::new(&chunks, &schema.label_type, &options.task, set.is_group);
        let (target, identities) = match rows > SAMPLE_ROWS {
            true => rayon::join(read_labels, || identities(&chunks)),
            false => (read_labels(), if bagging { identities(&chunks) } else { Vec::new() }),
        };
        let target = target?;
        let loss = loss(&target, options)?;
        let surveys = survey(schema, options, &chunks, &identities)?;
        let layout = Layout::new(&surveys);
        if layout.bins > i32::MAX as usize / 4 {
            return input_err!("the features have {} bins in all, which is too many. Lower 'max_bin'", layout.bins);
        }
        let columns: Vec<_> = features(schema).map(|(column, _)| column).collect();
        let binner = |source: usize| {
            let column = columns[source];
            Binner::new(&surveys[source].cuts, &schema.columns[column].value_type, &schema.sources[column].0).0
        };
        let by_depth = 1_usize.checked_shl(options.depth_limit().min(64) as u32).unwrap_or(usize::MAX);
        let problem = Problem {
            rows,
            binners: layout.features.iter().map(|feature| binner(feature.source as usize)).collect(),
            layout,
            prescale: prescale(&target),
            target,
            loss,
            identities: if bagging { identities } else { Vec::new() },
            max_leaves: options.num_leaves.min(by_depth).min(rows),
        };
        let cuts = surveys.into_iter().map(|survey| survey.cuts).collect();
        Ok(Self { schema, options, problem, cuts, skipped: set.skipped })
    }
}

/// Each feature's column and element.
fn features(schema: &RowSchema) -> impl Iterator<Item = (usize, usize)> {
    let columns = schema.columns.iter().enumerate();
    columns.flat_map(|(column, spec)| (0..spec.feature_count()).map(move |element| (column, element)))
}

fn survey(schema: &RowSchema, options: &Options, chunks: &[&Chunk], identities: &[u64]) -> Result<Vec<Survey>> {
    let rows: usize = chunks.iter().map(|chunk| chunk.rows).sum();
    let sample = (rows > SAMPLE_ROWS).then(|| sampling::rows_for_bin_edges(options, SAMPLE_ROWS as f64 / rows as f64));
    let mut first_row = 0;
    let starts: Vec<_> = chunks.iter().map(|chunk| (first_row, first_row += chunk.rows).0).collect();
    let sample_rows = |(chunk, start): (&&Chunk, usize)| -> Vec<u32> {
        let is_held = |row: &u32| sample.is_none_or(|sample| sample.holds(identities[start + *row as usize]));
        (0..chunk.rows as u32).filter(is_held).collect()
    };
    let sampled: Vec<_> = chunks.par_iter().zip(starts).map(sample_rows).collect();
    let survey_feature = |(feature, (column, element)): (usize, (usize, usize))| {
        let (spec, declared) = (&schema.columns[column], schema.sources[column].1);
        let columns = chunks.iter().map(|chunk| &chunk.features[feature]);
        if spec.reading(declared) == Reading::Category {
            return Survey::categorical(&spec.feature_name(element), columns, declared);
        }
        Ok(Survey::ordered(&columns.zip(sampled.iter().map(Vec::as_slice)).collect::<Vec<_>>(), options.max_bin))
    };
    let features: Vec<_> = features(schema).enumerate().collect();
    let surveys: Vec<_> =
        features.into_par_iter().with_min_len(10_000_usize.div_ceil(rows)).map(survey_feature).collect();
    surveys.into_iter().collect()
}

fn loss(target: &Target, options: &Options) -> Result<Loss> {
    let rows = target.labels.classes().len() as f64;
    let logistic = |positive: usize| {
        let positives = target.class_rows[positive] as f64;
        let negatives = rows - positives;
        let balance = options.is_unbalance && positives > 0.0 && negatives > 0.0;
        LogisticOutput {
            positive: positive as f64,
            negative_weight: if balance { (positives / negatives).max(1.0) } else { 1.0 },
            positive_weight: if balance { (negatives / positives).max(1.0) } else { options.scale_pos_weight },
        }
    };
    let slope = options.sigmoid;
    Ok(match target.objective {
        Objective::Binary => {
            Loss::Logistic { slope, outputs: vec![logistic(target.classes.positive.unwrap_or(0) as usize)] }
        }
        Objective::OneVsAll => Loss::Logistic { slope, outputs: (0..target.outputs()).map(logistic).collect() },
        _ if options.is_unbalance || options.scale_pos_weight != 1.0 || slope != 1.0 => {
            return input_err!(
                "'scale_pos_weight', 'is_unbalance' and 'sigmoid' need objective 'binary' or 'multiclassova', which \
                 this label does not mean. Use 'class_weight' or 'weight', or set 'objective'"
            );
        }
        Objective::Regression => Loss::Squared,
        Objective::Softmax => Loss::Softmax,
    })
}

pub(super) fn largest(values: Option<&[f64]>) -> f64 {
    values.map_or(1.0, |values| values.iter().fold(0.0, |largest, value| value.abs().max(largest)))
}

fn prescale(target: &Target) -> [f64; 2] {
    let weight = largest(target.weights.as_deref());
    let mut residual = 1.0;
    if target.objective == Objective::Regression {
        let init_scores = target.init_scores.as_deref().unwrap_or_default();
        residual = largest(Some(target.labels.values())).max(largest(Some(init_scores)));
    }
    [residual * weight, weight].map(|size| power_of_two(-exponent(size).max(-900)))
}
