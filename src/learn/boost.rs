//! The boosting loop, one round at a time.

use std::sync::Arc;
use std::time::Instant;

use super::constraints::Constraints;
use super::encoding::{self, Pilot, StandIn};
use super::job::Job;
use super::leaves::intercepts;
use super::prepare::Prepared;
use super::round::Round;
use super::{Monitor, Options, defaults};
use crate::device::{Backend, Problem, SharedTrainer, Staged, Trainer};
use crate::error::{Error, Result};
use crate::model::Ensemble;

const LARGE_TABLE_BYTES: usize = 256 << 20;

pub(super) struct Booster {
    /// The model so far, with all its cuts.
    pub ensemble: Ensemble,
    options: Options,
    problem: Arc<Problem>,
    trainer: Box<dyn Trainer>,
    constraints: Constraints,
    /// For each of the ensemble's rankings, the place of missing values.
    missing_places: Vec<u16>,
    many_valued: Vec<usize>,
    host_bytes: usize,
    _working_memory: Box<dyn Send>,
}

impl Booster {
    /// `options` are settled, and the team must have a row.
    pub fn new(job: &Job, options: &Options, mut chunks: Vec<Staged>) -> Result<Self> {
        job.machine.monitor.check_cancelled()?;
        let started = Instant::now();
        let mut prepared = Prepared::new(job, options, &chunks.iter().map(|it| &it.chunk).collect::<Vec<_>>())?;
        log::debug!("chose bin edges in {:.1?}", started.elapsed());
        let (mut stand_ins, mut _encoded_memory) = (Vec::new(), None);
        // Where every value is unique there is nothing to learn, and no need for a pilot.
        if prepared.many_valued.iter().any(|(_, census)| census.values() < prepared.team_rows) {
            let started = Instant::now();
            let pilot = Self::pilot(job, options, &prepared, &mut chunks)?;
            let outputs = pilot.derivatives.len();
            let columns = prepared.many_valued.len() * (outputs + encoding::SLOPES_KEPT + 4)
                + 2 * outputs
                + pilot.ordered.len() / 2;
            _encoded_memory = Some(job.machine.monitor.reserve(prepared.rows * columns * size_of::<f32>())?);
            stand_ins = encoding::add_stand_ins(job, options, &mut prepared, &mut chunks, &pilot)?;
            log::debug!("made {} stand-ins for many-valued features in {:.1?}", stand_ins.len(), started.elapsed());
        }
        if options.bagging_fraction >= 1.0 {
            prepared.identities = Vec::new();
        }
        let raw_bytes: usize = chunks.iter().map(|staged| staged.chunk.memory_size()).sum();
        let started = Instant::now();
        let mut booster = Self::load(job, options, &prepared, stand_ins, &mut chunks)?;
        log::debug!("binned {} rows in {:.1?}", prepared.rows, started.elapsed());
        // Scores on the host can now take the place of the raw rows.
        drop((chunks, prepared));
        if raw_bytes >= LARGE_TABLE_BYTES && booster.host_bytes > 0 {
            crate::pages::return_freed_memory();
        }
        booster.start()?;
        Ok(booster)
    }

    /// What a short run without the many-valued features leaves unexplained.
    fn pilot(job: &Job, options: &Options, prepared: &Prepared, chunks: &mut [Staged]) -> Result<Pilot> {
        let options = defaults::for_pilot(options, prepared.team_rows);
        let features: Vec<_> = chunks.iter().map(|staged| staged.chunk.features.clone()).collect();
        let mut pilot = Self::load(job, &options, prepared, Vec::new(), chunks)?;
        chunks.iter_mut().zip(features).for_each(|(staged, features)| staged.chunk.features = features);
        pilot.start()?;
        let mut outputs: Vec<_> = (0..prepared.target.outputs).collect();
        outputs.sort_by_key(|&class| std::cmp::Reverse(prepared.target.class_rows.get(class)));
        outputs.truncate(encoding::MAX_OUTPUTS);
        (0..options.num_iterations.unwrap_or(0)).try_for_each(|_| pilot.round(job.machine.monitor))?;
        pilot.trainer.gradients()?;
        let derivatives = outputs.iter().map(|&output| pilot.trainer.derivatives(output)).collect::<Result<_>>()?;

        let mut gains = vec![0.0; prepared.surveys.len()];
        for branch in pilot.ensemble.trees.iter().flat_map(|tree| &tree.branches) {
            gains[branch.feature as usize] += branch.gain;
        }
        let features = pilot.problem.layout.features.iter().filter(|it| it.categorical == 0 && outputs.len() == 1);
        let mut ordered: Vec<_> = features.map(|feature| feature.source as usize).collect();
        ordered.sort_by(|&a, &b| f64::total_cmp(&gains[b], &gains[a]));
        ordered.truncate(encoding::SLOPES_TRIED);
        Ok(Pilot { derivatives, stride: 1 + usize::from(pilot.problem.stores_hessians()), ordered })
    }

