//! Progress on stderr: bars on a terminal, plain lines elsewhere.

use std::fmt::Display;
use std::io::Write;
use std::time::{Duration, Instant};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use sealift_manifests::{redact, text};

/// CI systems end a job that stays silent, so a long download reports this often.
const HEARTBEAT: Duration = Duration::from_secs(15);
const BAR: &str = "{bar:24} {bytes:>11} / {total_bytes:11} {bytes_per_sec:>13}  {wide_msg}";

/// Where the work reports what it is doing.
#[derive(Clone, Default)]
pub struct Progress {
    bars: MultiProgress,
}

impl Progress {
    /// Prints one line, above any bars.
    pub fn line(&self, line: impl Display) {
        let line = text::printable(&redact::message(&line.to_string()));
        // A closed stderr is no reason to fail a build.
        let _ = self.bars.suspend(|| writeln!(std::io::stderr(), "{line}"));
    }

    /// Prints what may go wrong later, and yet fails nothing now.
    pub fn warn(&self, warning: impl Display) {
        self.line(format_args!("Warning: {warning}"));
    }

    /// Starts to follow one download, of which `position` bytes are there already.
    pub fn transfer<'a>(
        &'a self,
        label: &'a str,
        position: u64,
        total: Option<u64>,
    ) -> Transfer<'a> {
        let bar = ProgressBar::with_draw_target(total, indicatif::ProgressDrawTarget::hidden())
            .with_style(ProgressStyle::with_template(BAR).expect("the template is valid"))
            .with_message(text::one_line(label))
            .with_position(position)
            .with_finish(ProgressFinish::AndClear);
        let (bar, verbs) = (self.bars.add(bar), ["Fetching", "Fetched"]);
        Transfer { progress: self, label, verbs, bar, reported: Instant::now() }
    }

    /// Starts to follow one upload.
    pub fn upload<'a>(&'a self, label: &'a str, size: u64) -> Transfer<'a> {
        Transfer { verbs: ["Sending", "Sent"], ..self.transfer(label, 0, Some(size)) }
    }
}

/// One download under way. Dropping it removes its bar.
pub struct Transfer<'a> {
    progress: &'a Progress,
    label: &'a str,
    /// While it goes on, and after.
    verbs: [&'static str; 2],
    bar: ProgressBar,
    reported: Instant,
}

impl Transfer<'_> {
    /// Counts bytes that arrived.
    pub fn advance(&mut self, bytes: u64) {
        self.bar.inc(bytes);
        if self.progress.bars.is_hidden() && self.reported.elapsed() >= HEARTBEAT {
            self.reported = Instant::now();
            let so_far = text::size(self.bar.position());
            self.progress.line(format_args!("{} {}: {so_far} so far", self.verbs[0], self.label));
        }
    }

    /// Reports that the download is complete and checked.
    pub fn finish(self) {
        if self.progress.bars.is_hidden() {
            let size = text::size(self.bar.position());
            self.progress.line(format_args!("{} {} ({size})", self.verbs[1], self.label));
        }
    }
}
