//! Guesses how a word of four bytes has changed. Most such words are addresses or offsets, and
//! what they point at has moved as its neighbours have. No instruction set is assumed.

use crate::{varint, word};

const GUESSES: usize = 16;
const FINE: usize = 1 << 19;
const COARSE: usize = 1 << 16;

/// The last move of what lay at an old address, by 32 bytes and by 2 KiB.
#[derive(Clone)]
struct Moves {
    fine: Vec<u32>,
    coarse: Vec<u32>,
}

impl Moves {
    fn get(&self, address: u32) -> [u32; 2] {
        [self.fine[(address >> 5) as usize % FINE], self.coarse[(address >> 11) as usize % COARSE]]
    }

    fn set(&mut self, address: u32, by: u32) {
        self.fine[(address >> 5) as usize % FINE] = by;
        self.coarse[(address >> 11) as usize % COARSE] = by;
    }
}

/// What encoder and decoder have both learnt from the words so far.
#[derive(Clone)]
pub struct Words {
    /// If the word counts from its own place, and if from anywhere else.
    relative: Moves,
    absolute: Moves,
    recent: [u32; 8],
    /// The guess that was taken last, by the two gaps and the byte before a word.
    habits: Vec<u8>,
    last_gap: usize,
}

/// A word that differs from the one `distance` before it, `gap` copied bytes after the last such.
#[derive(Clone, Copy)]
pub struct Site {
    pub at: usize,
    pub distance: usize,
    pub gap: usize,
}

/// Which guess to take, and by how much it is off.
#[derive(Clone, Copy)]
pub struct Correction {
    /// Under 16, and 0 for the habitual one.
    pub choice: u8,
    pub error: u32,
}

impl Words {
    pub fn new() -> Self {
        let moves = Moves { fine: vec![0; FINE], coarse: vec![0; COARSE] };
        let (relative, habits) = (moves.clone(), vec![0; 1 << 16]);
        Self { relative, absolute: moves, recent: [0; _], habits, last_gap: 0 }
    }

    /// The cheapest way to the word that `bytes` have at `site`.
    pub fn encode(&mut self, bytes: &[u8], site: Site) -> Correction {
        let (new, mut correction) = (word(bytes, site.at), Correction { choice: 0, error: 0 });
        self.correct(bytes, site, |guesses, habit| {
            let error = |guess: usize| varint::fold(new.wrapping_sub(guesses[guess]));
            let cost = |guess| error(guess).checked_ilog2().map_or(0, |log| log.div_ceil(2) + 2);
            let guess = (0..GUESSES).min_by_key(|&guess| (cost(guess), guess != habit));
            let guess = guess.unwrap_or(habit);
            correction = Correction { choice: (guess ^ habit) as u8, error: error(guess) };
            (guess, new)
        });
        correction
    }

    /// The word at `site`, which is where `bytes` end.
    #[inline]
    pub fn decode(&mut self, bytes: &[u8], site: Site, correction: Correction) -> u32 {
        self.correct(bytes, site, |guesses, habit| {
            let guess = (usize::from(correction.choice) ^ habit) % GUESSES;
            (guess, guesses[guess].wrapping_add(varint::unfold(correction.error)))
        })
    }

    /// `settle` gets the guesses and the habitual one, and gives the one taken and the true word.
    #[inline]
    fn correct(
        &mut self,
        bytes: &[u8],
        Site { at, distance, gap }: Site,
        settle: impl FnOnce(&[u32; GUESSES], usize) -> (usize, u32),
    ) -> u32 {
        let old = word(bytes, at - distance);
        let target = old.wrapping_add((at - distance) as u32);
        let relative = self.relative.get(target).map(|by| by.wrapping_sub(distance as u32));
        let absolute = self.absolute.get(old);

        let mut guesses = [old; GUESSES];
        let changes = [relative[0], absolute[0], relative[1], absolute[1]];
        for (guess, change) in guesses.iter_mut().zip(changes.iter().chain(&self.recent)) {
            *guess = old.wrapping_add(*change);
        }
        // In a table, the same column of the row above.
        guesses[12..15].copy_from_slice(&[24, 8, 4].map(|back| word(bytes, at - back)));

        let context = gap.min(15) | self.last_gap.min(15) << 4 | usize::from(bytes[at - 1]) << 8;
        let (taken, new) = settle(&guesses, self.habits[context].into());
        let change = new.wrapping_sub(old);
        (self.habits[context], self.last_gap) = (taken as u8, gap);
        self.relative.set(target, change.wrapping_add(distance as u32));
        self.absolute.set(old, change);
        if taken != 0 {
            self.recent.copy_within(..7, 1);
            self.recent[0] = change;
        }
        new
    }
}
