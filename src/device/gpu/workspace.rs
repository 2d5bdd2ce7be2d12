//! Everything that a training keeps on the device, allocated up front so that a job that does not fit fails at once.

use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;

use super::OnGpu;
use super::binning::{Contents, Destination, Recipes};
use super::geometry::Geometry;
use super::lane::{ALIGNMENT, Lane, Packing, launch};
use super::memory::Buffer;
use super::runtime::{Grid, Kernel};
use crate::data::Layout;
use crate::device::{Bounds, Permit, Problem, Rules, Shape, Split, Staged};
use crate::error::{Error, Result};
use crate::model::Child;
use crate::objective::Loss;
use crate::objective::fixed::{Magnitudes, Sums};
use crate::team::DIGITS;

/// In a table of fewer, those that the scan has not sent go one by one, through one buffer.
const MANY_BATCHES: usize = 32;

/// A grown tree, as `leaf_sums` in `kernels/leaves.h` walks it.
#[derive(Default)]
pub(super) struct Walk {
    pub forks: Vec<Fork>,
    pub sets: Vec<Split>,
}

/// `Fork` in `kernels/leaves.h` is its twin.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Fork {
    /// The feature's offset in a row, above three flags: it takes two bytes, a set splits it, missing values go left.
    offset_and_flags: u32,
    /// The last bin that goes left, or an index into `Walk::sets`.
    operand: u32,
    children: [Child; 2],
}

impl Walk {
    pub fn new(layout: &Layout, shape: &Shape) -> Self {
        let mut walk = Self::default();
        for (split, children) in &shape.branches {
            let (feature, is_set) = (&layout.features[split.feature as usize], split.set_len > 0);
            let flags = u32::from(feature.width == 2) << 2 | u32::from(is_set) << 1 | split.missing_left;
            let operand = if is_set { walk.sets.len() as u32 } else { split.bin };
            walk.forks.push(Fork { offset_and_flags: feature.offset << 3 | flags, operand, children: *children });
            walk.sets.extend(is_set.then_some(*split));
        }
        walk
    }
}

/// `Job` in `kernels/common.h` is its twin.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Job {
    pub split: Split,
    pub bounds: [Bounds; 2],
    /// Those of the split's feature.
    pub offset: u32,
    pub width: u32,
    pub start: u32,
    pub rows: u32,
    /// Which half of the row order holds the rows.
    pub buffer: u32,
    pub is_root: u32,
    pub slots: [u32; 2],
    pub counts: [u32; 2],
    /// In the partition launch.
    pub first_block: u32,
    pub padding: u32,
}

impl Job {
    /// `smaller_child` in `kernels/common.h` is its twin.
    pub fn smaller_child(&self) -> usize {
        usize::from(self.is_root == 0 && self.counts[1] < self.counts[0])
    }

    /// How many it makes.
    pub fn nodes(&self) -> usize {
        if self.is_root == 0 { 2 } else { 1 }
    }

    /// The start and length of a side's rows, once they are counted.
    pub fn child(&self, side: usize) -> [u32; 2] {
        [self.start + side as u32 * self.counts[0], self.counts[side]]
    }
}

pub(super) struct Workspace {
    pub columns: Buffer,
    pub matrix: Buffer,
    pub labels: Buffer,
    pub weights: Option<Buffer>,
    pub init_scores: Option<Buffer>,
    pub identities: Option<Buffer>,
    pub scores: Buffer,
    pub derivatives: Buffer,
    /// Two halves, which nodes of even and odd depth take turns with.
    pub order: Buffer,
    pub leaf_of_row: Buffer,
    pub slots: Buffer,
    pub fresh: Buffer,
    pub candidates: Buffer,
    pub features: Buffer,
    pub words: Buffer,
    pub bands: [Buffer; 2],
    /// What the loss needs besides labels and weights, and where each part of that starts.
    pub loss: Buffer,
    pub loss_offsets: Vec<u64>,
    /// For ranking, three doubles for each row.
    pub pulls: Buffer,
    /// What the host says in a step, and what the device answers.
    pub request: Buffer,
    pub reply: Buffer,
}

impl Workspace {
    pub fn new(
        device: &OnGpu,
        lane: &mut Lane,
        problem: &Problem,
        geometry: &Geometry,
        chunks: &mut [Staged],
    ) -> Result<Self> {
        // One thread cannot fill the bus. Half of the memory stays free, for this job and those beside it.
        if chunks.len() >= MANY_BATCHES {
            let sparing = OnGpu { memory_limit: device.memory_limit / 2, ..*device };
            let unsent = chunks.par_iter_mut().filter(|it| it.parcel.is_none() && !it.chunk.features.is_spilled());
            unsent.for_each(|staged| staged.parcel = sparing.send_ahead(&staged.chunk));
        }
        let filled = Self::fill(device, lane, problem, geometry, chunks);
        let sent_ahead = chunks.iter_mut().filter_map(|staged| staged.parcel.take()).count();
        match filled {
            // The raw batches may be what is in the way. They can also go one at a time, through one buffer.
            Err(Error::OutOfMemory(_)) if sent_ahead > 0 => Self::fill(device, lane, problem, geometry, chunks),
            filled => filled,
        }
    }

    /// Where a growing tree keeps its stamps, and the words from one to the next. Each is the last of its words.
    pub fn stamps(&self, layout: &Layout) -> (&Buffer, u32) {
        match layout.used_bytes < layout.row_bytes {
            true => (&self.matrix, layout.row_bytes as u32 / 4),
            false => (&self.leaf_of_row, 1),
        }
    }

