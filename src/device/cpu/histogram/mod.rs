//! Gradient histograms.
//!
//! Rows are added into scratch cells. A flush turns those into running totals along each feature, which subtract as
//! well as plain sums do, and let the split search look at all thresholds independently.

mod by_column;
mod bytes;
mod cell;
mod derivatives;
mod pass;
mod picks;
mod selection;
mod shorts;
mod sparse;
mod stamp;
mod stamping_root;
mod supply;
mod totals;

use self::by_column::ColumnAdder;
use self::bytes::{Adder, STRIPS, Strip};
use self::cell::WideCell;
pub(super) use self::cell::{ByteCells, Cell};
pub(super) use self::derivatives::Derivatives;
use self::derivatives::consecutive;
pub(super) use self::selection::{Section, Selection};
use self::shorts::{ShortAdder, ShortStrip};
use self::sparse::add_sparse;
pub(super) use self::stamp::{Sheets, Stamping};
use self::stamping_root::add_and_stamp;
pub(super) use self::supply::Supply;
use self::supply::Tiles;
pub(super) use self::totals::Histogram;
use super::Isa;
use super::columns::Bins;
use super::panel::Panel;
use crate::data::BinnedFeature;

/// Rows whose derivatives are gathered at once, and that each block of features then visits in turn.
const TILE: usize = 1_024;

/// Cells for one thread. They are all zero between builds.
#[derive(Default)]
pub(super) struct Scratch {
    narrow: Cells<i64>,
    wide: Cells<WideCell>,
    listed: Vec<u32>,
}

#[derive(Default)]
struct Cells<C> {
    /// For each byte of a row's one-byte features.
    of_bytes: Vec<ByteCells<C>>,
    of_bundles: Vec<ByteCells<C>>,
    /// For two-byte and sparse features, at the bins' places in the histogram.
    of_others: Vec<C>,
    tile: Vec<C>,
    strips: Vec<Strip>,
    short_strips: Vec<ShortStrip>,
}

/// What a tree's histograms are made from.
pub(super) struct Source<'a, 's> {
    pub isa: Isa,
    pub panel: &'a Panel,
    pub section: &'a Section,
    /// The table's, if it has them.
    pub columns: &'a [Bins],
    pub derivatives: Derivatives<'a>,
    /// Whether the histogram is to be packed.
    pub packs: bool,
    /// For a root that has every row: the panel's rows, to stamp on the way.
    pub sheets: Option<&'a Sheets<'s>>,
}

impl Source<'_, '_> {
    /// Overwrites `histogram` with that of the rows that this thread gets from `supply`.
    pub fn build(&self, supply: &Supply, scratch: &mut Scratch, histogram: &mut Histogram) {
        self.isa.run(
            #[inline(always)]
            || match self.derivatives.scales.wide {
                true => self.build_with(supply, &mut scratch.listed, &mut scratch.wide, histogram),
                false => self.build_with(supply, &mut scratch.listed, &mut scratch.narrow, histogram),
            },
        );
    }

