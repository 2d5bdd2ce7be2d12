//! Scoring on the device: upload the raw columns, bin them, walk the trees, apply the link.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::OnGpu;
use super::binning::{Contents, Destination, Recipes};
use super::geometry::ABSENT;
use super::lane::{ALIGNMENT, Lane, Packing, launch};
use super::memory::Buffer;
use super::runtime::{GROUP, Grid, Kernel};
use crate::data::{Binner, Column};
use crate::device::{Decisions, Held, Holder, Predictor, Runnable};
use crate::error::Result;
use crate::objective::Link;

/// `BLOCK_ROWS` in `kernels/predict.h`.
const BLOCK_ROWS: usize = 32;

pub(super) struct Uploaded {
    buffer: Buffer,
    /// Of the roots, nodes, leaves, sets, linear leaves and terms.
    offsets: [u64; 6],
}

fn upload(device: &OnGpu, lane: &mut Lane, model: &Runnable) -> Result<Arc<Uploaded>> {
    if let Some(uploaded) = device.gpu.models.lock().get(&model.id) {
        return Ok(uploaded);
    }
    let forest = &model.forest;
    let mut packing = Packing::of(&forest.intercepts);
    let offsets = [
        packing.add(&forest.roots),
        packing.add(&forest.nodes),
        packing.add(&forest.leaves),
        packing.add(&forest.sets),
        packing.add(&forest.linear),
        packing.add(&forest.terms),
    ];
    let [buffer] = device.allocate([packing.bytes])?;
    // Partitions meet a new model at the same moment. One uploads it under the lock, and the others then find it.
    let mut models = device.gpu.models.lock();
    if let Some(uploaded) = models.get(&model.id) {
        return Ok(uploaded);
    }
    lane.write(&buffer, &packing)?;
    lane.finish()?;
    device.gpu.counters.model_uploads.fetch_add(1, Relaxed);
    let uploaded = Arc::new(Uploaded { buffer, offsets: offsets.map(|offset| offset as u64) });
    models.insert(model.id, Arc::clone(&uploaded), packing.bytes);
    Ok(uploaded)
}

/// A batch on the device, and room for what is made of it.
struct Binned {
    /// The values, then the rules and recipes.
    parcel: Buffer,
    first_recipe: u64,
    /// Column-major.
    bins: Buffer,
    results: Buffer,
}

fn bin(
    device: &OnGpu,
    lane: &mut Lane,
    columns: &[(&Column, &Binner)],
    rows: usize,
    result_bytes: usize,
) -> Result<Binned> {
    let contents = Contents::new(columns.iter().map(|(column, _)| *column));
    let (mut packing, places) = contents.pack();
    let destinations =
        columns.iter().zip(0..).map(|((_, binner), input)| Destination { binner, offset: 2 * input, width: 2 });
    let mut recipes = Recipes::new(destinations.collect(), packing.bytes.next_multiple_of(ALIGNMENT));
    let batch = recipes.add(rows, columns.iter().map(|(column, _)| *column).zip(places));
    // In one copy, since threads take turns in the driver.
    packing.add(&recipes.bytes);
    let sizes = [packing.bytes, rows * columns.len() * size_of::<u16>(), result_bytes];
    let [parcel, bins, results] = device.allocate(sizes)?;
    lane.write(&parcel, &packing)?;
    recipes.run(lane, batch, [&parcel, &parcel, &bins], 0, rows)?;
    Ok(Binned { parcel, first_recipe: batch.first_recipe as u64, bins, results })
}

/// As `apply_link` in `kernels/predict.h` takes it. That lacks the links that only imported models have.
fn link_code(link: Link) -> (u32, f64) {
    match link {
        Link::Sigmoid(slope) => (1, slope),
        Link::Softmax => (2, 0.0),
        Link::Exp => (3, 0.0),
        _ => (0, 0.0),
    }
}