    fn fill(
        device: &OnGpu,
        lane: &mut Lane,
        problem: &Problem,
        geometry: &Geometry,
        chunks: &[Staged],
    ) -> Result<Self> {
        let Problem { rows, layout, target, .. } = problem;
        let destinations = layout.features.iter().zip(&problem.binners);
        let destinations = destinations.map(|(it, binner)| Destination { binner, offset: it.offset, width: it.width });
        let mut recipes = Recipes::new(destinations.collect(), 0);
        let mut inbox_bytes = 0;
        let mut batches = Vec::new();
        for Staged { chunk, parcel } in chunks {
            let columns = chunk.features.all()?;
            let contents = Contents::new(&columns);
            let (packing, places) = contents.pack();
            inbox_bytes = inbox_bytes.max(if parcel.is_some() { 0 } else { packing.bytes });
            let start = parcel.as_ref().map_or(0, |parcel| parcel.start);
            let sources =
                layout.features.iter().map(|it| it.source as usize).map(|at| (&columns[at], places[at].after(start)));
            batches.push(recipes.add(chunk.rows, sources));
        }

        let (outputs, features) = (target.outputs, layout.features.len());
        let jobs = device.pace(problem).leaves.min(problem.max_leaves);
        let histogram_bytes = layout.bins * size_of::<Sums>();
        let request_bytes =
            (jobs * (size_of::<Job>() + 2 * features * size_of::<Permit>()) + size_of::<Rules>() + 2 * ALIGNMENT)
                .max(problem.max_leaves * (size_of::<Fork>() + size_of::<Split>()))
                .max(outputs * size_of::<f64>());
        let reply_bytes = (2 * jobs * size_of::<Split>())
            .max(problem.max_leaves.max(outputs + 1) * size_of::<Sums>())
            .max(2 * outputs * size_of::<Magnitudes>())
            .max(problem.loss.quantile().map_or(0, |_| 2 * problem.max_leaves * DIGITS * size_of::<Sums>()));
        let mut loss = Packing::default();
        let loss_offsets = match &problem.loss {
            Loss::Logistic { outputs, .. } => vec![loss.add(outputs)],
            Loss::Ranking(it) => {
                vec![loss.add(&it.members), loss.add(&it.starts), loss.add(&it.gains), loss.add(&it.discounts)]
            }
            Loss::Pointwise(_) | Loss::Softmax => Vec::new(),
        };
        let constants = [
            Packing::of(target.labels.bytes()),
            Packing::of(target.weights.as_deref().unwrap_or_default()),
            Packing::of(target.init_scores.as_deref().unwrap_or_default()),
            Packing::of(&problem.identities),
            Packing::of(&layout.features),
            Packing::of(&geometry.words),
            Packing::of(&geometry.bands[0]),
            Packing::of(&geometry.bands[1]),
            loss,
            Packing::of(&recipes.bytes),
        ];
        let working = [
            inbox_bytes,
            rows * layout.used_bytes,
            rows * layout.row_bytes,
            rows * outputs * size_of::<f64>(),
            rows * outputs * size_of::<f32>() * (1 + usize::from(problem.stores_hessians())),
            2 * rows * size_of::<u32>(),
            rows * size_of::<u32>(),
            problem.slots(device.pace(problem)) * histogram_bytes,
            jobs * histogram_bytes,
            2 * jobs * features * size_of::<Split>(),
            request_bytes,
            reply_bytes,
            if matches!(problem.loss, Loss::Ranking(_)) { rows * 3 * size_of::<f64>() } else { 0 },
        ];
        let size = |index: usize| constants.get(index).map_or_else(|| working[index - constants.len()], |it| it.bytes);
        let buffers: [Buffer; 23] = device.allocate(std::array::from_fn(size))?;
        constants.iter().zip(&buffers).try_for_each(|(packing, buffer)| lane.write(buffer, packing))?;
        let [labels, weights, init_scores, identities, features, words, narrow, wide, loss, rules, rest @ ..] = buffers;
        let [inbox, columns, matrix, scores, derivatives, order, leaf_of_row, slots, fresh, rest @ ..] = rest;
        let [candidates, request, reply, pulls] = rest;

        let mut first_row = 0;
        for (Staged { chunk, parcel }, batch) in chunks.iter().zip(batches) {
            match parcel {
                Some(parcel) => parcel.await_arrival()?,
                None => lane.write(&inbox, &Contents::new(&chunk.features.all()?).pack().0)?,
            }
            let values = parcel.as_ref().map_or(&inbox, |parcel| &parcel.buffer);
            recipes.run(lane, batch, [values, &rules, &columns], first_row, *rows)?;
            first_row += chunk.rows;
        }
        let row_words = geometry.words.len();
        let grid = Grid::of((rows * row_words).div_ceil(2048));
        launch!(lane, Kernel::Transpose, grid, &columns, &words, row_words as u32, *rows as u64, &matrix)?;
        lane.clear(&fresh, jobs * histogram_bytes)?;
        Ok(Self {
            columns,
            matrix,
            labels,
            weights: target.weights.is_some().then_some(weights),
            init_scores: target.init_scores.is_some().then_some(init_scores),
            identities: (!problem.identities.is_empty()).then_some(identities),
            scores,
            derivatives,
            order,
            leaf_of_row,
            slots,
            fresh,
            candidates,
            features,
            words,
            bands: [narrow, wide],
            loss,
            loss_offsets: loss_offsets.into_iter().map(|offset| offset as u64).collect(),
            pulls,
            request,
            reply,
        })
    }
}
