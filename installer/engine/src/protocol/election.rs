//! Who leads. No two machines' clocks are compared: a Lease has expired when a candidate has
//! itself watched it stay unchanged for its whole duration, with the API server answering.

use std::time::Duration;

use sealift_kube::ApiError;
use sealift_manifests::NodeName;

use super::{Cluster, Session};

/// How long a Lease must stay unchanged before another control-plane node takes it.
pub const LEASE_DURATION: Duration = Duration::from_secs(40);
/// A holder that has not renewed for this long stops acting, well before anyone can take over.
const ACT_WITHIN: Duration = Duration::from_secs(20);
pub const RENEW_EVERY: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Lease {
    /// `None` if it does not exist yet.
    pub resource_version: Option<String>,
    pub holder: Option<(NodeName, Session)>,
    pub term: u32,
    /// Set by `sealift-node pause`.
    pub paused: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Role {
    Leading {
        term: u32,
        paused: bool,
    },
    /// The Lease could not be read or renewed in time. Nothing may be done until it can.
    Unsure,
    StandingBy(NodeName),
}

pub struct Election {
    me: (NodeName, Session),
    role: Role,
    renewed_at: Duration,
    /// The resource version of another's Lease, and since when it has had it.
    unchanged: Option<(Option<String>, Duration)>,
    next_look: Duration,
}

impl Election {
    pub fn new(name: NodeName, session: Session) -> Self {
        Self {
            me: (name, session),
            role: Role::Unsure,
            renewed_at: Duration::ZERO,
            unchanged: None,
            next_look: Duration::ZERO,
        }
    }

    pub fn tick(&mut self, cluster: &mut impl Cluster, now: Duration) -> Role {
        if now >= self.next_look {
            self.next_look = now + RENEW_EVERY;
            match self.look(cluster, now) {
                Ok(role) => self.role = role,
                Err(_) => self.lost_sight(),
            }
        }
        match self.role {
            Role::Leading { .. } if now - self.renewed_at > ACT_WITHIN => Role::Unsure,
            _ => self.role.clone(),
        }
    }

    /// The holder could not have renewed during an outage, so the wait for its expiry starts anew.
    pub fn lost_sight(&mut self) {
        self.unchanged = None;
    }

    fn look(&mut self, cluster: &mut impl Cluster, now: Duration) -> Result<Role, ApiError> {
        let mut lease = cluster.lease()?.unwrap_or_default();
        // An earlier session of this very node is dead: this process holds the node's lock.
        if let Some((other, _)) = lease.holder.as_ref().filter(|(name, _)| *name != self.me.0) {
            self.role = Role::StandingBy(other.clone());
            let seen =
                self.unchanged.take().filter(|(version, _)| *version == lease.resource_version);
            let (_, since) =
                self.unchanged.insert(seen.unwrap_or((lease.resource_version.clone(), now)));
            if now - *since < LEASE_DURATION {
                return Ok(self.role.clone());
            }
        }
        if lease.holder.as_ref() != Some(&self.me) {
            // Orders count too, in case somebody deleted the Lease.
            let terms = cluster
                .nodes()
                .view()
                .values()
                .filter_map(|node| Some(node.order.as_ref()?.id.term));
            lease.term = terms.fold(lease.term, u32::max).saturating_add(1);
            lease.holder = Some(self.me.clone());
        }
        cluster.put_lease(&lease)?;
        self.renewed_at = now;
        Ok(Role::Leading { term: lease.term, paused: lease.paused })
    }

    /// Frees the Lease if this installer holds it. If that fails, it expires.
    pub fn resign(&mut self, cluster: &mut impl Cluster) {
        if let Some(lease) =
            cluster.lease().ok().flatten().filter(|lease| lease.holder.as_ref() == Some(&self.me))
        {
            let _ = cluster.put_lease(&Lease { holder: None, paused: false, ..lease });
        }
        self.role = Role::Unsure;
    }
}
