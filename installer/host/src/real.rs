//! The real machine.

use std::fs::{File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};
use std::{fs, thread};

use jiff::Timestamp;
use jiff::tz::TimeZone;
use sealift_bundle::durable;
use sealift_manifests::{Error, ErrorKind, IoContext, Result, text};

use crate::history::{Fact, Recorder, Run};
use crate::log::Log;
use crate::net::{Request, Response};
use crate::process::Process;
use crate::screen::Screen;
use crate::{Command, Feed, Finished, LOG, Running, STATE, System, USUAL_DIRECTORIES};

/// Runs real commands in real time. It writes nothing until [`System::take_over`].
pub struct RealSystem {
    started: Instant,
    lock: Mutex<Option<File>>,
    log: OnceLock<Log>,
    /// Every command's `PATH`, unless it has its own.
    path: String,
    /// Whether what goes into the log is shown too.
    is_verbose: bool,
    zone: TimeZone,
    screen: Mutex<Screen>,
    recorder: Option<Mutex<Recorder>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Default for RealSystem {
    fn default() -> Self {
        Self::under(Path::new("/"))
    }
}

impl RealSystem {
    /// Also finds programs in the usual directories under `root`. Red Hat's sudo leaves
    /// `/usr/local/bin` out of `PATH`, and that is where kubespray puts `ctr`, and the programs
    /// that kubeadm runs.
    pub fn under(root: &Path) -> Self {
        let usual =
            USUAL_DIRECTORIES.split(':').map(|it| root.join(&it[1..]).display().to_string());
        let own = std::env::var("PATH").unwrap_or_default();
        // A relative entry would run programs from the working directory.
        let own = own.split(':').filter(|it| it.starts_with('/')).map(String::from);
        Self {
            started: Instant::now(),
            lock: Mutex::new(None),
            log: OnceLock::new(),
            path: Vec::from_iter(own.chain(usual)).join(":"),
            is_verbose: false,
            zone: local_zone(root),
            screen: Mutex::new(Screen::new()),
            recorder: None,
        }
    }

    pub fn verbose(self, is_verbose: bool) -> Self {
        Self { is_verbose, ..self }
    }

    /// Keeps a record of the subcommand `operation`, if that comes to change the node.
    pub fn recording(self, operation: String) -> Self {
        Self { recorder: Some(Mutex::new(Recorder::new(operation, self.now()))), ..self }
    }

    /// Adds to the record of `run`, which an earlier process has begun.
    pub fn going_on_with(self, run: Run) -> Self {
        Self { recorder: Some(Mutex::new(Recorder::going_on(run))), ..self }
    }

    fn tell(&self, line: &str, is_shown: bool) {
        let line = text::printable(line);
        self.log.get().inspect(|log| log.add(&line));
        if is_shown {
            let time = self.zone.to_datetime(self.now()).strftime("%T").to_string();
            let stamped = line.lines().map(|line| format!("{time} {line}\n"));
            locked(&self.screen).print(&String::from_iter(stamped));
        }
    }

    fn spawn(&self, command: &Command, stdin: Stdio) -> Result<Process> {
        Process::spawn(command, &self.path, stdin)
    }

    fn lock(&self) -> MutexGuard<'_, Option<File>> {
        locked(&self.lock)
    }
}

/// That of the machine at `root`.
pub fn local_zone(root: &Path) -> TimeZone {
    let rules = fs::read(root.join("etc/localtime")).unwrap_or_default();
    TimeZone::tzif("local", &rules).unwrap_or(TimeZone::UTC)
}

impl System for RealSystem {
    fn run(&self, command: &Command, input: Option<Feed>) -> Result<Finished> {
        self.note(&format!("$ {command}"));
        // A long command gets the empty lock file as its input, and with it the lock: should the
        // installer be killed, a rerun cannot start a second kubeadm beside the first.
        let lock = self
            .lock()
            .as_ref()
            .filter(|_| command.narrated || command.holds_lock)
            .and_then(|lock| lock.try_clone().ok());
        let stdin = if input.is_some() {
            Stdio::piped()
        } else {
            lock.map_or_else(Stdio::null, Stdio::from)
        };
        let mut process = self.spawn(command, stdin)?;
        let feeding = input.zip(process.stdin());
        let (finished, fed) = thread::scope(|scope| {
            let feeder = feeding.map(|(feed, mut stdin)| scope.spawn(move || feed(&mut stdin)));
            let finished = process.wait(command, |line| {
                // Best effort: a path may be missing just now, and the caller syncs again at the end.
                command.syncing.iter().flat_map(File::open).for_each(|file| drop(file.sync_all()));
                if command.narrated {
                    self.tell(
                        &format!("  | {}", line.trim_end()),
                        command.is_shown || self.is_verbose,
                    );
                }
            });
            (
                finished,
                feeder.map_or(Ok(()), |f| {
                    f.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                }),
            )
        });
        let finished = finished.inspect_err(|error| self.note(&error.message))?;
        if !finished.succeeded() {
            self.note(&format!("exit {}: {}", finished.code.unwrap_or(-1), finished.complaint()));
        }
        match fed {
            // A command that gave up breaks the pipe; its own complaint is then the cause.
            Err(error) if finished.succeeded() || error.kind == ErrorKind::Untrusted => Err(error),
            _ => Ok(finished),
        }
    }

