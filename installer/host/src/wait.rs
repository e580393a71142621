//! Waiting for something to come true.

use std::time::Duration;

use sealift_manifests::{Cause, Error, ErrorKind, Result};

use crate::Host;

/// An API server that has just started forbids everything, until it has read who may do what.
const FOR_RIGHTS: Duration = Duration::from_secs(120);

impl Host {
    /// Asks until `probe` succeeds: five times a second at first, and in the end once. The error
    /// quotes its last objection. It does not wait out what a server has rejected, and not long
    /// what one forbids.
    pub fn wait_until<T>(
        &self,
        what: &str,
        timeout: Duration,
        mut probe: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let mut value = None;
        self.poll(what, timeout, &mut || probe().map(|found| value = Some(found)))?;
        Ok(value.expect("the probe has succeeded"))
    }

    /// It is not generic, since a copy for each caller would make the installer larger.
    fn poll(
        &self,
        what: &str,
        timeout: Duration,
        probe: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let start = self.system.elapsed();
        let (mut next_word, mut forbidden_since) = (Duration::from_secs(10), None);
        loop {
            let Err(objection) = probe() else { return Ok(()) };
            let waited = self.system.elapsed() - start;
            forbidden_since = forbidden_since
                .or(Some(waited))
                .filter(|_| objection.cause == Some(Cause::Forbidden));
            if objection.cause == Some(Cause::Rejected) {
                return Err(objection);
            }
            let patience = forbidden_since.map_or(timeout, |since| timeout.min(since + FOR_RIGHTS));
            if waited >= patience {
                let message = format!("waited {} s for {what}: {objection}", patience.as_secs());
                return Err(Error { message, ..objection }.with_kind(ErrorKind::Failed));
            }
            if waited >= next_word {
                self.say(format!("waiting for {what}: {objection}"));
                next_word = waited + Duration::from_secs(30);
            }
            self.system.sleep(Duration::from_secs(1).min(Duration::from_millis(200) + waited / 30));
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
    needed: Duration,
    since: Option<Duration>,
    /// The objection while it is too short.
    too_soon: &'static str,
}

impl Streak {
    pub fn of(needed: Duration, too_soon: &'static str) -> Self {
        Self { needed, since: None, too_soon }
    }

    /// Succeeds if `look` is good, and all have been for long enough.
    pub fn count(&mut self, look: Result<()>, now: Duration) -> Result<()> {
        look.inspect_err(|_| self.since = None)?;
        match now - *self.since.get_or_insert(now) < self.needed {
            true => Err(Error::failed(self.too_soon)),
            false => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_look_begins_the_streak_anew() {
        let mut streak = Streak::of(Duration::from_secs(1), "new");
        let looks = [(0, Ok(())), (1, Err(Error::failed("down"))), (2, Ok(())), (3, Ok(()))];
        let objections = looks.map(|(second, look)| {
            streak.count(look, Duration::from_secs(second)).err().map(|error| error.message)
        });
        assert_eq!(
            objections.each_ref().map(Option::as_deref),
            [Some("new"), Some("down"), Some("new"), None]
        );
    }
}
