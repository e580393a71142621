//! Each resource's next status: a pure function of the resources, the Nodes and the time. Any
//! control-plane node may compute and write it, so there is no leader, and no state outside the
//! cluster.

mod attempt;
mod member;

use jiff::{SignedDuration, Timestamp};
pub use member::{Member, Pulses, step_under_way};
use sealift_manifests::resource::{Condition, Kind, Phase, Resource, Status};

use super::window::Gate;

/// How often a renewal with `within` looks again.
const STANDING_EVERY: SignedDuration = SignedDuration::from_hours(24);

pub struct World<'a> {
    /// The oldest first.
    pub resources: &'a [Resource],
    pub members: &'a [Member],
    pub gate: &'a dyn Fn(&Resource) -> Gate,
    pub now: Timestamp,
}

/// The one resource that nodes work on. Two control-plane nodes may each have given the turn to
/// another.
pub fn turn(resources: &[Resource]) -> Option<&Resource> {
    let claiming = resources.iter().filter(|it| it.status.phase.has_the_turn());
    claiming.min_by_key(|it| it.status.phase == Phase::Preparing)
}

/// Whether its status stays as it is, whatever the Nodes say.
pub fn is_settled(resource: &Resource, now: Timestamp) -> bool {
    let status = &resource.status;
    status.phase.is_final()
        && status.observed_generation == resource.metadata.generation
        && !is_due_again(resource, now)
}

fn is_due_again(resource: &Resource, now: Timestamp) -> bool {
    resource.kind == Kind::CertificateRenewal
        && resource.spec.contains_key("within")
        && !resource.is_dry_run()
        && resource.status.phase.is_final()
        && unchanged_for(&resource.status, now).abs() >= STANDING_EVERY
}

fn unchanged_for(status: &Status, now: Timestamp) -> SignedDuration {
    status.changed_at.parse().map(|then| now.duration_since(then)).unwrap_or_default()
}

/// One status for each of the world's resources.
pub fn next(world: &World) -> Vec<Status> {
    // The turn is given only once it is seen to be free, since each status is a write of its own.
    let mut ahead = turn(world.resources).map(Resource::title).or_else(|| {
        let busy = world.members.iter().find(|it| it.is_control_plane && it.is_at_work());
        busy.map(|member| format!("the end of the last run on {}", member.name))
    });
    let next = |resource: &Resource| {
        let (before, mut resource) = (&resource.status, resource.clone());
        let waits_for = ahead.clone().filter(|title| *title != resource.title());
        let is_again = is_due_again(&resource, world.now);
        attempt::advance(&mut resource, world, waits_for, is_again);
        if resource.status.phase.has_the_turn() {
            ahead.get_or_insert(resource.title());
        }
        stamped(resource, before, world.now)
    };
    world.resources.iter().map(next).collect()
}

fn stamped(resource: Resource, before: &Status, now: Timestamp) -> Status {
    let (mut status, generation) = (resource.status, resource.metadata.generation);
    let now = format!("{now:.0}");
    if (status.attempt, status.phase, &status.nodes)
        != (before.attempt, before.phase, &before.nodes)
    {
        status.changed_at.clone_from(&now);
    }
    status.observed_generation = generation;
    let facts = [
        ("Progressing", status.phase.has_the_turn()),
        ("Complete", status.phase == Phase::Succeeded),
        ("Failed", status.phase == Phase::Failed),
    ];
    let condition = |(kind, holds): (&str, bool)| {
        let truth = if holds { "True" } else { "False" };
        let same = before.conditions.iter().find(|it| it.kind == kind && it.status == truth);
        Condition {
            kind: kind.into(),
            status: truth.into(),
            reason: status.reason.clone(),
            message: if holds { status.message.clone() } else { String::new() },
            observed_generation: generation,
            last_transition_time: same.map_or(&now, |it| &it.last_transition_time).clone(),
        }
    };
    status.conditions = facts.map(condition).into();
    status
}
