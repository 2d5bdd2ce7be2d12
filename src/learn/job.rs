//! What a training is given: its rows, where to run, and someone to report to.

use std::sync::Arc;

use rayon::prelude::*;
use serde_json::Value;

use super::Options;
use crate::data::{Chunk, Domain, Reading, RowSchema};
use crate::device::cpu::{Isa, TASK_ROWS, identities};
use crate::device::{Backend, Staged};
use crate::error::{Result, input_err};
use crate::model::Ensemble;
use crate::objective::{Labelling, Link, Objective};
use crate::predict::Scorer;
use crate::team::Team;

/// How a training hears from, and reports to, the query that runs it.
pub(crate) trait Monitor: Sync {
    fn check_cancelled(&self) -> Result<()> {
        Ok(())
    }

    fn round_done(&self) {}

    /// Claims host memory until the returned value is dropped.
    fn reserve(&self, _bytes: usize) -> Result<Box<dyn Send>> {
        Ok(Box::new(()))
    }
}

/// For training that nobody watches.
impl Monitor for () {}

#[derive(Clone, Copy)]
pub(crate) struct Machine<'a> {
    pub backend: &'a dyn Backend,
    /// Each takes a job for which the one before lacks the memory.
    pub fallbacks: &'a [&'a dyn Backend],
    /// For the host's own passes over rows.
    pub isa: Isa,
    pub monitor: &'a dyn Monitor,
}

/// Labelled rows. Their initial scores include the margins of `init_model`.
#[derive(Default)]
pub(crate) struct Rows {
    pub training: Vec<Staged>,
    /// Present if the option `validation` is given.
    pub validation: Option<Vec<Chunk>>,
}

impl Rows {
    pub fn chunks(&self) -> Vec<&Chunk> {
        self.training.iter().map(|staged| &staged.chunk).chain(self.validation.iter().flatten()).collect()
    }

    pub fn chunks_mut(&mut self) -> impl Iterator<Item = &mut Chunk> {
        self.training.iter_mut().map(|staged| &mut staged.chunk).chain(self.validation.iter_mut().flatten())
    }

    /// Those of this process.
    pub fn count(&self) -> usize {
        self.chunks().iter().map(|chunk| chunk.rows).sum()
    }
}

/// All or some of one model's input.
#[derive(Default)]
pub(crate) struct TrainingSet {
    pub rows: Rows,
    /// Rows that had no label.
    pub skipped: u64,
    /// Whether these are one group's rows of a larger table.
    pub is_group: bool,
    /// The value of the option, once a row has shown it. The inner `None` is NULL.
    pub init_model: Option<Option<Arc<Scorer>>>,
    /// Those who have the model's other rows.
    pub team: Team,
}

impl TrainingSet {
    pub fn append(&mut self, other: Self) -> Result<()> {
        self.rows.training.extend(other.rows.training);
        if let Some(validation) = other.rows.validation {
            self.rows.validation.get_or_insert_default().extend(validation);
        }
        self.skipped += other.skipped;
        other.init_model.map_or(Ok(()), |model| self.continue_from(model))
    }

    pub fn continue_from(&mut self, model: Option<Arc<Scorer>>) -> Result<()> {
        let id = |model: &Option<Arc<Scorer>>| model.as_ref().map(|it| it.runnable.id);
        if id(&model) != id(self.init_model.get_or_insert(model)) {
            return several_init_models();
        }
        Ok(())
    }

    /// Makes these rows a part of a team's. Those who have no rows leave it. Returns whether this member is the one to
    /// give the result.
    #[cfg(feature = "distributed")]
    pub fn join(&mut self, team: &Team) -> Result<bool> {
        let init_model = self.init_model.as_ref().map(|model| model.as_ref().map(|it| it.runnable.id.to_string()));
        let parts = team.share((self.rows.count() > 0, self.skipped, Vec::from_iter(init_model)))?;
        let models: std::collections::BTreeSet<_> = parts.iter().flat_map(|(.., models)| models).collect();
        if models.len() > 1 {
            return several_init_models();
        }
        self.skipped = parts.iter().map(|(_, skipped, _)| skipped).sum();
        let has_rows: Vec<_> = parts.iter().map(|(has_rows, ..)| *has_rows).collect();
        let Some(reduced) = team.reduced(&has_rows) else { return Ok(team.is_first() && !has_rows.contains(&true)) };
        self.team = reduced;
        Ok(self.team.is_first())
    }
}

fn several_init_models<T>() -> Result<T> {
    input_err!("option 'init_model' differs between the rows of one model. Group by what decides it")
}

/// What all the trainings on subsets of one model's rows share.
pub(super) struct Job<'a> {
    pub machine: Machine<'a>,
    pub team: Team,
    pub schema: &'a RowSchema,
    pub labelling: Labelling,
    pub earlier: Option<Arc<Scorer>>,
}

