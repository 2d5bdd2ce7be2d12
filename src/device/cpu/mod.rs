//! The CPU back end. It runs on whichever rayon pool calls it.

mod bin;
mod gradients;
mod histogram;
mod isa;
mod leaves;
mod matrix;
mod partition;
mod predict;
mod ranking;
mod search;
mod shap;
mod trainer;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::Arc;

pub(crate) use bin::bin_column;
pub(crate) use isa::Isa;
pub(crate) use predict::{Program, add_margins};

use super::{Backend, Pace, Problem, Runnable, Staged, Trainer};
use crate::data::{Binner, Column};
use crate::error::Result;
use crate::objective::Link;

/// Rows in one task of a pass over all rows. Shorter inputs stay on the calling thread.
const TASK_ROWS: usize = 16_384;

#[derive(Clone, Copy)]
pub(crate) struct Cpu {
    pub isa: Isa,
}

fn pace() -> Pace {
    let threads = rayon::current_num_threads();
    Pace { leaves: 4 * threads - 3, rows: 2 * TASK_ROWS * threads, share: 0.15 }
}

impl Backend for Cpu {
    fn host_bytes(&self, problem: &Problem) -> usize {
        let per_row = 2 * problem.layout.row_bytes + 8 + 16 * problem.target.outputs;
        problem.rows * per_row + problem.slots(pace()) * problem.layout.bins * 24
    }

    fn trainer(&self, problem: Arc<Problem>, chunks: &mut [Staged]) -> Result<Box<dyn Trainer>> {
        Ok(Box::new(trainer::CpuTrainer::new(self.isa, problem, chunks)))
    }

    fn predict(&self, model: &Runnable, columns: &[(&Column, &Binner)], rows: usize, link: Link) -> Result<Vec<f64>> {
        Ok(predict::predict(self.isa, model, columns, rows, link))
    }
}