    #[inline(always)]
    fn build_with<C: Cell>(
        &self,
        supply: &Supply,
        room: &mut Vec<u32>,
        cells: &mut Cells<C>,
        histogram: &mut Histogram,
    ) {
        let (layout, has_sparse) = (&self.panel.dense, !self.panel.sparse.is_empty());
        let has_shorts = layout.used_bytes > layout.narrow_bytes;
        grow(&mut cells.of_bytes, layout.narrow_bytes, [C::default(); _]);
        grow(&mut cells.strips, STRIPS, [[0; _]; TILE]);
        let picks = self.section.picks.as_ref();
        let adds = picks.map_or(layout.narrow_bytes, |picks| picks.features);
        let bundles = self.panel.bundles.as_ref().filter(|it| it.suit(supply.share) && it.matrix.byte_features < adds);
        let picks = picks.filter(|_| bundles.is_none());
        let matrix = bundles.map_or(&self.panel.matrix, |bundles| &bundles.matrix);
        grow(&mut cells.of_bundles, bundles.map_or(0, |_| matrix.byte_features), [C::default(); _]);
        let (&Self { isa, columns, derivatives, .. }, features) = (self, &self.section.scattered);
        let by_column = ColumnAdder { isa, columns, features, derivatives };
        let has_columns = bundles.is_none() && supply.share >= TILE && !features.is_empty();
        let is_stamped = matrix.stamped == Some(derivatives.scales);
        let adder = Adder { isa, matrix, picks, is_stamped, derivatives };
        let quartets = &self.section.quartets;
        let shorts = ShortAdder { isa, matrix: &self.panel.matrix, quartets, derivatives };
        grow(&mut cells.short_strips, quartets.len(), [[0; _]; TILE]);
        grow(&mut cells.of_others, if has_shorts || has_sparse { layout.bins } else { 0 }, C::default());
        grow(&mut cells.tile, TILE, C::default());
        let planes = histogram.reshape(self.section.bins, if self.packs { 1 } else { C::PLANES });
        let (mut tiles, mut is_first_run) = (Tiles::new(self.isa, supply, room), true);
        if self.sheets.is_none() {
            adder.prepare(tiles.ahead());
        }
        if tiles.ahead().is_empty() {
            planes.fill(0);
        }
        while !tiles.ahead().is_empty() {
            let mut total = C::default();
            for _ in 0..C::MAX_ROWS / TILE {
                let rows @ [_, ..] = tiles.ahead() else { break };
                let (first_row, length) = (rows[0] as usize, TILE.min(rows.len()));
                let tile = cells.tile.first_chunk_mut().expect("it has been grown");
                let is_by_column = has_columns && consecutive(&rows[..length]).is_some();
                let mut is_filled = is_by_column || !is_stamped;
                if is_filled {
                    derivatives.gather(&rows[..length], &mut tile[..length]);
                }
                let of_matrix = if bundles.is_some() { &mut cells.of_bundles } else { &mut cells.of_bytes };
                match self.sheets.filter(|_| C::PLANES == 2) {
                    Some(sheets) if picks.is_none() => sheets.lend(first_row, &tile[..length], |sheet| {
                        add_and_stamp(isa, (sheet, matrix), tile, derivatives.starting_at(first_row + TILE), of_matrix);
                    }),
                    Some(sheets) => sheets.lend(first_row, &tile[..length], |sheet| {
                        by_column.add(first_row, &tile[..length], of_matrix, sheet.rows);
                        sheet.stamp();
                    }),
                    None if is_by_column => by_column.add(first_row, &tile[..length], of_matrix, &[]),
                    None => is_filled |= adder.add(tiles.window(), tile, &mut cells.strips, of_matrix),
                }
                if !is_filled && (has_sparse || !quartets.is_empty()) {
                    adder.read_stamps(rows, &mut tile[..length]);
                }
                if has_sparse {
                    total = tile[..length].iter().fold(total, |total, &cell| total.plus(cell));
                    add_sparse(isa, self.panel, tiles.window(), tile, &mut cells.of_others);
                }
                shorts.add(rows, &tile[..length], &mut cells.short_strips, &mut cells.of_others);
                tiles.advance();
            }
            if let Some(bundles) = bundles {
                bundles.take_apart(&mut cells.of_bundles, &mut cells.of_bytes);
            }
            if std::mem::take(&mut is_first_run) {
                flush::<C, false>(self, picks.is_some(), total, cells, planes)
            } else {
                flush::<C, true>(self, picks.is_some(), total, cells, planes)
            }
        }
        // A row's padding adds to these, and in another panel they may be a feature's.
        let padded = if picks.is_some() { adds } else { layout.narrow_bytes };
        cells.of_bytes[..padded].iter_mut().rev().take(3).for_each(|cells| cells[0] = C::default());
    }
}

/// Never shrinks, since one scratch serves panels of all sizes.
fn grow<T: Clone>(values: &mut Vec<T>, length: usize, zero: T) {
    values.resize(length.max(values.len()), zero);
}

