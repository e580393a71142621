//! Finds the runs of a patch. No decoder depends on how.
//!
//! The search follows one distance for as long as most bytes agree. Where they stop agreeing, an
//! index of earlier places offers others.

use super::{MIN_DISTANCE, Run};
use crate::{common_prefix, long};

/// Two places are compared over this many bytes.
const LOOK: usize = 96;
/// Of those, this many must agree for a run to begin, and `GAIN` more than in the present run.
const AGREE: usize = 60;
const GAIN: usize = 16;
const MIN_RUN: usize = 32;
/// Nearer repeats within the content are left to zstd.
const LAG: usize = 1 << 20;
const MAX_INDEX_BITS: u32 = 22;
const MIXER: u64 = 0x9e37_79b1_85eb_ca87;

/// The last four places of each hash of 16 bytes.
struct Index {
    buckets: Vec<[u32; 4]>,
    shift: u32,
    /// All places before this one are in.
    done: usize,
}

impl Index {
    fn new(size: usize) -> Self {
        let bits = (size / 16).max(2).ilog2().min(MAX_INDEX_BITS);
        Self { buckets: vec![[0; 4]; 1 << bits], shift: 64 - bits, done: 0 }
    }

    /// A quarter of all places have a bucket. Their bytes decide, so two contents agree on which.
    #[inline]
    fn bucket(&self, bytes: &[u8], at: usize) -> Option<usize> {
        let first = long(bytes, at).wrapping_mul(MIXER);
        (first != 0 && first >> 62 == 0).then(|| {
            ((first.rotate_left(29) ^ long(bytes, at + 8)).wrapping_mul(MIXER) >> self.shift)
                as usize
        })
    }

    fn extend(&mut self, bytes: &[u8], end: usize) {
        for at in self.done..end {
            if let Some(bucket) = self.bucket(bytes, at) {
                let [a, b, c, _] = self.buckets[bucket];
                self.buckets[bucket] = [at as u32, a, b, c];
            }
        }
        self.done = self.done.max(end);
    }
}

/// The runs that make up `bytes[start..]`, in order.
pub fn runs(bytes: &[u8], start: usize) -> Vec<Run> {
    let (mut index, mut runs) = (Index::new(bytes.len()), Vec::new());
    index.extend(bytes, start.saturating_sub(MIN_DISTANCE));
    // Its length is settled when the next begins.
    let mut open = (start >= MIN_DISTANCE).then_some(Run { at: start, distance: start, length: 0 });
    let mut at = start;
    while at + LOOK <= bytes.len() {
        let distance = open.map(|run| run.distance);
        if let Some(distance) = distance.filter(|it| long(bytes, at) == long(bytes, at - it)) {
            at += common_prefix(bytes, at, at - distance, bytes.len() - at);
            continue;
        }
        let Some(bucket) = index.bucket(bytes, at) else {
            at += 1;
            continue;
        };
        let needed = AGREE.max(distance.map_or(0, |it| agreement(bytes, at, at - it) + GAIN));
        if needed > LOOK {
            at += 8;
            continue;
        }
        index.extend(bytes, at.saturating_sub(LAG));
        let offered = index.buckets[bucket].into_iter().map(|place| place as usize);
        let best = offered
            .filter(|&place| place + MIN_DISTANCE <= at && long(bytes, place) == long(bytes, at))
            .map(|place| (agreement(bytes, at, place), place))
            .max();
        if let Some((_, place)) = best.filter(|(agreeing, _)| *agreeing >= needed) {
            let distance = at - place;
            let earliest = open.map_or(start, |run| run.at).max(distance);
            let mut begin = at - reach(bytes, (earliest..at).rev(), distance, 64);
            if let Some(run) = open {
                let mut end = run.at + reach(bytes, run.at..at, run.distance, i64::MAX);
                if end > begin {
                    let agrees = |at: usize, back: usize| i64::from(bytes[at] == bytes[at - back]);
                    let leads =
                        (begin..end).map(|at| agrees(at, run.distance) - agrees(at, distance));
                    begin += best_prefix(leads, i64::MAX);
                    end = begin;
                }
                runs.push(Run { length: end - run.at, ..run });
            }
            open = Some(Run { at: begin, distance, length: 0 });
            at += 16;
        } else {
            at += 1;
        }
    }
    let reach = |run: Run| reach(bytes, run.at..bytes.len(), run.distance, i64::MAX);
    runs.extend(open.map(|run| Run { length: reach(run), ..run }));
    runs.retain(|run| run.length >= MIN_RUN);
    runs
}

#[inline]
fn agreement(bytes: &[u8], a: usize, b: usize) -> usize {
    let pairs = bytes[a..a + LOOK].iter().zip(&bytes[b..b + LOOK]);
    pairs.fold(0_u8, |count, (a, b)| count.wrapping_add(u8::from(a == b))).into()
}

/// Over how many of `places` the bytes that agree lead those that differ by the most.
fn reach(bytes: &[u8], places: impl Iterator<Item = usize>, distance: usize, slack: i64) -> usize {
    best_prefix(places.map(|at| if bytes[at] == bytes[at - distance] { 1 } else { -1 }), slack)
}

/// The length of the prefix with the largest sum. It stops looking once `slack` below that.
fn best_prefix(scores: impl Iterator<Item = i64>, slack: i64) -> usize {
    let (mut sum, mut best, mut length) = (0, 0, 0);
    for (index, score) in scores.enumerate() {
        sum += score;
        if sum > best {
            (best, length) = (sum, index + 1);
        } else if best - sum > slack {
            break;
        }
    }
    length
}