fn read_predictions(lane: &mut Lane, results: &Buffer, rows: usize, outputs: usize, link: Link) -> Result<Vec<f64>> {
    let mut results = lane.read(results, rows * outputs)?;
    if link_code(link).0 == 0 && link != Link::Identity {
        results.chunks_mut(outputs).for_each(|margins| link.apply(margins));
    }
    Ok(results)
}

impl Predictor for OnGpu {
    fn predict(&self, model: &Runnable, columns: &[(&Column, &Binner)], rows: usize, link: Link) -> Result<Vec<f64>> {
        let mut lane = self.gpu.lease()?;
        let uploaded = upload(self, &mut lane, model)?;
        let (trees, outputs) = (model.forest.roots.len(), model.forest.intercepts.len());
        let Binned { parcel, first_recipe, bins, results } =
            bin(self, &mut lane, columns, rows, rows * outputs * size_of::<f64>())?;
        let ([roots, nodes, leaves, sets, linear, terms], (code, slope)) = (uploaded.offsets, link_code(link));
        let linear = if model.forest.linear.is_empty() { 0 } else { linear };
        #[rustfmt::skip]
        launch!(lane, Kernel::Predict, Grid::of(rows.div_ceil(BLOCK_ROWS)),
            &uploaded.buffer, roots, nodes, leaves, sets, linear, terms, trees as u32, outputs as u32,
            &parcel, first_recipe, &bins, columns.len() as u32, rows as u32, code, slope, &results)?;
        read_predictions(&mut lane, &results, rows, outputs, link)
    }
}

impl Holder for OnGpu {
    fn decide(&self, model: &Runnable, inputs: &[Held], rows: usize) -> Result<Decisions> {
        if inputs.is_empty() {
            return Ok(Decisions::none(&model.forest, rows));
        }
        let mut lane = self.gpu.lease()?;
        let uploaded = upload(self, &mut lane, model)?;
        let mut places = vec![ABSENT; model.forest.inputs.len()];
        inputs.iter().zip(0..).for_each(|(held, place)| places[held.0] = place);
        let [places_buffer] = self.allocate([size_of_val(&places[..])])?;
        lane.write(&places_buffer, &Packing::of(&places))?;
        let columns: Vec<_> = inputs.iter().map(|&(_, column, binner)| (column, binner)).collect();
        let width = Decisions::width_for(&model.forest);
        let Binned { bins, results, .. } = bin(self, &mut lane, &columns, rows, rows * 2 * width * size_of::<u32>())?;
        let [_, nodes, _, sets, ..] = uploaded.offsets;
        #[rustfmt::skip]
        launch!(lane, Kernel::Decide, Grid::of(rows.div_ceil(GROUP) * width),
            &uploaded.buffer, nodes, sets, model.forest.nodes.len() as u32, &places_buffer, &bins, rows as u32,
            width as u32, &results)?;
        Ok(Decisions { words: lane.read(&results, rows * 2 * width)?, width })
    }

    fn predict_decided(&self, model: &Runnable, decided: &Decisions, link: Link) -> Result<Vec<f64>> {
        let mut lane = self.gpu.lease()?;
        let uploaded = upload(self, &mut lane, model)?;
        let (rows, trees, outputs) = (decided.rows().len(), model.forest.roots.len(), model.forest.intercepts.len());
        let [bits, results] = self.allocate([size_of_val(&decided.words[..]), rows * outputs * size_of::<f64>()])?;
        lane.write(&bits, &Packing::of(&decided.words))?;
        let ([roots, nodes, leaves, ..], (code, slope)) = (uploaded.offsets, link_code(link));
        #[rustfmt::skip]
        launch!(lane, Kernel::PredictDecided, Grid::of(rows.div_ceil(GROUP)),
            &uploaded.buffer, roots, nodes, leaves, trees as u32, outputs as u32, &bits, rows as u32,
            decided.width as u32, code, slope, &results)?;
        read_predictions(&mut lane, &results, rows, outputs, link)
    }
}
