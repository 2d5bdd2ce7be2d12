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

    pub fn extend(&mut self, more: impl IntoIterator<Item = u16>) {
        match self {
            Self::Bits { words, rows } => {
                for class in more {
                    words[*rows / 64] |= u64::from(class) << (*rows % 64);
                    *rows += 1;
                }
            }
            Self::Shorts(classes) => classes.extend(more),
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

    pub fn memory_size(&self) -> usize {
        match self {
            Self::Bits { words, .. } => size_of_val(&words[..]),
            Self::Shorts(classes) => size_of_val(&classes[..]),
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
            plain.chunks(50).for_each(|more| classes.extend(more.iter().copied()));
            assert_eq!(classes.memory_size(), if count == 2 { 8 * plain.len().div_ceil(64) } else { 2 * rows });
            assert_eq!(Vec::from_iter(classes.iter()), plain);
            for (block, expected) in plain.chunks(128).enumerate() {
                let mut numbers = [-1.0; 128];
                classes.read_as_doubles(128 * block, &mut numbers);
                assert!(expected.iter().zip(numbers).all(|(&class, number)| f64::from(class) == number));
            }
        }
    }
}
