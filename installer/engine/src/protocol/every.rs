//! A timer for something that recurs.

use std::time::Duration;

pub struct Every {
    next: Duration,
    period: Duration,
}

impl Every {
    pub fn after(now: Duration, delay: Duration, period: Duration) -> Self {
        Self { next: now + delay, period }
    }

    pub fn is_due(&mut self, now: Duration) -> bool {
        let due = now >= self.next;
        if due {
            self.next = now + self.period;
        }
        due
    }
}