/// Empties the cells into a histogram's planes, which it adds to or overwrites. `total` is needed for sparse features.
#[inline(always)]
fn flush<C: Cell, const ADD: bool>(
    source: &Source,
    is_picked: bool,
    total: C,
    cells: &mut Cells<C>,
    planes: &mut [i64],
) {
    let (&Source { isa, panel, section, .. }, mut picked) = (source, 0);
    let (gradients, rest) = planes.split_at_mut(section.bins);
    let (hessians, rows) = rest.split_at_mut_checked(section.bins).unwrap_or_default();
    let dense = panel.dense.features.iter().map(|feature| (feature, None));
    let features = dense.chain(panel.sparse.iter().map(|(feature, usual)| (feature, Some(*usual))));
    for ((feature, usual), &place) in features.zip(&section.places) {
        let cells = match (feature.width, usual) {
            (_, None) if place.is_none() && (is_picked || feature.width == 2) => continue,
            (1, None) if is_picked => {
                picked += 1;
                &mut cells.of_bytes[picked - 1][..feature.bins as usize]
            }
            (1, None) => &mut cells.of_bytes[feature.offset as usize][..feature.bins as usize],
            _ => &mut cells.of_others[feature.bin_range()],
        };
        let Some(first_bin) = place else {
            cells.fill(C::default());
            continue;
        };
        let bins = BinnedFeature { first_bin, ..*feature }.bin_range();
        if let Some(usual) = usual {
            cells[usize::from(usual)] = cells.iter().fold(total, |rest, &cell| rest.minus(cell));
        }
        let planes = [&mut *gradients, &mut *hessians, &mut *rows];
        C::drain::<ADD>(isa, cells, planes.map(|plane| plane.get_mut(bins.clone()).unwrap_or_default()));
    }
}

#[cfg(test)]
mod tests {
    use super::stamp::{has_room, read_stamp, write_stamp};
    use super::*;
    use crate::data::{Cuts, Layout, Survey};
    use crate::device::cpu::marks::Marks;
    use crate::device::cpu::rows::Rows;
    use crate::device::cpu::search::Totals;
    use crate::objective::fixed::{NARROW_ROWS, Scales, Sums};

    const ROWS: usize = 150_000;

    fn check(bins: impl Iterator<Item = usize>, is_sparse: impl Fn(usize) -> bool) -> Vec<Panel> {
        check_rows(&with_gaps(ROWS), bins, is_sparse)
    }

    fn with_gaps(count: usize) -> Vec<u32> {
        (0..count as u32).filter(|row| row % 16 != 3).collect()
    }

    fn plain_sums(layout: &Layout, columns: &[Bins], rows: &[u32], pairs: &[[f32; 2]]) -> Vec<Sums> {
        let mut sums = vec![Sums::default(); layout.bins];
        for (feature, column) in layout.features.iter().zip(columns) {
            for row in rows.iter().map(|&row| row as usize) {
                let gradient = (f64::from(pairs[row][0]) * 32768.0).round_ties_even() as i64;
                let sum = &mut sums[feature.first_bin as usize + usize::from(column.get(row))];
                *sum = *sum + Sums { gradient, hessian: 65536, rows: 1 };
            }
            feature.bin_range().skip(1).for_each(|bin| sums[bin] = sums[bin] + sums[bin - 1]);
        }
        sums
    }

    fn running_sums(histogram: &Histogram, features: &[BinnedFeature], wide: bool) -> Vec<Sums> {
        let (mut totals, mut sums) = (histogram.totals(), Vec::new());
        for feature in features {
            let feature = BinnedFeature { first_bin: feature.first_bin - features[0].first_bin, ..*feature };
            let ([gradients, hessians, counts], _) = totals.running(0, &feature, [0; 2]);
            sums.extend((0..feature.bins as usize).map(|bin| Sums {
                gradient: gradients[bin],
                hessian: hessians[bin],
                rows: if wide { counts[bin] } else { 0 },
            }));
        }
        sums
    }

