//! The two steps of scoring with split columns. `kernels/decisions.h` has their twins.

use super::Cpu;
use super::bin::bin_column;
use crate::device::{Decisions, Held, Holder, Runnable};
use crate::error::Result;
use crate::objective::Link;

impl Holder for Cpu {
    fn decide(&self, Runnable { forest, .. }: &Runnable, inputs: &[Held], rows: usize) -> Result<Decisions> {
        let mut bins = vec![Vec::new(); forest.inputs.len()];
        for &(input, column, binner) in inputs {
            bins[input].resize(rows, 0);
            bin_column(self.isa, column, binner, &mut bins[input]);
        }
        let mut decided = Decisions::none(forest, rows);
        let (width, mut lefts, mut presents) = (decided.width, vec![0_u32; rows], vec![0_u32; rows]);
        for (word, nodes) in forest.nodes.chunks(32).enumerate() {
            self.isa.run(
                #[inline(always)]
                || {
                    for (bit, node) in nodes.iter().enumerate() {
                        for ((left, present), &bin) in lefts.iter_mut().zip(&mut presents).zip(&bins[node.input()]) {
                            let goes_left = match node.is_categorical() {
                                true => forest.goes_left(node, bin),
                                false => u32::from(bin) <= node.operand,
                            };
                            *left |= u32::from(goes_left) << bit;
                            *present |= u32::from(bin != 0) << bit;
                        }
                    }
                },
            );
            for ((row, left), present) in decided.rows_mut().zip(&mut lefts).zip(&mut presents) {
                (row[word], row[width + word]) = (*left & *present, !*present);
                (*left, *present) = (0, 0);
            }
        }
        Ok(decided)
    }

    fn predict_decided(&self, Runnable { forest, .. }: &Runnable, decided: &Decisions, link: Link) -> Result<Vec<f64>> {
        let outputs = forest.intercepts.len();
        let mut margins = forest.intercepts.repeat(decided.rows().len());
        for (margins, row) in margins.chunks_mut(outputs).zip(decided.rows()) {
            let (decisions, missing) = row.split_at(decided.width);
            for root in &forest.roots {
                let mut at = root.start;
                while !at.is_leaf() {
                    let (node, word, bit) = (&forest.nodes[at.index()], at.index() / 32, at.index() % 32);
                    let left = if missing[word] >> bit & 1 != 0 {
                        node.missing_left()
                    } else {
                        decisions[word] >> bit & 1 != 0
                    };
                    at = node.children[usize::from(!left)];
                }
                margins[root.output as usize] += forest.leaves[at.index()];
            }
            link.apply(margins);
        }
        Ok(margins)
    }
}
