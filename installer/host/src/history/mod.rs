//! The record of every run. It lies on the node, so a restore of etcd leaves it alone.
//!
//! A run is one file of JSON lines: a header, and then a [`Fact`] each. It is only appended to, so
//! a power cut costs at most its last line. Its writer keeps it locked, which tells a run that is
//! going on from one that was cut off.

mod run;
mod words;

use std::fs::{File, TryLockError};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use jiff::Timestamp;
pub use run::{Accepted, DoneStep, Fact, Nodes, Origin, Outcome, Run, Start, UsedBundle, Versions};
use sealift_bundle::{durable, input};
use sealift_manifests::{Error, IoContext, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Host;

pub const DIRECTORY: &str = "/var/lib/sealift/history";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    #[serde(flatten)]
    start: Start,
}

/// The IDs of this node's runs, oldest first.
pub fn ids(host: &Host) -> Result<Vec<String>> {
    let files = host.list(DIRECTORY)?;
    let id = |file: &Path| Some(file.file_name()?.to_str()?.strip_suffix(".jsonl")?.to_owned());
    let mut ids = Vec::from_iter(files.iter().filter_map(|file| id(file)));
    ids.sort();
    Ok(ids)
}

/// A line that cannot be read, such as a torn one or one of a later release, is passed over.
pub fn read(host: &Host, id: &str) -> Result<Run> {
    let path = format!("{DIRECTORY}/{id}.jsonl");
    let file = input::open(host.path(&path)).at("read", &path)?;
    let is_locked = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
    let mut lines = BufReader::new(file).split(b'\n');
    let first = lines.next().transpose().at("read", &path)?.unwrap_or_default();
    let Some(Header { start, format: ..=FORMAT }) = serde_json::from_slice(&first).ok() else {
        return Err(Error::refused(format!(
            "{path} is damaged, or a later release has written it"
        ))
        .hint("use the sealift-node that wrote it, or move the file away"));
    };
    let mut run = Run::new(id.to_owned(), start);
    for line in lines {
        if let Ok(fact) = serde_json::from_slice(&line.at("read", &path)?) {
            run.add(fact);
        }
    }
    if run.outcome == Outcome::Running && !is_locked {
        run.outcome = Outcome::CutOff;
    }
    Ok(run)
}

/// The runs that can be read, newest first.
pub fn latest(host: &Host) -> impl Iterator<Item = Run> {
    ids(host).unwrap_or_default().into_iter().rev().filter_map(|id| read(host, &id).ok())
}

pub fn forget(host: &Host, run: &Run) -> Result<()> {
    host.remove(format!("{DIRECTORY}/{}.jsonl", run.id))
}

/// Gathers this process's facts, and writes them from the moment that it may change the node.
pub(crate) struct Recorder {
    pub run: Run,
    unwritten: String,
    file: Option<File>,
}

impl Recorder {
    pub fn new(operation: String, started: Timestamp) -> Self {
        let start = Start {
            started,
            operation,
            started_by: Origin::first(),
            command: Origin::of_this_process().command,
            installer: env!("CARGO_PKG_VERSION").into(),
        };
        let unwritten = format!("{}\n", json!(Header { format: FORMAT, start: start.clone() }));
        Self { run: Run::new(String::new(), start), unwritten, file: None }
    }

    /// For a process that does the next part of `run`.
    pub fn going_on(run: Run) -> Self {
        // The last line may be torn.
        Self { run, unwritten: "\n".into(), file: None }
    }

    /// The caller holds the node's lock, so nobody else is choosing an ID.
    pub fn open(&mut self, root: &Path) -> Result<()> {
        if self.file.is_some() {
            return Ok(());
        }
        let directory = root.join(DIRECTORY.trim_start_matches('/'));
        if !self.run.id.is_empty() {
            let path = directory.join(format!("{}.jsonl", self.run.id));
            let file = File::options().append(true).open(&path).at("write", &path)?;
            self.file = Some(file.lock().map(|()| file).at("lock", &path)?);
            return Ok(());
        }
        let time = self.run.start.started.strftime("%Y%m%d-%H%M%S").to_string();
        let path = |id: &String| directory.join(format!("{id}.jsonl"));
        let mut ids = [time.clone()].into_iter().chain((2..).map(|it| format!("{time}-{it:02}")));
        let id = ids.find(|id| !path(id).exists()).unwrap_or(time.clone());
        let path = path(&id);
        durable::create_dir(&directory)?;
        // Under a hidden name until it has its header and its lock.
        let hidden = directory.join(".new");
        let mut options = File::options();
        options.write(true).create(true).truncate(true).mode(0o600);
        let mut file = options.open(&hidden).at("write", &hidden)?;
        file.lock().and_then(|()| append(&mut file, &self.unwritten)).at("write", &hidden)?;
        durable::rename(&hidden, &path)?;
        (self.run.id, self.file) = (id, Some(file));
        self.unwritten.clear();
        Ok(())
    }

    /// A full disk must not stop the work that would report it, so what cannot be written waits for
    /// the next fact.
    pub fn add(&mut self, fact: Fact) {
        self.unwritten += &format!("{}\n", json!(fact));
        self.run.add(fact);
        match self.file.as_mut().map(|file| append(file, &self.unwritten)) {
            Some(Ok(())) => self.unwritten.clear(),
            Some(Err(_)) => self.unwritten.insert(0, '\n'),
            None => {}
        }
    }
}

fn append(file: &mut File, lines: &str) -> io::Result<()> {
    file.write_all(lines.as_bytes()).and_then(|()| file.sync_data())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::RealSystem;

    #[test]
    fn a_run_is_running_while_its_writer_lives_and_cut_off_after_that() {
        let root = tempfile::tempdir().unwrap();
        let host = Host::new(root.path(), Arc::new(RealSystem::default()));
        let begin = || {
            let mut recorder = Recorder::new("upgrade".into(), Timestamp::UNIX_EPOCH);
            recorder.add(Fact::Plan("known before the first change".into()));
            recorder.open(root.path()).map(|()| recorder).unwrap()
        };
        let outcomes = || Vec::from_iter(latest(&host).map(|run| run.outcome));

        let mut first = begin();
        first.add(Fact::ApiAway(9));
        assert_eq!(outcomes(), [Outcome::Running]);
        first.file.take().unwrap().write_all(b"{\"apiAw").unwrap();
        let cut = read(&host, "19700101-000000").unwrap();
        assert_eq!(cut, Run { outcome: Outcome::CutOff, ..first.run });

        let error = Some(Error::refused("no"));
        let end = Fact::End { ended: Timestamp::UNIX_EPOCH, error };
        begin().add(end.clone());
        assert_eq!(outcomes(), [Outcome::Refused, Outcome::CutOff]);

        let step = json!({"node": "w1", "name": "stage", "title": "", "ended": Timestamp::UNIX_EPOCH, "seconds": 1});
        let mut late = begin();
        late.add(Fact::Step(serde_json::from_value(step).unwrap()));
        late.add(end);
        assert_eq!(outcomes()[0], Outcome::Failed);
        forget(&host, &late.run).unwrap();
        assert_eq!(outcomes().len(), 2);

        let mut next_part = Recorder::going_on(cut);
        next_part.open(root.path()).unwrap();
        assert_eq!(outcomes(), [Outcome::Refused, Outcome::Running]);
        next_part.add(Fact::End { ended: Timestamp::UNIX_EPOCH, error: None });
        assert_eq!(outcomes(), [Outcome::Refused, Outcome::Succeeded]);
    }
}
