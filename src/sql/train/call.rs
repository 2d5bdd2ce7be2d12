//! The canonical form of a call, and what it says once it is checked.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterBuilder, cast};
use arrow::datatypes::{DataType, Schema};
use datafusion::common::{Result, ScalarValue, plan_err};
use datafusion::logical_expr::{Expr, lit};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Literal;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Learn, trials};
use crate::data::{Chunk, PerRow, RowSchema, plain_type};
use crate::device::Staged;
use crate::device::cpu::Cpu;
use crate::engine::{DeviceChoice, Engine, Placement, Stored};
use crate::error::input_err;
use crate::learn::{self, Grid, Monitor, Options, PER_ROW_OPTIONS, TrainingSet};
use crate::objective::{Link, Objective};
use crate::predict::{Arguments, Scorer, model_array, model_bytes};
use crate::sql::at_planning;

/// The last argument of a canonical call, as JSON. Before it come the label, the features, the per-row options that
/// are given, and the values of the pending ones. None is wrapped in a struct, which the optimizer would move about.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Manifest {
    pub features: Vec<String>,
    pub per_row: [bool; PER_ROW_OPTIONS.len()],
    pub options: Map<String, Value>,
    /// Options whose values are parameters of a prepared statement.
    pub pending: Vec<String>,
    pub is_settled: bool,
}

impl Manifest {
    pub fn read(last: &ScalarValue, argument_count: usize) -> Option<Self> {
        let ScalarValue::LargeUtf8(Some(text)) = last else { return None };
        let manifest: Self = serde_json::from_str(text).ok()?;
        let per_row = manifest.per_row.iter().filter(|given| **given).count();
        (argument_count == 2 + manifest.features.len() + per_row + manifest.pending.len()).then_some(manifest)
    }

    pub fn to_literal(&self) -> Expr {
        lit(ScalarValue::LargeUtf8(Some(serde_json::json!(self).to_string())))
    }
}

#[derive(Debug)]
pub(super) struct Call {
    pub function: Learn,
    pub schema: RowSchema,
    /// For `train_gbdt`, one point.
    grid: Grid,
    per_row: [bool; PER_ROW_OPTIONS.len()],
    device: Option<DeviceChoice>,
}

pub(super) fn grid(function: Learn, options: &Map<String, Value>) -> Result<Grid> {
    match function {
        Learn::Train => Options::parse(options).map(|options| Grid { folds: 1, points: vec![(Vec::new(), options)] }),
        Learn::CrossValidate => Grid::parse(options),
    }
    .map_err(at_planning(function.sql_name()))
}

/// The per-row options that are given, out of the arguments that follow the features.
fn pick<T>(given: [bool; PER_ROW_OPTIONS.len()], arguments: &[T]) -> [Option<&T>; PER_ROW_OPTIONS.len()] {
    let mut arguments = arguments.iter();
    given.map(|is_given| is_given.then(|| arguments.next()).flatten())
}

impl Call {
    /// `types` are those of the arguments.
    pub fn new(function: Learn, types: &[DataType], manifest: &Manifest) -> Result<Self> {
        let grid = grid(function, &manifest.options)?;
        let options = &grid.points[0].1;
        let check = || {
            let features: Vec<_> = manifest.features.iter().map(String::as_str).zip(&types[1..]).collect();
            let [weight, init_score, query_id, validation, _] = pick(manifest.per_row, &types[1 + features.len()..]);
            let schema =
                RowSchema::new(&types[0], &features, &options.categorical, PerRow { weight, init_score, query_id })?;
            learn::check_names(&schema, options)?;
            match validation.map(plain_type) {
                Some(_) if function == Learn::CrossValidate => {
                    input_err!("option 'validation' has no place here, since 'folds' holds rows out. Leave it out")
                }
                Some(_) if options.validation_fraction.is_some() => {
                    input_err!("options 'validation' and 'validation_fraction' both hold rows out. Give only one")
                }
                Some(other) if !matches!(other, DataType::Boolean | DataType::Null) => {
                    input_err!("option 'validation' must be a boolean, such as year = 2024, not {other}")
                }
                _ if options.objective == Some(Objective::LambdaRank) && query_id.is_none() => {
                    input_err!("objective 'lambdarank' needs the option 'query_id', which says what rows compete")
                }
                _ => Ok((schema, options.device.as_deref().map(str::parse).transpose()?)),
            }
        };
        let (schema, device) = check().map_err(at_planning(function.sql_name()))?;
        Ok(Self { function, schema, grid, per_row: manifest.per_row, device })
    }

    pub fn of_physical(function: Learn, arguments: &[Arc<dyn PhysicalExpr>], input: &Schema) -> Result<Self> {
        let manifest =
            arguments.last().and_then(|it| Manifest::read(it.downcast_ref::<Literal>()?.value(), arguments.len()));
        let Some(manifest) = manifest.filter(|manifest| manifest.pending.is_empty()) else {
            let name = function.sql_name();
            return plan_err!("{name} was not rewritten for this session. Call datafusion_gbdt::register_all on it");
        };
        let types = arguments.iter().map(|argument| argument.data_type(input));
        Self::new(function, &types.collect::<Result<Vec<_>>>()?, &manifest)
    }

    /// The call's own `device` and `num_gpu` override the session's.
    pub fn placement(&self, session: Placement) -> Placement {
        let gpus = self.options().num_gpu.unwrap_or(session.gpus);
        Placement { device: self.device.unwrap_or(session.device), gpus, ..session }
    }