    /// Returns the panels, once their histograms have matched plain sums.
    fn check_rows(rows: &[u32], bins: impl Iterator<Item = usize>, is_sparse: impl Fn(usize) -> bool) -> Vec<Panel> {
        let mut random = fastrand::Rng::with_seed(2);
        let surveys: Vec<_> =
            bins.map(|bins| Survey { cuts: Cuts::Float(vec![0.0; bins - 2]), varies: true }).collect();
        let layout = Layout::new(&surveys);
        let count = rows[rows.len() - 1] as usize + 1;
        let mut columns = Vec::new();
        for (index, feature) in layout.features.iter().enumerate() {
            let usual = random.u16(..feature.bins as u16);
            // Some rows have every sparse feature, and so lists that take several copies.
            let bin = |row| match is_sparse(index) && row % 97 != 0 && random.u8(..10) != 0 {
                true => usual,
                false => random.u16(index as u16 % 2..feature.bins as u16),
            };
            let column: Vec<_> = (0..count).map(bin).collect();
            columns.push(match feature.width {
                1 => Bins::Bytes(column.into_iter().map(|bin| bin as u8).collect()),
                _ => Bins::Shorts(column.into()),
            });
        }
        let mut panels = Panel::all(&layout, &columns, count);
        let (mut scratch, mut histogram, mut marks) = (Scratch::default(), Histogram::default(), Marks::default());
        marks.set(rows, count);
        for (wide, is_stamped) in [(false, false), (true, false), (false, true)] {
            // The largest values that the scales allow, with one sign for over a whole run of rows.
            let greatest = if is_stamped { 32_767.0 / 32_768.0 } else { 1.0 };
            let gradient = |row| if row < 80_000 { -1.0 } else { (2.0 * random.f32()).min(greatest) };
            let pairs: Vec<_> = (0..count).map(gradient).map(|gradient| [gradient, 1.0]).collect();
            let scales = Scales { gradient: 32768.0, hessian: 65536.0, wide };
            let derivatives = Derivatives { values: pairs.as_flattened(), has_hessians: true, scales };
            let expected = plain_sums(&layout, &columns, rows, &pairs);
            let forms = [Rows::Listed(rows), marks.as_rows()];
            let ways = Isa::available().into_iter().flat_map(|isa| forms.map(|rows| (isa, rows)));
            // Both kinds of selection share the scratch, so what either leaves behind shows in the other.
            for ((isa, rows), is_sampled) in ways.flat_map(|way| [(way, true), (way, false)]) {
                let (all, share) = (0..layout.features.len(), if is_sampled { random.f32() } else { 1.0 });
                let chosen = Vec::from_iter(all.filter(|_| random.f32() < share));
                let selection = Selection::new(isa, &layout, &panels, is_sampled.then_some(&chosen));
                let expected = Vec::from_iter(chosen.iter().flat_map(|&it| &expected[layout.features[it].bin_range()]));
                let (mut found, packs) = (Vec::new(), !wide && rows.len() <= NARROW_ROWS && random.bool());
                for section in &selection.sections {
                    let mut build = |panel: &Panel, sheets: Option<&Sheets>| {
                        let source = Source { isa, panel, section, columns: &columns, derivatives, packs, sheets };
                        source.build(&Supply::new(rows, 1), &mut scratch, &mut histogram);
                        running_sums(&histogram, &selection.features[section.features.clone()], wide)
                    };
                    let (panel, mut while_stamping) = (&mut panels[section.panel], None);
                    if is_stamped && has_room(&panel.dense) {
                        let ((mut bytes, span), stride) = (panel.matrix.lend(), panel.matrix.stride);
                        bytes[span.clone()].chunks_mut(stride).for_each(|row| write_stamp(row, 0));
                        let sheets = Sheets::new(&mut bytes[span], stride);
                        panel.matrix.stamped = None;
                        match rows.len() == count && Stamping::of_root(section) != Stamping::Apart {
                            true if panel.bundles.is_none() => while_stamping = Some(build(panel, Some(&sheets))),
                            _ => sheets.stamp_all(isa, derivatives),
                        }
                        assert!(sheets.are_whole());
                        panel.matrix.restore(bytes, Some(scales));
                        let stamps = panel.matrix.bytes().chunks(stride).map(read_stamp::<i64>);
                        let cell = |pair: &[f32; 2]| i64::new((pair[0] * 32768.0).round_ties_even() as i64, 65536);
                        assert!(stamps.take(count).eq(pairs.iter().map(cell)));
                    }
                    let sums = build(panel, None);
                    assert!(while_stamping.is_none_or(|other| other == sums), "{isa:?}");
                    found.extend(sums);
                }
                let expected =
                    expected.into_iter().map(|&sums| Sums { rows: if wide { sums.rows } else { 0 }, ..sums });
                assert!(found.into_iter().eq(expected), "{isa:?}, wide {wide}, packed {packs}");
            }
        }
        panels
    }

