//! Bounds the memory that threads take for patches.

use std::sync::{Condvar, Mutex};

/// The right to decode a patch, which takes up to two segments and a block's streams. Two such
/// stay under 512 MB.
pub struct Turn;

static TURNS: (Mutex<usize>, Condvar) = (Mutex::new(2), Condvar::new());

impl Turn {
    pub fn take() -> Self {
        let free = TURNS.0.lock().and_then(|free| TURNS.1.wait_while(free, |free| *free == 0));
        *free.expect("no thread panics with the lock") -= 1;
        Self
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        *TURNS.0.lock().expect("no thread panics with the lock") += 1;
        TURNS.1.notify_one();
    }
}
