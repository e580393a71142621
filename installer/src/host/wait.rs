//! Waiting for something to come true.

use std::time::Duration;

use sealift_manifests::{Error, ErrorKind, Result};

use super::Host;

impl Host {
    /// Asks once a second until `probe` succeeds. The error at the end quotes its last objection.
    pub fn wait_until<T>(
        &self,
        what: &str,
        timeout: Duration,
        mut probe: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let start = self.system.elapsed();
        let mut next_word = Duration::from_secs(10);
        loop {
            let objection = match probe() {
                Ok(value) => return Ok(value),
                Err(objection) => objection,
            };
            let waited = self.system.elapsed() - start;
            if waited >= timeout {
                let message = format!("waited {} s for {what}: {objection}", timeout.as_secs());
                return Err(Error { hint: objection.hint, ..Error::failed(message) });
            }
            if waited >= next_word {
                self.say(format!("waiting for {what}: {objection}"));
                next_word = waited + Duration::from_secs(30);
            }
            self.system.sleep(Duration::from_secs(1));
        }
    }

    /// Like [`Self::wait_until`], but an error is final unless it `may_pass`.
    pub fn wait_out<T>(
        &self,
        what: &str,
        timeout: Duration,
        may_pass: impl Fn(&Error) -> bool,
        mut probe: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        self.wait_until(what, timeout, || match probe() {
            Err(error) if may_pass(&error) => Err(error),
            certain => Ok(certain),
        })?
    }

    /// Like [`Self::wait_until`], but an error of any kind other than `Failed` is final.
    pub fn wait_out_failures<T>(
        &self,
        what: &str,
        timeout: Duration,
        probe: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        self.wait_out(what, timeout, |error| error.kind == ErrorKind::Failed, probe)
    }
}

/// Good looks in a row. A program that is about to crash looks well for a moment.
pub struct Streak {
    needed: u32,
    seen: u32,
    /// The objection while there are too few.
    too_soon: &'static str,
}

impl Streak {
    pub fn of(needed: u32, too_soon: &'static str) -> Self {
        Self { needed, seen: 0, too_soon }
    }

    /// Succeeds if `look` is good, and completes the streak.
    pub fn count(&mut self, look: Result<()>) -> Result<()> {
        self.seen = if look.is_ok() { self.seen + 1 } else { 0 };
        look?;
        if self.seen < self.needed { Err(Error::failed(self.too_soon)) } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_look_begins_the_streak_anew() {
        let (mut streak, down) = (Streak::of(2, "new"), || Err(Error::failed("down")));
        let looks = [Ok(()), down(), Ok(()), Ok(())];
        let objections = looks.map(|look| streak.count(look).err().map(|error| error.message));
        assert_eq!(
            objections.each_ref().map(Option::as_deref),
            [Some("new"), Some("down"), Some("new"), None]
        );
    }
}
