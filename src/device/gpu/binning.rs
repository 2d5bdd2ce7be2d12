//! Packing columns for the device, and telling the `bin` kernel how to read them.

use bytemuck::{Pod, Zeroable};

use super::lane::{Lane, Packing, launch};
use super::memory::Buffer;
use super::runtime::{GROUP, Grid, Kernel};
use crate::data::{Binner, Column, Values};
use crate::error::Result;

/// Where a column's values and validity bits lie in a buffer.
#[derive(Clone, Copy)]
pub(super) struct Place {
    values: usize,
    validity: Option<usize>,
}

impl Place {
    /// For contents that do not start their buffer.
    pub fn after(self, start: usize) -> Self {
        Self { values: start + self.values, validity: self.validity.map(|validity| start + validity) }
    }
}

/// Some columns, laid end to end just as Arrow holds them.
pub(super) struct Contents<'a> {
    columns: Vec<&'a Column>,
    /// Shifted to start on a byte, which only a sliced array's need.
    validity: Vec<Option<arrow::buffer::Buffer>>,
}

impl<'a> Contents<'a> {
    pub fn new(columns: impl IntoIterator<Item = &'a Column>) -> Self {
        let columns: Vec<_> = columns.into_iter().collect();
        let validity = columns.iter().map(|column| column.nulls.as_ref().map(|nulls| nulls.inner().sliced())).collect();
        Self { columns, validity }
    }

    pub fn pack(&self) -> (Packing<'_>, Vec<Place>) {
        let mut packing = Packing::default();
        let places = self.columns.iter().zip(&self.validity).map(|(column, validity)| Place {
            values: packing.add(column.bytes()),
            validity: validity.as_ref().map(|bits| packing.add(bits.as_slice())),
        });
        let places = places.collect();
        (packing, places)
    }
}

/// `Recipe` in `kernels/bin.h` is its twin.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Recipe {
    values: u64,
    validity: u64,
    rule: u64,
    has_validity: u32,
    form: u32,
    keys: u32,
    first_bin: u32,
    offset: u32,
    width: u32,
}

/// A feature to bin, and the offset and width of its cells in the output.
pub(super) struct Destination<'a> {
    pub binner: &'a Binner,
    pub offset: u32,
    pub width: u32,
}

/// The rules and recipes for any number of batches, as one upload.
pub(super) struct Recipes<'a> {
    destinations: Vec<Destination<'a>>,
    /// Where each destination's keys are. All batches share them.
    keys_at: Vec<usize>,
    /// Where `bytes` will lie in their buffer.
    start: usize,
    pub bytes: Vec<u8>,
}

/// One batch's part of the `Recipes`.
#[derive(Clone, Copy)]
pub(super) struct Batch {
    pub first_recipe: usize,
    rows: usize,
}

/// Returns where the values will lie, if `bytes` do at `start`.
fn append<T: Pod>(bytes: &mut Vec<u8>, start: usize, values: &[T]) -> usize {
    let offset = bytes.len().next_multiple_of(8);
    bytes.resize(offset, 0);
    bytes.extend_from_slice(bytemuck::cast_slice(values));
    start + offset
}

impl<'a> Recipes<'a> {
    pub fn new(destinations: Vec<Destination<'a>>, start: usize) -> Self {
        let mut bytes = Vec::new();
        let keys_at = destinations.iter().map(|destination| match destination.binner {
            Binner::Keys(edges) => append(&mut bytes, start, &edges.keys),
            _ => 0,
        });
        Self { keys_at: keys_at.collect(), destinations, start, bytes }
    }

    /// `sources` has a column for each destination.
    pub fn add<'c>(&mut self, rows: usize, sources: impl Iterator<Item = (&'c Column, Place)>) -> Batch {
        let mut recipes = Vec::new();
        for (((column, place), destination), &keys_at) in sources.zip(&self.destinations).zip(&self.keys_at) {
            let mut recipe = Recipe {
                values: place.values as u64,
                validity: place.validity.unwrap_or(0) as u64,
                rule: keys_at as u64,
                has_validity: place.validity.is_some().into(),
                form: match column.values {
                    Values::F32(_) => 0,
                    Values::F64(_) => 1,
                    Values::I32(_) => 2,
                    Values::I64(_) => 3,
                    Values::Coded(..) => 4,
                },
                offset: destination.offset,
                width: destination.width,
                ..Recipe::zeroed()
            };
            if let Some(dictionary) = column.dictionary() {
                recipe.rule = append(&mut self.bytes, self.start, &destination.binner.table(dictionary)) as u64;
            } else {
                let edges = destination.binner.edges();
                (recipe.keys, recipe.first_bin) = (edges.keys.len() as u32, edges.first_bin.into());
            }
            recipes.push(recipe);
        }
        Batch { first_recipe: append(&mut self.bytes, self.start, &recipes), rows }
    }

    /// Bins a batch from `first_row` on. The buffers hold its values, `self.bytes` and the column-major output.
    pub fn run(
        &self,
        lane: &mut Lane,
        batch: Batch,
        buffers: [&Buffer; 3],
        first_row: usize,
        all_rows: usize,
    ) -> Result<()> {
        let [parcel, uploaded, columns] = buffers;
        let grid = Grid::of(batch.rows.div_ceil(GROUP) * self.destinations.len());
        let (first_recipe, rows) = (batch.first_recipe as u64, batch.rows as u32);
        launch!(
            lane,
            Kernel::Bin,
            grid,
            parcel,
            uploaded,
            first_recipe,
            rows,
            first_row as u64,
            all_rows as u64,
            columns
        )
    }
}