    #[test]
    fn matches_plain_sums_at_the_limits_of_a_narrow_cell() {
        let panels = check((0..70).map(|feature| if feature % 12 == 5 { 700 } else { 2 + feature * 4 }), |_| false);
        assert_eq!(panels.len(), 2);
    }

    #[test]
    fn so_do_the_most_rows_that_are_packed() {
        check_rows(&Vec::from_iter(0..NARROW_ROWS as u32), [256, 2, 700, 256].into_iter(), |_| false);
    }

    #[test]
    fn so_do_sparse_features_among_dense_ones() {
        let panels = check((0..150).map(|feature| if feature == 7 { 700 } else { 256 - feature / 3 }), |it| it % 9 > 0);
        assert_eq!(panels.iter().map(|panel| panel.sparse.is_empty()).collect::<Vec<_>>(), [false; 2]);
    }

    #[test]
    fn so_do_rows_of_every_length() {
        for (features, bins) in (4..=64).step_by(4).flat_map(|it| [(it, 256), (it, 100), (it, 24)]) {
            check_rows(&with_gaps(3_000), std::iter::repeat_n(bins, features), |_| false);
        }
    }

    #[test]
    fn so_do_rows_whose_bytes_are_followed_by_shorts() {
        for (bytes, shorts, stride) in [(10, 1, 16), (12, 12, 64), (21, 1, 32), (33, 15, 68), (62, 1, 68)] {
            let bins = [vec![256; bytes], vec![300; shorts]].concat();
            assert_eq!(check_rows(&with_gaps(3_000), bins.into_iter(), |_| false)[0].matrix.stride, stride);
        }
    }

    #[test]
    fn so_do_rows_of_shorts_alone() {
        for features in [1, 2, 3, 4, 7, 32, 33] {
            let panels = check_rows(&with_gaps(3_000), (0..features).map(|feature| 257 + 40 * feature), |_| false);
            assert_eq!(panels.len(), features.div_ceil(32));
        }
    }

    #[test]
    fn so_do_consecutive_rows_that_are_read_by_column() {
        for (features, rows) in [(1, 0..3_000), (6, 77..3_001), (7, 2_999..3_000), (9, 1..70_000), (70, 5..1_100)] {
            let bins = (0..features).map(|feature| if feature == 2 { 700 } else { 256 - feature });
            let panels = check_rows(&Vec::from_iter(rows), bins, |_| false);
            assert!(panels.iter().all(|panel| !panel.scattered.is_empty()));
        }
        let among_sparse = check_rows(&Vec::from_iter(3..3_000), [256; 40].into_iter(), |feature| feature % 8 != 5);
        assert_eq!(among_sparse[0].scattered, [5, 13, 21, 29, 37]);
        assert_eq!(check_rows(&Vec::from_iter(0..3_000), [12; 8].into_iter(), |_| false)[0].scattered, [0; 0]);
    }

    #[test]
    fn so_do_roots_that_stamp_their_rows() {
        for (features, rows) in [(9, 1), (12, 1_025), (28, 70_001), (44, 1_024), (60, 3_000)] {
            let panels = check_rows(&Vec::from_iter(0..rows), std::iter::repeat_n(256, features), |_| false);
            assert!(has_room(&panels[0].dense));
        }
        let among_sparse = check_rows(&Vec::from_iter(0..3_000), [256; 96].into_iter(), |feature| feature % 8 != 5);
        assert!(has_room(&among_sparse[0].dense) && !among_sparse[0].sparse.is_empty());
    }

    #[test]
    fn so_do_features_that_share_a_byte() {
        let bins = [17, 16, 2, 2, 3, 700, 256, 5, 3, 2, 129, 2, 7, 12, 4, 3, 17, 17, 2, 2, 2];
        let bundles = check(bins.into_iter(), |_| false).remove(0).bundles.unwrap();
        assert!(bundles.suit(ROWS / 2) && bundles.matrix.byte_features == 8);
    }
}