    fn start(&self, command: &Command) -> Result<Box<dyn Running>> {
        self.note(&format!("$ {command} &"));
        Ok(Box::new(self.spawn(command, Stdio::null())?))
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    fn sleep(&self, duration: Duration) {
        thread::sleep(duration);
    }

    fn say(&self, line: &str) {
        self.tell(line, true);
    }

    fn note(&self, line: &str) {
        self.tell(line, self.is_verbose);
    }

    fn is_verbose(&self) -> bool {
        self.is_verbose
    }

    fn show(&self, view: &[String]) {
        locked(&self.screen).show(view);
    }

    fn record(&self, fact: Fact) {
        self.recorder.iter().for_each(|recorder| locked(recorder).add(fact.clone()));
    }

    fn recorded(&self) -> Option<Run> {
        Some(locked(self.recorder.as_ref()?).run.clone())
    }

    fn zone(&self) -> TimeZone {
        self.zone.clone()
    }

    fn simulate(&self, _: &Request) -> Option<Result<Response, String>> {
        None
    }

    fn take_over(&self, root: &Path) -> Result<()> {
        if self.lock().is_some() {
            return Ok(());
        }
        // As in a systemd unit. A hardened login's 077 would hide a bundle's files from their users.
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        let state = root.join(STATE.trim_start_matches('/'));
        durable::create_dir(&state)?;
        fs::set_permissions(&state, Permissions::from_mode(0o700)).at("protect", &state)?;
        let path = state.join("lock");
        let lock =
            File::options().read(true).append(true).create(true).open(&path).at("write", &path)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(cause)) => return Err(cause).at("lock", &path),
            Err(TryLockError::WouldBlock) => {
                return Err(Error::refused(
                    "another sealift-node, or a command that it started, is at work on this node",
                )
                .hint(format!("see `sealift-node status` and {LOG}; one that only waits can be ended by Ctrl-C, or by `systemctl stop sealift-upgrade`")));
            }
        }
        *self.lock() = Some(lock);
        let _ = self.log.set(Log::open(root)?);
        // A rollback or a restore may be what frees a full disk.
        if let Some(Err(error)) = self.recorder.as_ref().map(|it| locked(it).open(root)) {
            self.say(&format!("warning: this run will have no record: {error}"));
        }
        Ok(())
    }

    fn hand_back(&self) {
        *self.lock() = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Command {
        Command::new("sh").args(["-c", script])
    }

    #[test]
    fn input_and_both_outputs_pass() {
        let feed: Feed = Box::new(|to| to.write_all(&vec![b'x'; 1 << 20]).at("write", "stdin"));
        let finished =
            RealSystem::default().run(&shell("wc -c; echo oops >&2; exit 3"), Some(feed)).unwrap();
        assert_eq!(
            (finished.code, finished.stdout.trim(), finished.stderr.trim()),
            (Some(3), "1048576", "oops")
        );
    }

    #[test]
    fn a_child_does_not_inherit_the_environment() {
        assert!(std::env::var_os("CARGO_PKG_NAME").is_some());
        let shown = shell("echo \"$CARGO_PKG_NAME|$LC_ALL\"");
        assert_eq!(RealSystem::default().run(&shown, None).unwrap().stdout, "|C\n");
    }

    #[test]
    fn a_command_that_hangs_is_ended_even_while_it_is_fed() {
        let feed: Feed = Box::new(|to| to.write_all(&vec![0; 1 << 20]).at("write", "stdin"));
        let hang = shell("exec sleep 600").timeout(Duration::from_millis(1));
        assert!(
            RealSystem::default()
                .run(&hang, Some(feed))
                .unwrap_err()
                .message
                .contains("did not end")
        );
    }

    #[test]
    fn only_one_installer_changes_a_node() {
        let root = tempfile::tempdir().unwrap();
        let first = RealSystem::default();
        first.take_over(root.path()).unwrap();
        assert_eq!(
            RealSystem::default().take_over(root.path()).unwrap_err().kind,
            ErrorKind::Refused
        );
    }
}
