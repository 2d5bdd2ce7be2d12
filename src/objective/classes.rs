//! Each row's class, by its number.

pub(crate) enum RowClasses {
    /// With two classes, a row takes a bit.
    Bits {
        words: Vec<u64>,
        rows: usize,
    },
    Shorts(Vec<u16>),
}

impl RowClasses {
    /// Empty, with room for `rows` of so many `classes`.
    pub fn with_room(classes: usize, rows: usize) -> Self {
        match classes {
            ..=2 => Self::Bits { words: vec![0; rows.div_ceil(64)], rows: 0 },
            _ => Self::Shorts(Vec::with_capacity(rows)),
        }
    }

    pub fn extend(&mut self, more: &[u16]) {
        match self {
            Self::Bits { words, rows } => {
                let (ending_word, rest) = more.split_at(more.len().min(rows.wrapping_neg() % 64));
                for run in [ending_word].into_iter().chain(rest.chunks(64)).filter(|run| !run.is_empty()) {
                    let bits = run.iter().rfold(0, |bits, &class| bits << 1 | u64::from(class));
                    words[*rows / 64] |= bits << (*rows % 64);
                    *rows += run.len();
                }
            }
            Self::Shorts(classes) => classes.extend(more),
        }
    }

    /// Adds each class's rows to its count.
    pub fn count(&self, counts: &mut [u64]) {
        match self {
            Self::Bits { words, rows } => {
                let ones: u64 = words.iter().map(|word| u64::from(word.count_ones())).sum();
                counts.iter_mut().zip([*rows as u64 - ones, ones]).for_each(|(count, more)| *count += more);
            }
            Self::Shorts(classes) => classes.iter().for_each(|&class| counts[usize::from(class)] += 1),
        }
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> u16 {
        match self {
            Self::Bits { words, .. } => (words[row / 64] >> (row % 64) & 1) as u16,
            Self::Shorts(classes) => classes[row],
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = u16> {
        let rows = match self {
            Self::Bits { rows, .. } => *rows,
            Self::Shorts(classes) => classes.len(),
        };
        (0..rows).map(|row| self.get(row))
    }

    /// Those from `first_row` on, as far as they go. It and the length of `numbers` are multiples of 64.
    #[inline(always)]
    pub fn read_as_doubles(&self, first_row: usize, numbers: &mut [f64]) {
        match self {
            Self::Bits { words, .. } => {
                for (numbers, &word) in numbers.as_chunks_mut::<64>().0.iter_mut().zip(&words[first_row / 64..]) {
                    (0..64).for_each(|bit| numbers[bit] = if word & 1 << bit == 0 { 0.0 } else { 1.0 });
                }
            }
            Self::Shorts(classes) => {
                numbers.iter_mut().zip(&classes[first_row..]).for_each(|(number, &class)| *number = class.into());
            }
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Bits { words, .. } => bytemuck::cast_slice(words),
            Self::Shorts(classes) => bytemuck::cast_slice(classes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn either_form_gives_its_classes_back() {
        let mut random = fastrand::Rng::with_seed(3);
        for (rows, count) in [0, 1, 64, 65, 300].into_iter().flat_map(|rows| [(rows, 2), (rows, 3)]) {
            let plain = Vec::from_iter((0..rows).map(|_| random.u16(..count)));
            let mut classes = RowClasses::with_room(count.into(), rows);
            plain.chunks(random.usize(1..150)).for_each(|more| classes.extend(more));
            let mut counts = vec![0; count.into()];
            classes.count(&mut counts);
            let rows_of = |class| plain.iter().filter(|&&own| own == class).count() as u64;
            assert_eq!(counts, Vec::from_iter((0..count).map(rows_of)));
            assert_eq!(classes.bytes().len(), if count == 2 { 8 * plain.len().div_ceil(64) } else { 2 * rows });
            assert_eq!(Vec::from_iter(classes.iter()), plain);
            for (block, expected) in plain.chunks(128).enumerate() {
                let mut numbers = [-1.0; 128];
                classes.read_as_doubles(128 * block, &mut numbers);
                assert!(expected.iter().zip(numbers).all(|(&class, number)| f64::from(class) == number));
            }
        }
    }
}