    /// Those of the grid's first point.
    pub fn options(&self) -> &Options {
        &self.grid.points[0].1
    }

    pub fn threads(&self) -> Option<usize> {
        self.options().num_threads
    }

    /// Whether the batches go to a device as they are, and not as subsets of their rows.
    pub fn trains_once(&self) -> bool {
        let ([.., has_validation, _], options) = (self.per_row, self.options());
        let holds_rows_out = options.validation_fraction.is_some() || options.finds_rounds();
        self.function == Learn::Train && (has_validation || !holds_rows_out)
    }

    pub fn has_init_model(&self) -> bool {
        matches!(self.per_row, [.., true])
    }

    /// The arguments by which rows must be brought together: a query's rows, or else equal ones.
    #[cfg(feature = "distributed")]
    pub fn key_arguments(&self) -> std::ops::Range<usize> {
        let (features, indices) = (self.schema.columns.len(), Vec::from_iter(0..PER_ROW_OPTIONS.len()));
        match pick(self.per_row, &indices) {
            [_, _, Some(query_id), ..] => 1 + features + query_id..2 + features + query_id,
            _ => 0..1 + features,
        }
    }

    /// The rounds that one group takes at most.
    pub fn most_rounds(&self) -> usize {
        self.grid.folds * self.grid.points.iter().map(|(_, options)| learn::most_rounds(options)).sum::<usize>()
    }

    /// Reads one batch of one model's arguments.
    pub fn read(&self, placement: &Placement, arguments: &[ArrayRef]) -> Result<TrainingSet> {
        let [.., validation, init_model] = pick(self.per_row, &arguments[1 + self.schema.columns.len()..]);
        let labelled = self.schema.labelled(&arguments[0])?;
        let mut set =
            TrainingSet { skipped: (labelled.len() - labelled.count_set_bits()) as u64, ..TrainingSet::default() };
        if let Some(models) = init_model {
            let mut models = model_bytes(models)?;
            models.dedup_by_key(|bytes| bytes.map(std::ptr::from_ref));
            models.dedup();
            for bytes in models {
                set.continue_from(bytes.map(|bytes| Stored::new(bytes).open()).transpose()?)?;
            }
        }
        let earlier = set.init_model.clone().flatten();
        let read = |wanted: BooleanBuffer| self.read_rows(placement, arguments, wanted, earlier.as_deref());
        let mut trained_on = labelled.clone();
        if let Some(flags) = validation {
            let flags = cast(&crate::data::decode(flags)?, &DataType::Boolean)?;
            let held_out: BooleanBuffer = flags.as_boolean().iter().map(|flag| flag == Some(true)).collect();
            trained_on = &labelled & &!&held_out;
            set.rows.validation = Some(read(&labelled & &held_out)?.into_iter().collect());
        }
        set.rows.training.extend(read(trained_on)?.map(|chunk| Staged { chunk, parcel: None }));
        Ok(set)
    }

    fn read_rows(
        &self,
        placement: &Placement,
        arguments: &[ArrayRef],
        wanted: BooleanBuffer,
        earlier: Option<&Scorer>,
    ) -> Result<Option<Chunk>> {
        let rows = wanted.count_set_bits();
        if rows == 0 {
            return Ok(None);
        }
        let filter = FilterBuilder::new(&BooleanArray::new(wanted, None)).optimize().build();
        let arguments: Vec<_> = arguments.iter().map(|array| filter.filter(array)).collect::<Result<_, _>>()?;
        let (features, rest) = arguments[1..].split_at(self.schema.columns.len());
        let [weight, init_score, query_id, ..] = pick(self.per_row, rest);
        let mut chunk = self.schema.read(&arguments[0], features, PerRow { weight, init_score, query_id })?;
        if let Some(earlier) = earlier {
            earlier.ensemble.check_continuable(&self.schema.columns)?;
            let names = self.schema.columns.iter().map(|column| column.name.clone()).collect();
            let features = Arguments::by_name(names, features.into(), rows);
            let margins = earlier.score(&Cpu { isa: placement.isa }, &features, Link::Identity);
            chunk.add_init_scores(
                margins.map_err(|error| crate::Error::Input(format!("option 'init_model': {error}")))?,
            )?;
        }
        Ok(Some(chunk))
    }

    /// The result for each of `groups`, side by side. Call it from one of the engine's pools.
    pub fn results<G: Send>(
        &self,
        placement: &Placement,
        monitor: &dyn Monitor,
        groups: Vec<G>,
        read: impl Fn(G) -> Result<TrainingSet> + Sync,
    ) -> Result<ArrayRef> {
        let (engine, schema, grid) = (Engine::shared(), &self.schema, &self.grid);
        let sets = groups.into_par_iter().with_max_len(1).map(|group| {
            monitor.check_cancelled()?;
            read(group)
        });
        match self.function {
            Learn::Train => {
                let options = self.options();
                let models = sets.map(|set| {
                    Ok(engine
                        .learn(placement, set?, monitor, |on, set| learn::train(on, schema, options, set)?.encode())?)
                });
                Ok(model_array(models.collect::<Result<Vec<_>>>()?))
            }
            Learn::CrossValidate => {
                let trials = sets.map(|set| {
                    let trials =
                        engine.learn(placement, set?, monitor, |on, set| learn::cross_validate(on, schema, grid, set));
                    Ok(trials?.flatten())
                });
                trials::array(&trials.collect::<Result<Vec<_>>>()?)
            }
        }
    }
}
