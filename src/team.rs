//! The processes that train one model together, each on its own rows.
//!
//! Every member runs the same learner, and so makes the same calls here in the same order. Work that makes such calls
//! is therefore never run side by side: see `Team::grain`. For a team of one, every call is free.

// Without a cluster there are only teams of one, and keeping the rest spares the learner a `cfg`.
#![cfg_attr(not(feature = "distributed"), allow(dead_code))]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use prost::encoding::{decode_varint, encode_varint};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// A longer sum is shared out, so that no one process takes all the traffic.
const NUMBERS_PER_HOST: usize = 16_384;
/// The values that one step of `reach_by_digits` tells apart. `DIGITS` in `kernels/leaves.h` is its twin.
pub(crate) const DIGITS: usize = 16;
/// A least length for rayon's tasks that keeps all items in one, and in order.
pub(crate) const ONE_TASK: usize = usize::MAX / 2;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Agenda {
    Sum,
    /// Everyone hears everyone.
    Share,
    /// Only this seat hears.
    Tell(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Meeting {
    pub number: u64,
    pub seats: usize,
    pub agenda: Agenda,
}

/// One member's part in a meeting.
pub(crate) struct Visit {
    /// The rank of the process that holds the meeting.
    pub host: usize,
    pub meeting: Meeting,
    pub seat: usize,
    pub message: Vec<u8>,
}

pub(crate) trait Network: Send + Sync {
    /// Makes the visits at once, and returns each meeting's conclusion when all its members have come.
    fn meet(&self, visits: Vec<Visit>) -> Result<Vec<Vec<u8>>>;
}

impl Agenda {
    /// `messages` are in order of seat.
    pub fn conclude(self, messages: &[impl AsRef<[u8]>]) -> Result<Vec<u8>> {
        let mut conclusion = Vec::new();
        if self == Self::Sum {
            let mut parts = messages.iter().map(|message| unpack(message.as_ref()));
            let mut totals = parts.next().ok_or_else(out_of_step)??;
            for part in parts {
                let part = Some(part?).filter(|part| part.len() == totals.len()).ok_or_else(out_of_step)?;
                totals.iter_mut().zip(part).for_each(|(total, term)| *total = total.wrapping_add(term));
            }
            return Ok(pack(&totals));
        }
        messages.iter().for_each(|message| conclusion.extend_from_slice(message.as_ref()));
        Ok(conclusion)
    }

    pub fn is_heard_by(self, seat: usize) -> bool {
        !matches!(self, Self::Tell(listener) if listener != seat)
    }
}

pub(crate) fn out_of_step() -> Error {
    Error::Device("the workers are out of step. Check that they all run the same build".into())
}

/// Most sums are running totals, so each is written as a step from the last, and an empty bin takes a byte.
fn pack(numbers: &[i64]) -> Vec<u8> {
    let (mut bytes, mut last) = (Vec::with_capacity(2 * numbers.len()), 0);
    for &number in numbers {
        let step = number.wrapping_sub(std::mem::replace(&mut last, number));
        encode_varint((step << 1 ^ step >> 63) as u64, &mut bytes);
    }
    bytes
}

fn unpack(mut bytes: &[u8]) -> Result<Vec<i64>> {
    let (mut numbers, mut last) = (Vec::new(), 0_i64);
    while !bytes.is_empty() {
        let step = decode_varint(&mut bytes).map_err(|_| out_of_step())?;
        last = last.wrapping_add((step >> 1) as i64 ^ -((step & 1) as i64));
        numbers.push(last);
    }
    Ok(numbers)
}

#[derive(Clone, Default)]
pub(crate) struct Team(Option<Arc<Seating>>);

struct Seating {
    network: Arc<dyn Network>,
    /// The members' ranks, by seat.
    ranks: Vec<usize>,
    seat: usize,
    next_meeting: AtomicU64,
}

impl Seating {
    fn visit(&self, host_seat: usize, agenda: Agenda, message: Vec<u8>) -> Visit {
        let meeting = Meeting { number: self.next_meeting.fetch_add(1, Relaxed), seats: self.ranks.len(), agenda };
        Visit { host: self.ranks[host_seat % self.ranks.len()], meeting, seat: self.seat, message }
    }

    fn exchange<T: Serialize + DeserializeOwned>(&self, host_seat: usize, agenda: Agenda, own: &T) -> Result<Vec<T>> {
        let message = rmp_serde::to_vec(own).map_err(|_| out_of_step())?;
        let heard = self.network.meet(vec![self.visit(host_seat, agenda, message)])?.concat();
        let mut rest = heard.as_slice();
        let next = || (!rest.is_empty()).then(|| rmp_serde::from_read(&mut rest).map_err(|_| out_of_step()));
        std::iter::from_fn(next).collect()
    }
}

impl Team {
    pub fn new(network: Arc<dyn Network>, rank: usize, size: usize) -> Self {
        let seating = Seating { network, ranks: (0..size).collect(), seat: rank, next_meeting: AtomicU64::new(0) };
        Self((size > 1).then(|| Arc::new(seating)))
    }

    /// The team of those who stay, by seat, which takes this one's place. `None` for one who leaves.
    pub fn reduced(&self, stays: &[bool]) -> Option<Self> {
        let Some(Seating { network, ranks, seat, next_meeting }) = self.0.as_deref() else {
            return stays[0].then(Self::default);
        };
        let seating = Seating {
            network: Arc::clone(network),
            ranks: ranks.iter().zip(stays).filter(|(_, stays)| **stays).map(|(rank, _)| *rank).collect(),
            seat: stays[..*seat].iter().filter(|stays| **stays).count(),
            next_meeting: AtomicU64::new(next_meeting.load(Relaxed)),
        };
        stays[*seat].then(|| Self((seating.ranks.len() > 1).then(|| Arc::new(seating))))
    }

    pub fn is_alone(&self) -> bool {
        self.0.is_none()
    }

    pub fn is_first(&self) -> bool {
        self.0.as_ref().is_none_or(|seating| seating.seat == 0)
    }

    /// The least length for a rayon task whose items call the team. With others to keep in step with, that is all.
    pub fn grain(&self) -> usize {
        if self.is_alone() { 1 } else { ONE_TASK }
    }

    /// Replaces each number with its sum over the members.
    pub fn sum(&self, numbers: &mut [i64]) -> Result<()> {
        let Some(seating) = self.0.as_ref().filter(|_| !numbers.is_empty()) else { return Ok(()) };
        let share = numbers.len().div_ceil(seating.ranks.len()).max(NUMBERS_PER_HOST);
        let visits = numbers.chunks(share).enumerate().map(|(host, part)| seating.visit(host, Agenda::Sum, pack(part)));
        let totals = seating.network.meet(visits.collect())?;
        for (part, total) in numbers.chunks_mut(share).zip(totals) {
            part.copy_from_slice(&Some(unpack(&total)?).filter(|it| it.len() == part.len()).ok_or_else(out_of_step)?);
        }
        Ok(())
    }

    pub fn count(&self, own: usize) -> Result<usize> {
        let mut total = [own as i64];
        self.sum(&mut total).map(|()| total[0] as usize)
    }

    pub fn any(&self, own: bool) -> Result<bool> {
        Ok(self.count(own.into())? > 0)
    }

    pub fn greatest(&self, own: f64) -> Result<f64> {
        Ok(self.share(own)?.into_iter().fold(own, f64::max))
    }

    /// Every member's value, by seat.
    pub fn share<T: Serialize + DeserializeOwned>(&self, own: T) -> Result<Vec<T>> {
        match &self.0 {
            Some(seating) => seating.exchange(0, Agenda::Share, &own),
            None => Ok(vec![own]),
        }
    }

    /// The member whose `turn` it is works out from everyone's parts what all then learn, or finds a fault in the input.
    pub fn decide<T: Serialize + DeserializeOwned, D: Serialize + DeserializeOwned>(
        &self,
        turn: usize,
        own: T,
        decide: impl FnOnce(Vec<T>) -> Result<D>,
    ) -> Result<D> {
        let parts = match &self.0 {
            Some(seating) => seating.exchange(turn, Agenda::Tell(turn % seating.ranks.len()), &own)?,
            None => vec![own],
        };
        let decision = (!parts.is_empty()).then(|| decide(parts).map_err(|error| error.to_string()));
        self.share(decision)?.into_iter().flatten().next().ok_or_else(out_of_step)?.map_err(Error::Input)
    }

    /// For each mark, the least key at which the members' running weight reaches it. `weight_up_to` takes a mark's
    /// index and a key, and gives this member's weight of the keys up to and including that one.
    pub fn reach(&self, marks: &[i64], weight_up_to: impl Fn(usize, u64) -> i64) -> Result<Vec<u64>> {
        reach_by_digits(marks, u64::BITS, |found, shift| {
            let mut sums = Vec::with_capacity(found.len() * DIGITS);
            for (index, &prefix) in found.iter().enumerate() {
                let mut below = prefix.checked_sub(1).map_or(0, |key| weight_up_to(index, key));
                for digit in 0..DIGITS as u64 {
                    let up_to = weight_up_to(index, prefix | digit << shift | ((1 << shift) - 1));
                    sums.push(up_to - std::mem::replace(&mut below, up_to));
                }
            }
            self.sum(&mut sums).map(|()| sums)
        })
    }

    /// For each list and place, the key at that place, from 1, among all members' lists. Each list is sorted.
    pub fn keys_at(&self, wanted: &[(&[u64], usize)]) -> Result<Vec<u64>> {
        if self.is_alone() {
            return Ok(wanted.iter().map(|(keys, place)| keys[place - 1]).collect());
        }
        let marks: Vec<_> = wanted.iter().map(|(_, place)| *place as i64).collect();
        self.reach(&marks, |index, key| wanted[index].0.partition_point(|&it| it <= key) as i64)
    }
}

/// Finds keys of `bits` a digit at a time, from the top. `digit_sums` takes the keys so far and a shift, and gives for
/// each key and each digit at that shift the weight of the values that match both.
pub(crate) fn reach_by_digits(
    marks: &[i64],
    bits: u32,
    mut digit_sums: impl FnMut(&[u64], u32) -> Result<Vec<i64>>,
) -> Result<Vec<u64>> {
    let (mut marks, mut found) = (marks.to_vec(), vec![0; marks.len()]);
    for shift in (0..bits).step_by(DIGITS.ilog2() as usize).rev() {
        let sums = digit_sums(&found, shift)?;
        for ((key, mark), by_digit) in found.iter_mut().zip(&mut marks).zip(sums.chunks(DIGITS)) {
            let mut digit = 0;
            while digit + 1 < DIGITS && by_digit[digit] < *mark {
                *mark -= by_digit[digit];
                digit += 1;
            }
            *key |= (digit as u64) << shift;
        }
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_sums_wrap_as_plain_ones_do() {
        let parts = [[i64::MAX, i64::MIN, 0, -1, 7], [1, -1, 0, i64::MIN, -9]];
        let total = Agenda::Sum.conclude(&parts.map(|part| pack(&part))).unwrap();
        assert_eq!(unpack(&total).unwrap(), [i64::MIN, i64::MAX, 0, i64::MAX, -2]);
        assert!(Agenda::Sum.conclude(&[pack(&[1]), pack(&[1, 2])]).is_err());
    }

    #[test]
    fn digits_find_the_keys_that_sorting_does() {
        let mut random = fastrand::Rng::with_seed(2);
        let mut keys: Vec<_> = (0..200).map(|_| random.u64(..) >> random.u32(..64)).chain([0, u64::MAX]).collect();
        keys.sort_unstable();
        let marks: Vec<_> = (1..=keys.len() as i64).collect();
        let found = Team::default().reach(&marks, |_, key| keys.partition_point(|&it| it <= key) as i64);
        assert_eq!(found.unwrap(), keys);
    }
}
