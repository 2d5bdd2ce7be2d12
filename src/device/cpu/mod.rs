//! The CPU back end. It runs on whichever rayon pool calls it.

mod bin;
mod builder;
mod bundles;
mod by_histogram;
mod by_sorting;
mod ceiling;
mod columns;
mod decisions;
mod finder;
mod gradients;
mod hash;
mod histogram;
mod homes;
mod isa;
mod leaf_map;
mod leaves;
mod marks;
#[cfg(target_arch = "x86_64")]
mod octal_tree;
mod outline;
mod panel;
mod part;
mod partition;
mod predict;
mod ranking;
mod residuals;
mod rows;
mod search;
mod shap;
mod sparsity;
mod trainer;
mod tree;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::Arc;

use self::bundles::Bundles;
use self::by_sorting::BySorting;
use self::trainer::CpuTrainer;
pub(crate) use bin::bin_feature;
pub(crate) use hash::{hash_chunk, identities};
pub(crate) use isa::{Isa, prefetch};
pub(crate) use panel::CACHE_LINE;
pub(crate) use part::Totalled;
pub(crate) use predict::{Program, add_margins};

use super::{Backend, Divisible, Pace, Predictor, Problem, Runnable, Staged, add_each};
use crate::data::{Binner, Column};
use crate::error::Result;
use crate::objective::Link;

/// Rows in one task of a pass over all rows. Shorter inputs stay on the calling thread.
pub(crate) const TASK_ROWS: usize = 16_384;

#[derive(Clone, Copy)]
pub(crate) struct Cpu {
    pub isa: Isa,
}

/// Keeps the bins by row alone, which halves their memory and slows partitioning. See `Outline`.
pub(crate) struct Frugal(pub Cpu);

/// How many of a round's trees grow at once. With enough of them, a thread to each beats sharing out each tree.
fn trees_at_once(problem: &Problem) -> usize {
    let threads = rayon::current_num_threads();
    if problem.target.outputs >= 2 * threads && problem.team.is_alone() { threads } else { 1 }
}

fn pace(threads: usize) -> Pace {
    Pace { leaves: threads, rows: 8 * TASK_ROWS * threads, share: 0.5, least_ranks: threads }
}

/// For each row. Drawing a bag uses the spare row order, whose place marks otherwise take.
fn bagging_bytes(problem: &Problem) -> usize {
    if problem.identities.is_empty() { 0 } else { 4 * trees_at_once(problem) }
}

/// `row_bytes` are for each row, beside its place in the trees and its scores.
fn working_bytes(problem: &Problem, row_bytes: usize) -> usize {
    let trees = trees_at_once(problem);
    let slots = trees * problem.slots(pace(rayon::current_num_threads() / trees));
    let per_row = row_bytes + 8 * trees + 16 * problem.target.outputs;
    problem.rows * per_row + slots * problem.layout.bins * 24
}

impl Backend for Cpu {
    fn description(&self) -> &'static str {
        "the CPU"
    }

    fn host_bytes(&self, problem: &Problem) -> usize {
        let row_bytes = 2 * problem.layout.row_bytes + Bundles::row_bytes(&problem.layout);
        working_bytes(problem, row_bytes + bagging_bytes(problem))
    }

    fn trainer(&self, problem: Arc<Problem>, chunks: &mut [Staged]) -> Result<Box<dyn Divisible>> {
        let columns = columns::bin_all(self.isa, &problem, chunks)?;
        Ok(Box::new(CpuTrainer::new(self.isa, problem, columns, Vec::new(), 0)))
    }
}

impl Predictor for Cpu {
    fn predict(&self, model: &Runnable, columns: &[(&Column, &Binner)], rows: usize, link: Link) -> Result<Vec<f64>> {
        Ok(predict::predict(self.isa, model, columns, rows, link))
    }
}

impl Backend for Frugal {
    fn description(&self) -> &'static str {
        "the CPU with one copy of the bins"
    }

    fn host_bytes(&self, problem: &Problem) -> usize {
        working_bytes(problem, problem.layout.row_bytes)
    }

    fn trainer(&self, problem: Arc<Problem>, chunks: &mut [Staged]) -> Result<Box<dyn Divisible>> {
        // Sorting needs the bins by feature alone, which is one copy too.
        if BySorting::suits(&problem) {
            return self.0.trainer(problem, chunks);
        }
        let panels = panel::Panel::of_chunks(self.0.isa, &problem, chunks)?;
        // The chunks' memory stays reserved once they are dropped, and the problem needs only some of it.
        let chunk_bytes: usize = chunks.iter().map(|staged| staged.chunk.memory_size()).sum();
        let kept_bytes = problem.target.memory_size() + problem.rows * bagging_bytes(&problem);
        let outline_bytes = chunk_bytes.saturating_sub(kept_bytes + size_of_val(&problem.identities[..]));
        Ok(Box::new(CpuTrainer::new(self.0.isa, problem, Vec::new(), panels, outline_bytes)))
    }
}
