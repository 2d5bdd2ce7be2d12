//! Scoring on the device: upload the raw columns, bin them, walk the trees, apply the link.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::OnGpu;
use super::binning::{Contents, Destination, Recipes};
use super::lane::{Lane, Packing, launch};
use super::memory::Buffer;
use super::runtime::{Grid, Kernel};
use crate::data::{Binner, Column};
use crate::device::Runnable;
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

pub(super) fn predict(
    device: &OnGpu,
    model: &Runnable,
    columns: &[(&Column, &Binner)],
    rows: usize,
    link: Link,
) -> Result<Vec<f64>> {
    let mut lane = device.gpu.lease()?;
    let uploaded = upload(device, &mut lane, model)?;
    let contents = Contents::new(columns.iter().map(|(column, _)| *column));
    let (packing, places) = contents.pack();
    let destinations =
        columns.iter().zip(0..).map(|((_, binner), input)| Destination { binner, offset: 2 * input, width: 2 });
    let mut recipes = Recipes::new(destinations.collect());
    let batch = recipes.add(rows, columns.iter().map(|(column, _)| *column).zip(places));

    let (trees, outputs) = (model.forest.roots.len(), model.forest.intercepts.len());
    let sizes = [
        packing.bytes,
        recipes.bytes.len(),
        rows * columns.len() * size_of::<u16>(),
        rows * outputs * size_of::<f64>(),
    ];
    let [values, rules, bins, results] = device.allocate(sizes)?;
    lane.write(&values, &packing)?;
    lane.write(&rules, &Packing::of(&recipes.bytes))?;
    recipes.run(&mut lane, batch, [&values, &rules, &bins], 0, rows)?;
    let (code, slope): (u32, f64) = match link {
        Link::Sigmoid(slope) => (1, slope),
        Link::Softmax => (2, 0.0),
        Link::Exp => (3, 0.0),
        _ => (0, 0.0),
    };
    let [roots, nodes, leaves, sets, linear, terms] = uploaded.offsets;
    let linear = if model.forest.linear.is_empty() { 0 } else { linear };
    #[rustfmt::skip]
    launch!(lane, Kernel::Predict, Grid::of(rows.div_ceil(BLOCK_ROWS)),
        &uploaded.buffer, roots, nodes, leaves, sets, linear, terms, trees as u32, outputs as u32,
        &values, &rules, batch.first_recipe as u64, &bins, rows as u32, code, slope, &results)?;
    let mut results = lane.read(&results, rows * outputs)?;
    // The kernel lacks the links that only imported models have.
    if code == 0 && link != Link::Identity {
        results.chunks_mut(outputs).for_each(|margins| link.apply(margins));
    }
    Ok(results)
}