    fn load(
        job: &Job,
        options: &Options,
        prepared: &Prepared,
        stand_ins: Vec<StandIn>,
        chunks: &mut [Staged],
    ) -> Result<Self> {
        let problem = Arc::new(prepared.problem(job, options)?);
        let mut load_on = |backend: &dyn Backend| -> Result<_> {
            let shared_bytes = if job.team.is_alone() { 0 } else { SharedTrainer::host_bytes(&problem) };
            let bytes = backend.host_bytes(&problem) + shared_bytes;
            let memory = job.machine.monitor.reserve(bytes)?;
            let own = (problem.rows > 0).then(|| backend.trainer(Arc::clone(&problem), chunks)).transpose()?;
            let trainer: Box<dyn Trainer> = match own {
                Some(own) if job.team.is_alone() => own,
                own => Box::new(SharedTrainer { isa: job.machine.isa, problem: Arc::clone(&problem), own }),
            };
            Ok((trainer, bytes, memory))
        };
        let mut loaded = load_on(job.machine.backend);
        for &fallback in job.machine.fallbacks {
            let Err(Error::OutOfMemory(reason)) = &loaded else { break };
            log::info!("training on {}, since {reason}", fallback.description());
            loaded = load_on(fallback);
        }
        let (trainer, host_bytes, _working_memory) = loaded?;
        let features = prepared.surveys.len() - stand_ins.len();
        let (rankings, missing_places): (Vec<_>, _) = stand_ins.into_iter().map(|it| (it.ranking, it.missing)).unzip();
        let sources = problem.layout.features.iter().map(|feature| feature.source as usize);
        let sources =
            sources.map(|it| it.checked_sub(features).map_or(it, |ranking| rankings[ranking].feature as usize));
        let constraints = Constraints::new(job.schema, options, &problem.layout, sources.collect());
        let ensemble = Ensemble {
            columns: job.schema.columns.clone(),
            cuts: prepared.surveys[..features].iter().map(|survey| survey.cuts.clone()).collect(),
            objective: job.labelling.objective,
            classes: job.labelling.classes.clone(),
            link: problem.loss.link(),
            intercepts: Vec::new(),
            trees: Vec::new(),
            options: options.to_json(),
            rows_used: problem.team_rows as u64,
            rows_skipped: 0,
            rankings,
            history: None,
            origin: None,
        };
        let many_valued = prepared.many_valued.iter().map(|(feature, _)| *feature).collect();
        Ok(Self {
            ensemble,
            options: options.clone(),
            problem,
            trainer,
            constraints,
            missing_places,
            many_valued,
            host_bytes,
            _working_memory,
        })
    }

    fn start(&mut self) -> Result<()> {
        self.ensemble.intercepts = intercepts(&self.problem, &self.options, &mut *self.trainer)?;
        self.trainer.start_scores(&self.ensemble.intercepts)
    }

    /// Adds a tree for each output.
    pub fn round(&mut self, monitor: &dyn Monitor) -> Result<()> {
        let magnitudes = self.trainer.gradients()?;
        let Self { ensemble, options, problem, constraints, missing_places, trainer, .. } = self;
        let round = Round { ensemble, options, problem, constraints, missing_places, monitor };
        let trees = trainer.grow_round(&|output, trainer| round.tree(output, magnitudes[output], trainer))?;
        self.ensemble.trees.extend(trees);
        Ok(())
    }

    /// The model of the first `rounds`.
    pub fn finish(mut self, rounds: usize) -> Ensemble {
        self.ensemble.trees.truncate(rounds * self.problem.target.outputs);
        self.ensemble.compact(|feature| self.many_valued.contains(&feature));
        self.ensemble
    }
}
