//! Checks the signatures of a lock in the making. It guards against a source that takes a
//! signature away, so that unsigned content would replace signed content unnoticed.

use std::collections::{BTreeMap, BTreeSet};

use sealift_manifests::lock::{Lock, LockedHop};
use sealift_manifests::provenance::Level;
use sealift_manifests::provenance_lock::Checked;
use sealift_manifests::provenance_spec::ProvenanceSpec;
use sealift_manifests::{Digest, Error, Result, text};

use super::find::find;
use super::record::short_of_demands;
use super::subject::{Place, Subject};
use super::verify::judge;
use crate::fetcher::Fetcher;
use crate::jobs;
use crate::project::Project;
use crate::sources::images::Registries;
use crate::sources::kubernetes::ReleaseFile;

/// The lock that is being replaced.
#[derive(Clone, Copy, Default)]
pub struct Past<'a> {
    pub lock: Option<&'a Lock>,
    /// Whether its pins and outcomes are kept, as far as they still apply.
    pub is_kept: bool,
    /// Whether something unsigned may follow something signed.
    pub allows_unsigned: bool,
}

/// The outcomes so far.
pub struct Checker<'a> {
    fetcher: &'a Fetcher,
    project: &'a Project,
    past: Past<'a>,
    done: BTreeMap<String, Checked>,
}

impl<'a> Past<'a> {
    /// All of `lock` that still applies is kept.
    pub fn kept(lock: Option<&'a Lock>) -> Self {
        Self { lock, is_kept: true, allows_unsigned: false }
    }

    /// The lock to take pins from.
    pub fn pins(self) -> Option<&'a Lock> {
        self.lock.filter(|_| self.is_kept)
    }

    fn outcomes(self) -> impl Iterator<Item = (&'a String, &'a Checked)> {
        self.lock.into_iter().flat_map(|lock| &lock.signatures)
    }

    /// Whether it had a signed version of `subject`, and had not already taken this one unsigned.
    fn had_more(self, subject: &Subject) -> bool {
        let own = self.lock.and_then(|lock| lock.signatures.get(&subject.name));
        match own {
            Some(own) => own.signature.is_some(),
            None => {
                self.outcomes().any(|(name, own)| own.signature.is_some() && subject.is_kin(name))
            }
        }
    }
}

impl<'a> Checker<'a> {
    pub fn new(fetcher: &'a Fetcher, project: &'a Project, past: Past<'a>) -> Self {
        Self { fetcher, project, past, done: BTreeMap::new() }
    }

    /// Comes before any of them runs on this machine.
    pub fn binaries(&mut self, hops: &[LockedHop]) -> Result<()> {
        self.check(Subject::binaries(self.project, hops))
    }

    /// Checks all the rest that `lock` pins, and gives what it must say of signatures.
    pub fn finish(mut self, lock: &Lock) -> Result<BTreeMap<String, Checked>> {
        let subjects = Subject::all(self.project, lock);
        for (is_required, message) in idle_signers(self.project, &subjects) {
            if is_required {
                return Err(
                    Error::usage(message).hint("correct that entry of `provenance.signers`")
                );
            }
            self.fetcher.progress.warn(message);
        }
        self.check(subjects)?;
        self.warn_of_untrusted(lock);
        Ok(self.done)
    }

    fn check(&mut self, mut subjects: Vec<Subject>) -> Result<()> {
        subjects.retain(|subject| !self.done.contains_key(&subject.name));
        let images = subjects.iter().filter_map(|subject| match &subject.place {
            Place::Registry(image) => Some(image),
            _ => None,
        });
        let registries = Registries::new(self.fetcher, &self.project.spec.sources, images);
        let outcomes = jobs::run(&subjects, |subject| self.outcome(&registries, subject))?;

        let unsigned = subjects.iter().zip(&outcomes).filter(|(_, own)| own.signature.is_none());
        let unsigned = Vec::from_iter(unsigned.map(|(subject, _)| subject));
        let demanded = unsigned.iter().filter(|subject| subject.demanded > Level::Checksum);
        short_of_demands(demanded.map(|own| format!("the {} has no signature", own.name)))?;
        let lowered = unsigned.iter().filter(|subject| self.past.had_more(subject));
        let lowered = Vec::from_iter(lowered.map(|subject| format!("the {}", subject.name)));
        if !lowered.is_empty() {
            let lines = lowered.join("\n  ");
            let message =
                format!("the lock had signatures, and the source has none for:\n  {lines}");
            if !self.past.allows_unsigned {
                return Err(Error::failed(message).hint(
                    "use a source that has them; only if you know why they are gone, run `sealift lock --allow-unsigned`",
                ));
            }
            self.fetcher.progress.warn(message);
        }
        self.done.extend(subjects.into_iter().map(|subject| subject.name).zip(outcomes));
        Ok(())
    }