impl<'a> Job<'a> {
    /// `set` must have a row.
    pub fn new(machine: Machine<'a>, schema: &'a RowSchema, options: &Options, set: &TrainingSet) -> Result<Self> {
        let (chunks, team) = (set.rows.chunks(), set.team.clone());
        let rows = team.count(set.rows.count())?;
        if rows > i32::MAX as usize {
            return input_err!("one model takes at most {} rows, and this has {rows}. Sample them first", i32::MAX);
        }
        let has_queries = chunks[0].queries.is_some();
        let earlier = set.init_model.clone().flatten();
        let labelling = match earlier.as_ref().map(|scorer| &scorer.ensemble) {
            Some(model) => {
                let labelling =
                    Labelling::of_model((&team, &chunks), &schema.label_type, model.objective, &model.classes)?;
                check_continuation(model, &labelling, schema, options)?;
                labelling
            }
            None => {
                let objective = options.objective.or(has_queries.then_some(Objective::LambdaRank));
                Labelling::find((&team, &chunks), &schema.label_type, objective, options.positive_label.as_ref())?
            }
        };
        if labelling.objective == Objective::LambdaRank && !has_queries {
            return input_err!("objective 'lambdarank' needs the option 'query_id', which says what rows compete");
        }
        if let Some(class_weight) = &options.class_weight {
            class_weight.check(&labelling, set.is_group)?;
        }
        Ok(Self { machine, team, schema, labelling, earlier })
    }

    /// The team's rows, given this member's.
    pub fn count<'c>(&self, chunks: impl IntoIterator<Item = &'c Chunk>) -> Result<usize> {
        self.team.count(chunks.into_iter().map(|chunk| chunk.rows).sum())
    }

    /// For each row, `draw` of its query, or if there are no queries of its identity.
    pub fn draws(&self, chunks: &[&Chunk], draw: impl Fn(u64) -> u64 + Sync) -> Result<Vec<u64>> {
        let mut units: Vec<_> = match chunks[0].queries {
            Some(_) => chunks.iter().flat_map(|chunk| chunk.queries.iter().flatten().copied()).collect(),
            None => identities(self.machine.isa, chunks)?,
        };
        units.par_iter_mut().with_min_len(TASK_ROWS).for_each(|unit| *unit = draw(*unit));
        Ok(units)
    }

    pub fn has_weight<'c>(&self, chunks: impl IntoIterator<Item = &'c Chunk>) -> Result<bool> {
        self.team.any(chunks.into_iter().any(Chunk::has_weight))
    }

    /// Fills in the objective's parameters, from `init_model` if there is one.
    pub fn settle(&self, options: &Options) -> Result<Options> {
        let objective = self.labelling.objective;
        let mut options = Options { objective: Some(objective), ..options.clone() };
        if let Some(earlier) = &self.earlier {
            let stored: Value = serde_json::from_str(&earlier.ensemble.options).unwrap_or_default();
            let inherited = ["alpha", "tweedie_variance_power"].map(|name| (name.to_owned(), stored[name].clone()));
            let inherited = Options::parse(&inherited.into_iter().filter(|(_, it)| it.is_number()).collect())?;
            options.alpha = options.alpha.or(inherited.alpha);
            options.tweedie_variance_power = options.tweedie_variance_power.or(inherited.tweedie_variance_power);
            options.init_model = Some(earlier.runnable.id.to_string());
            if let Link::Sigmoid(slope) = earlier.ensemble.link {
                if options.given.contains("sigmoid") && options.sigmoid != slope {
                    return input_err!("init_model has sigmoid {slope}, which cannot change. Leave the option out");
                }
                options.sigmoid = slope;
            }
        }
        options.check_against(objective)?;
        match objective {
            Objective::Huber | Objective::Quantile => _ = options.alpha.get_or_insert(0.9),
            Objective::Tweedie => _ = options.tweedie_variance_power.get_or_insert(1.5),
            _ => {}
        }
        Ok(options)
    }
}

fn check_continuation(model: &Ensemble, labelling: &Labelling, schema: &RowSchema, options: &Options) -> Result<()> {
    if options.objective.is_some_and(|objective| objective != model.objective) {
        let objective = model.objective.name();
        return input_err!("init_model has objective '{objective}', which cannot change. Leave 'objective' out");
    }
    if let Some(wanted) = &options.positive_label
        && labelling.position(wanted).is_none_or(|class| Some(class as u32) != model.classes.positive)
    {
        return input_err!("'{wanted}' is not init_model's positive label, which cannot change. Leave the option out");
    }
    for ((column, _), cuts) in
        model.features().zip(&model.cuts).filter(|(it, _)| it.0.value_type.domain != Domain::Null)
    {
        let own = schema.columns.iter().zip(&schema.sources).find(|(own, _)| own.name == column.name);
        let Some((own, (_, declared))) = own.filter(|(own, _)| own.value_type.domain != Domain::Null) else { continue };
        if cuts.is_categorical() != (own.reading(*declared) == Reading::Category) {
            let (kind, remedy) =
                if cuts.is_categorical() { ("categorical", "Name it in") } else { ("ordered", "Take it out of") };
            return input_err!("feature '{}' is {kind} in init_model. {remedy} 'categorical'", column.name);
        }
    }
    Ok(())
}
