//! What a renewal would do on one node. It looks, and changes nothing.

use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use sealift_engine::finding::Finding;
use sealift_host::{Host, record};
use sealift_kube::kubeconfig::ADMIN_KUBECONFIG;
use sealift_manifests::{Digest, Error, NodeName, Result};
use sealift_this_node::ThisNode;
use serde::{Deserialize, Serialize};

use super::change::Change;
use super::inventory::{Authority, Ca, Inventory, Leaf, Origin};
use super::report::lapse;

const RECENT: &str = "/var/lib/sealift/certs/recent.json";
/// So long, a rerun takes a new certificate for done.
const STAYS_RECENT: Duration = Duration::from_secs(3600);

/// The operator's choices for a renewal.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Wish {
    /// Only what ends within this time. Without it, all but what was renewed just now.
    pub within: Option<Duration>,
    pub valid_for: Option<Duration>,
    /// The clock is right, though certificates lie in its future.
    pub trusts_clock: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Way {
    /// This node signs it.
    Sign,
    /// The controller manager signs it, as when a kubelet rotates its own.
    AskTheCluster,
    /// It stays as it is until a signed request comes back.
    Request,
    /// An expired CA gets new dates, and keeps its key.
    Extend,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Due {
    pub file: PathBuf,
    #[schemars(with = "String")]
    pub not_after: Timestamp,
    pub way: Way,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    pub node: NodeName,
    #[schemars(with = "String")]
    pub clock: Timestamp,
    pub is_control_plane: bool,
    /// Files without which the node cannot work, and that are not valid.
    pub lapsed: Vec<PathBuf>,
    /// A change was cut off.
    pub interrupted: bool,
    pub due: Vec<Due>,
    pub notes: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct Recent {
    format: u32,
    at: Timestamp,
    fingerprints: BTreeSet<Digest>,
}

fn recent(host: &Host) -> BTreeSet<Digest> {
    let is_young =
        |recent: &Recent| host.system.now().duration_since(recent.at).unsigned_abs() < STAYS_RECENT;
    let recent = record::read(host, RECENT, 1).ok().flatten().filter(is_young);
    recent.map(|recent| recent.fingerprints).unwrap_or_default()
}

/// Notes certificates that are about to be installed.
pub fn remember(host: &Host, new: impl IntoIterator<Item = Digest>) -> Result<()> {
    let fingerprints = recent(host).into_iter().chain(new).collect();
    record::write(host, RECENT, &Recent { format: 1, at: host.system.now(), fingerprints })
}

pub fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.saturating_add(duration).unwrap_or(Timestamp::MAX)
}

/// The certificates to renew, each with the way to do it.
pub fn due<'a>(node: &ThisNode, inventory: &'a Inventory, wish: &Wish) -> Vec<(&'a Leaf, Way)> {
    let (now, recent) = (node.host.system.now(), recent(&node.host));
    let is_wanted = |leaf: &Leaf| match wish.within {
        Some(within) => leaf.certificate.not_after <= after(now, within),
        None => !recent.contains(&leaf.certificate.fingerprint()),
    };
    let is_due =
        |it: &&Leaf| !it.is_usable_at(now) || !it.has_its_key || it.retiring || is_wanted(it);
    inventory.leaves.iter().filter(is_due).map(|leaf| (leaf, way(node, inventory, leaf))).collect()
}

pub fn way(node: &ThisNode, inventory: &Inventory, leaf: &Leaf) -> Way {
    let (now, profile) = (node.host.system.now(), &leaf.certificate.profile);
    let can_sign = |it: &Authority| {
        it.signer.iter().any(|signer| signer.certificate.is_valid_at(now)) || is_extendable(it, now)
    };
    match leaf.origin {
        Origin::Kubelet => Way::Sign,
        Origin::Here(ca) if inventory.authority(ca).is_some_and(can_sign) => Way::Sign,
        Origin::Elsewhere(Ca::Cluster)
            if !node.is_control_plane
                && profile.node_name().is_some()
                && profile.usages == ["client"].into()
                && inventory.lapsed(now).is_empty() =>
        {
            Way::AskTheCluster
        }
        _ => Way::Request,
    }
}

/// Whether it is not valid, and its own key can make it so.
pub fn is_extendable(authority: &Authority, now: Timestamp) -> bool {
    let mut signing = authority.signer.iter().map(|signer| &signer.certificate);
    signing.any(|own| !own.is_valid_at(now) && own.is_signed_by(own))
}