    fn outcome(&self, registries: &Registries, subject: &Subject) -> Result<Checked> {
        let earlier = self.past.lock.and_then(|lock| applying(lock, subject));
        if let Some(earlier) = earlier.filter(|_| self.past.is_kept) {
            return Ok(earlier.clone());
        }
        let signature = judge(subject, &find(self.fetcher, registries, subject)?)?;
        // What was once shown of these very bytes stays true.
        let strength = |own: &Checked| own.signature.as_ref().map(|own| own.witnessed);
        let fresh = Checked { digest: subject.digest, trusted: subject.trusted(), signature };
        let Some(earlier) = earlier.filter(|earlier| strength(earlier) > strength(&fresh)) else {
            return Ok(fresh);
        };
        let gone = if fresh.signature.is_some() { "the log entry" } else { "the signature" };
        self.fetcher.progress.warn(format_args!(
            "the source no longer has {gone} of the {}; its digest is the same, so the lock keeps the record",
            subject.name
        ));
        Ok(earlier.clone())
    }

    /// The spec took a signer away, and `lock` still has what that had signed.
    fn warn_of_untrusted(&self, lock: &Lock) {
        let pins = lock.images.values().chain(lock.addons.downloads.values());
        let pins = Vec::from_iter(pins.chain(lock.files.iter().map(|file| &file.source)));
        for (name, own) in self.past.outcomes().filter(|(name, _)| !self.done.contains_key(*name)) {
            if own.signature.is_some() && pins.contains(&&own.digest) {
                self.fetcher.progress.warn(format_args!(
                    "the {name} no longer counts as signed, because the spec has no signer for it"
                ));
            }
        }
    }
}

/// Checks a release's program that is to run on this machine, and that no lock pins. The inner error
/// says that the source has no signature for it, though the lock's binaries had one.
pub fn check_program(
    fetcher: &Fetcher,
    project: &Project,
    file: &ReleaseFile,
    digest: Digest,
) -> Result<Result<()>> {
    let subject = || Subject::binary(project, file, digest);
    let mut checker = Checker::new(fetcher, project, Past::default());
    checker.check(vec![subject()])?;
    // `sealift lock` replaces a lock that cannot be read, and a build has refused it by now.
    let lock = project.read_lock().ok().flatten();
    let is_unsigned = checker.done.values().all(|own| own.signature.is_none());
    if !is_unsigned || !Past::kept(lock.as_ref()).had_more(&subject()) {
        return Ok(Ok(()));
    }
    let message =
        format!("{} is not run: it has no signature, and the lock's binaries have", file.label);
    fetcher.progress.warn(&message);
    Ok(Err(Error::failed(message)))
}

/// How the outcomes in `lock` fail to be those for its pins and the spec's signers, a line each.
pub fn differences(project: &Project, lock: &Lock) -> Vec<String> {
    // An early lock has none, and still serves a spec that is silent on provenance.
    if lock.signatures.is_empty() && project.spec.provenance == ProvenanceSpec::default() {
        return Vec::new();
    }
    let subjects = Subject::all(project, lock);
    let unchecked = subjects.iter().filter(|subject| applying(lock, subject).is_none());
    let unchecked =
        unchecked.map(|own| format!("the {} is not checked as `provenance` asks", own.name));
    let names = BTreeSet::from_iter(subjects.iter().map(|own| &own.name));
    let stale = lock.signatures.keys().filter(|name| !names.contains(name));
    let stale =
        stale.map(|name| format!("the {name} is checked, but the spec has no signer for it"));
    let idle = idle_signers(project, &subjects).into_iter().filter(|(is_required, _)| *is_required);
    unchecked.chain(stale).chain(idle.map(|(_, message)| message)).collect()
}

/// The spec's signers that cover nothing, as after a typing error: whether each is required, and a line.
fn idle_signers(project: &Project, subjects: &[Subject]) -> Vec<(bool, String)> {
    let used = || subjects.iter().flat_map(|subject| &subject.signers);
    let idle =
        project.policy.own.iter().filter(|own| !used().any(|used| std::ptr::eq(*used, *own)));
    let lines = idle.map(|signer| {
        let patterns = text::list(signer.spec.images.iter().chain(&signer.spec.files));
        (signer.spec.required, format!("nothing matches {patterns}, for which {signer} is trusted"))
    });
    lines.collect()
}

/// The outcome in `lock` that answers `subject`. A source may have gained a signature that is demanded.
pub(super) fn applying<'l>(lock: &'l Lock, subject: &Subject) -> Option<&'l Checked> {
    lock.signatures.get(&subject.name).filter(|own| {
        (own.digest, own.trusted) == (subject.digest, subject.trusted())
            && (own.signature.is_some() || subject.demanded <= Level::Checksum)
    })
}
