//! Measuring a growing model on some rows. The host scores them, just as `predict_gbdt` would.

use foldhash::HashMap;
use rayon::prelude::*;

use super::job::Job;
use super::{Options, prepare, sampling};
use crate::data::{Binner, Chunk, select};
use crate::device::cpu::{Isa, TASK_ROWS, add_margins, bin_feature, identities};
use crate::error::Result;
use crate::model::{Ensemble, Forest, Input, Lexicons};
use crate::objective::{Metric, Objective, Outcomes, Target};
use crate::pages::from_pieces;

pub(super) struct Gauge {
    chunks: Vec<Chunk>,
    /// Row numbers by query and identity: an order that does not depend on how the rows arrived.
    order: Vec<u32>,
    /// By feature and ranking, from when a tree first tests them.
    bins: HashMap<(usize, Option<usize>), Vec<u16>>,
    pub margins: Vec<f64>,
    trees_added: usize,
    outcomes: Outcomes,
    metric: Metric,
}

/// A copy of about `most` rows, in whole queries.
pub(super) fn sample(job: &Job, options: &Options, chunks: &[&Chunk], most: usize) -> Result<Vec<Chunk>> {
    if job.count(chunks.iter().copied())? <= most {
        return Ok(chunks.iter().copied().cloned().collect());
    }
    let draws = job.draws(chunks, |unit| sampling::gauge_draw(options, unit))?;
    let least_of = |mut draws: Vec<u64>| {
        if draws.len() > most {
            draws.select_nth_unstable(most);
            draws.truncate(most);
        }
        draws
    };
    let parts = draws.par_chunks(TASK_ROWS.max(4 * most)).map(|part| least_of(part.into()));
    let mut least = parts.reduce(Vec::new, |a, b| least_of([a, b].concat()));
    least.sort_unstable();
    let last = job.team.keys_at(&[(&least, most)])?[0];
    select(chunks, |row| draws[row] <= last)
}

impl Gauge {
    /// `ensemble` gives the link and the intercepts. The team must have a row.
    pub fn new(job: &Job, options: &Options, ensemble: &Ensemble, chunks: Vec<Chunk>) -> Result<Self> {
        let parts: Vec<_> = chunks.iter().collect();
        let (labelling, identities) = (&job.labelling, identities(job.machine.isa, &parts)?);
        let target = Target::new(&job.team, &parts, labelling, options.class_weight.as_ref())?;
        let query = |row: &u32| target.queries.as_ref().map(|queries| queries[*row as usize]);
        let key = |(&identity, row): (&u64, u32)| (query(&row).unwrap_or(0), identity, row);
        let mut keys: Vec<_> = identities.iter().zip(0..).map(key).collect();
        keys.par_sort_unstable();
        let order: Vec<_> = keys.iter().map(|&(.., row)| row).collect();
        let rows = || order.iter().map(|&row| row as usize);

        let sides =
            (labelling.objective == Objective::Binary).then(|| prepare::logistic(labelling, &target, options)[0]);
        let outcome = |row: usize| {
            let (mut label, mut weight) = (target.label(row), target.weight(row));
            if let Some(sides) = sides {
                label = (label == sides.positive).into();
                // Weighing a side biases the probabilities on purpose, which an unweighted loss would count as harm.
                if options.metric.is_none() {
                    weight *= if label == 1.0 { sides.positive_weight } else { sides.negative_weight };
                }
            }
            (label, weight)
        };
        let (labels, weights) = order.par_iter().with_min_len(TASK_ROWS).map(|&row| outcome(row as usize)).unzip();
        let outcomes = Outcomes {
            team: job.team.clone(),
            isa: job.machine.isa,
            outputs: target.outputs,
            objective: labelling.objective,
            link: ensemble.link,
            pointwise: prepare::pointwise(options),
            labels,
            weights,
            queries: keys.chunk_by(|a, b| a.0 == b.0).map(<[_]>::len).collect(),
        };
        let metric = options.metric.unwrap_or(Metric::of(labelling.objective));
        let mut margins = ensemble.intercepts.repeat(order.len());
        if let Some(given) = &target.init_scores {
            let given = rows().flat_map(|row| &given[row * target.outputs..][..target.outputs]);
            margins.iter_mut().zip(given).for_each(|(margin, given)| *margin += given);
        }
        Ok(Self { chunks, order, bins: HashMap::default(), margins, trees_added: 0, outcomes, metric })
    }

    /// `ensemble` may have gained trees since the last call, and nothing else.
    pub fn measure(&mut self, job: &Job, ensemble: &Ensemble) -> Result<f64> {
        let isa = job.machine.isa;
        let forest = Forest::of_trees(ensemble, &ensemble.trees[self.trees_added..], ensemble.intercepts.clone());
        self.trees_added = ensemble.trees.len();
        let mut lexicons = Lexicons::default();
        let with_binner = |input: &Input| {
            let (column, _) = job.schema.features().nth(input.feature).expect("the model has the schema's features");
            let (trained, given) = (&job.schema.columns[column].value_type, &job.schema.sources[column].0);
            (*input, ensemble.binner(input, trained, given, &mut lexicons).0)
        };
        let unseen = forest.inputs.iter().filter(|input| !self.bins.contains_key(&(input.feature, input.ranking)));
        let unseen = Vec::from_iter(unseen.map(with_binner)).into_par_iter();
        let binned = unseen
            .with_min_len(TASK_ROWS.div_ceil(self.order.len().max(1)))
            .map(|(input, binner)| Ok(((input.feature, input.ranking), self.bin(isa, input.feature, &binner)?)));
        let binned: Vec<_> = binned.collect::<Result<_>>()?;
        self.bins.extend(binned);
        let bins: Vec<_> = forest.inputs.iter().map(|input| &self.bins[&(input.feature, input.ranking)][..]).collect();
        if !self.margins.is_empty() {
            add_margins(isa, &forest, &bins, &mut self.margins);
        }
        self.value_of(&self.margins)
    }

    fn bin(&self, isa: Isa, feature: usize, binner: &Binner) -> Result<Vec<u16>> {
        let fill = |chunk: &Chunk, bins: &mut [u16]| bin_feature(isa, &chunk.features, feature, binner, bins);
        let bins = from_pieces(&self.chunks, |chunk| chunk.rows, fill)?;
        Ok(self.order.iter().map(|&row| bins[row as usize]).collect())
    }

    /// `margins` are in the order of this gauge's, which any gauge of the same rows shares.
    pub fn value_of(&self, margins: &[f64]) -> Result<f64> {
        self.outcomes.measure(self.metric, margins)
    }
}