/// What a clock that is behind would sign has expired once the clock is set.
pub fn check_clock(inventory: &Inventory, now: Timestamp) -> Result<()> {
    let Some((file, early)) = inventory.certificates().find(|(_, it)| now < it.not_before) else {
        return Ok(());
    };
    let lapse = lapse(early, now).unwrap_or_default();
    Err(Error::refused(format!("the certificate in {} {lapse}", file.display()))
        .hint("set the clock; if it is right and the certificate is wrong, add --skip-check clock"))
}

impl Survey {
    pub fn of(node: &ThisNode, wish: &Wish) -> Result<Self> {
        let (inventory, clock) = (Inventory::of(&node.host), node.host.system.now());
        let interrupted = Change::is_pending(&node.host);
        if let Some((_, error, _)) = inventory.unreadable.first() {
            return Err(error.clone());
        }
        match check_clock(&inventory, clock) {
            Err(doubt) if wish.trusts_clock => {
                Finding::of(doubt).named("clock").record_as_accepted(&node.host)
            }
            other => other?,
        }
        let extended = inventory.authorities.iter().filter(|it| is_extendable(it, clock));
        let extended = extended
            .filter_map(|it| Some((&*it.file, &it.signer.as_ref()?.certificate, Way::Extend)));
        let leaves = due(node, &inventory, wish).into_iter();
        let due = extended
            .chain(leaves.map(|(leaf, way)| (leaf.used.place.file(), &leaf.certificate, way)))
            .map(|(file, it, way)| Due { file: file.into(), not_after: it.not_after, way });
        Ok(Self {
            node: node.name.clone(),
            clock,
            is_control_plane: node.is_control_plane,
            lapsed: inventory.lapsed(clock).into_iter().map(Into::into).collect(),
            interrupted,
            due: due.collect(),
            notes: notes(&inventory, clock),
        })
    }

    /// Whether the node has something to renew that needs nobody's hand.
    pub fn has_work(&self) -> bool {
        self.due.iter().any(|due| due.way != Way::Request)
    }

    pub fn has_requests(&self) -> bool {
        self.due.iter().any(|due| due.way == Way::Request)
    }
}

/// What a renewal leaves for the operator.
pub fn notes(inventory: &Inventory, now: Timestamp) -> Vec<String> {
    let mut notes = Vec::new();
    for Authority { ca, certificates, signer, .. } in &inventory.authorities {
        let end = certificates.iter().map(|it| it.not_after).max().unwrap_or(now);
        if signer.is_some() && (now..after(now, super::renewal::YEAR)).contains(&end) {
            notes.push(format!(
                "The {ca} CA ends at {end}, and all that it signed with it: see `certs rotate-ca`."
            ));
        }
    }
    // Whether a user should go on being an administrator is not sealift's to decide.
    let admin = inventory.leaves.iter().find(|it| it.used.place.file() == ADMIN_KUBECONFIG);
    for (file, copy) in inventory.others.iter().filter(|(file, _)| file.ends_with(".kube/config")) {
        let is_older = |admin: &Leaf| {
            admin.certificate != *copy
                && admin.certificate.profile.common_names == copy.profile.common_names
        };
        if admin.is_some_and(is_older) {
            notes.push(format!(
                "{} is an older copy of admin.conf, and ends at {}: copy {ADMIN_KUBECONFIG} again.",
                file.display(),
                copy.not_after
            ));
        }
    }
    notes
}

impl fmt::Display for Survey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nothing = if self.due.is_empty() { " nothing is due" } else { "" };
        writeln!(f, "{}, whose clock says {:.0}:{nothing}", self.node, self.clock)?;
        for Due { file, not_after, way } in &self.due {
            let way = match way {
                Way::Sign | Way::AskTheCluster => "renew",
                Way::Request if self.is_control_plane => "leave, and write a request for",
                Way::Request => "write a request for",
                Way::Extend => "extend the CA",
            };
            let ends = if *not_after < self.clock { "expired" } else { "ends" };
            writeln!(f, "  {way} {} ({ends} {})", file.display(), not_after.strftime("%F"))?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_record_of_format_1_opens_whole() {
        sealift_host::testing::assert_opens_whole::<Recent>(RECENT);
    }
}
