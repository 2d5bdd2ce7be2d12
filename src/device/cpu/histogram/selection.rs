//! The features that one tree's histograms cover, which are those that it may split on.

use std::ops::Range;

use super::picks::Picks;
use super::shorts::Quartet;
use crate::data::{BinnedFeature, Layout};
use crate::device::cpu::Isa;
use crate::device::cpu::panel::Panel;

#[derive(Default)]
pub(in super::super) struct Selection {
    /// All of the layout's. One that is left out has no bins, and the bins of the others close up.
    pub features: Vec<BinnedFeature>,
    /// One for each panel that has any of the others.
    pub sections: Vec<Section>,
}

/// What a selection takes of one panel, and so what a `Histogram` holds.
pub(in super::super) struct Section {
    pub panel: usize,
    /// The first of these is selected.
    pub features: Range<usize>,
    pub bins: usize,
    pub cells_per_row: usize,
    /// For the panel's dense features and then its sparse ones, the first bin in the histogram, if it is selected.
    pub(super) places: Vec<Option<u32>>,
    /// Absent if it is faster to add every one-byte feature.
    pub(super) picks: Option<Picks>,
    /// Those of `Panel::scattered` that are added.
    pub(super) scattered: Vec<usize>,
    /// The selected two-byte features.
    pub(super) quartets: Vec<Quartet>,
}

impl Selection {
    /// Takes all features unless some are `chosen`.
    pub fn new(isa: Isa, layout: &Layout, panels: &[Panel], chosen: Option<&[usize]>) -> Self {
        let mut is_selected = vec![chosen.is_none(); layout.features.len()];
        chosen.into_iter().flatten().for_each(|&feature| is_selected[feature] = true);
        let (mut features, mut next_bin) = (layout.features.clone(), 0);
        for (feature, is_selected) in features.iter_mut().zip(is_selected) {
            (feature.first_bin, feature.bins) = (next_bin, if is_selected { feature.bins } else { 0 });
            next_bin += feature.bins;
        }
        let sections = (0..panels.len()).filter_map(|panel| Section::new(isa, panels, panel, &features)).collect();
        Self { features, sections }
    }
}

impl Section {
    fn new(isa: Isa, panels: &[Panel], index: usize, selected: &[BinnedFeature]) -> Option<Self> {
        let panel = &panels[index];
        let features = panel.features.clone().find(|&feature| selected[feature].bins > 0)?..panel.features.end;
        let own = &selected[features.clone()];
        let place = |feature: &BinnedFeature| {
            let found = own[own.binary_search_by_key(&feature.source, |it| it.source).ok()?];
            (found.bins > 0).then(|| found.first_bin - own[0].first_bin)
        };
        let dense = &panel.dense.features;
        let places: Vec<_> = dense.iter().chain(panel.sparse.iter().map(|(feature, _)| feature)).map(place).collect();
        let kept = || dense.iter().zip(&places).filter_map(|(feature, place)| place.and(Some(feature)));
        let offsets: Vec<_> = kept().filter(|feature| feature.width == 1).map(|feature| feature.offset as u8).collect();
        let picks = Picks::new(isa, &offsets, panel.matrix.byte_features);
        let mut scattered = panel.scattered.clone();
        scattered.retain(|&feature| picks.is_none() || selected[feature].bins > 0);
        let quartets = Quartet::all(kept().filter(|feature| feature.width == 2).copied());
        let unread = if picks.is_some() { dense.len() - kept().count() } else { 0 };
        let bins = own.iter().map(|feature| feature.bins as usize).sum();
        let cells_per_row = panel.cells_per_row() - unread;
        Some(Self { panel: index, features, bins, cells_per_row, places, picks, scattered, quartets })
    }
}
