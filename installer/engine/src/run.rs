//! The loops that drive the protocol's two roles on a real node.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use sealift_manifests::{Error, Result, text};
use sealift_this_node::ThisNode;
use sealift_this_node::versions;

use crate::cluster::LiveCluster;
use crate::cluster::watch::NodeWatch;
use crate::operation::{Operation, wrong_command};
use crate::pace::Pace;
use crate::protocol::{Answer, Follower, Leader, Request, Session, Settings};

/// Both roles only look into a queue at this pace; the API server is asked nothing.
const TICK: Duration = Duration::from_millis(50);
const REMIND_EVERY: Duration = Duration::from_secs(60);

/// Takes part in an operation until it is over. A control-plane node also leads, or stands by to.
pub fn take_part(operation: &impl Operation) -> Result<()> {
    let (node, host) = (operation.node(), &operation.node().host);
    let began = host.system.elapsed();
    let outcome = versions::around(node, || play_both_roles(operation));
    host.system.show(&[]);
    if let Some(run) = host.system.recorded().filter(|run| run.plan.is_some()) {
        let done = run.steps.iter().filter(|step| step.error.is_none()).count();
        let took = text::duration((host.system.elapsed() - began).as_secs());
        host.say(format!("== {} done in {took}", text::count(done, "step")));
        tell_effects(node);
    }
    outcome
}

/// Says what this run has changed, and where its record is.
pub fn tell_effects(node: &ThisNode) {
    let Some(run) = node.host.system.recorded() else { return };
    run.effects().iter().for_each(|line| node.host.say(line));
    if !run.id.is_empty() {
        let (name, id) = (&node.name, run.id);
        node.host.say(format!("the record of this run, on {name}: `sealift-node history {id}`"));
    }
}

fn play_both_roles(operation: &impl Operation) -> Result<()> {
    let (session, stop) = (Session::random()?, AtomicBool::new(false));
    if !operation.node().is_control_plane {
        return follow(operation, &session, &stop);
    }
    thread::scope(|scope| {
        let follower = scope.spawn(|| follow(operation, &session, &stop));
        let led = lead(operation, &session, || follower.is_finished());
        stop.store(true, Ordering::Relaxed);
        let followed = follower.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        led.transpose().unwrap_or(followed)
    })
}

/// Tries `observe` until the API server answers. After a power cut, or while a control-plane node
/// restarts, that takes a while.
pub fn patiently<T>(operation: &impl Operation, observe: impl Fn() -> Result<T>) -> Result<T> {
    let (host, timeout) = (&operation.node().host, operation.options().timeout);
    host.wait_out_failures("the cluster", timeout, observe)
}

/// Returns `None` if the follower ended first, and not by this leader's order.
fn lead(
    operation: &impl Operation,
    session: &Session,
    follower_has_ended: impl Fn() -> bool,
) -> Result<Option<()>> {
    let (system, options) = (&operation.node().host.system, operation.options());
    let settings = Settings {
        command: operation.command(),
        timeout: options.timeout,
        health_timeout: options.health_timeout,
        skipped: options.skipped.clone(),
        resumes: operation.has_begun()?,
        finish_by: options.finish_by.map(|end| {
            system.elapsed()
                + Duration::try_from(end.duration_since(system.now())).unwrap_or_default()
        }),
        pace: Pace::of_earlier_runs(&operation.node().host),
    };
    let mut leader =
        Leader::new(operation.node().name.clone(), session.clone(), operation.id(), settings);
    let mut cluster = LiveCluster::new(operation)?;
    loop {
        let last_tick = follower_has_ended();
        match leader.tick(&mut cluster, system.elapsed()) {
            Some(outcome) => return outcome.map(Some),
            None if last_tick => return Ok(None),
            None => system.sleep(TICK),
        }
    }
}

fn follow(operation: &impl Operation, session: &Session, stop: &AtomicBool) -> Result<()> {
    let (node, host) = (operation.node(), &operation.node().host);
    let mut watch = NodeWatch::new(host, &node.kubelet_api(), Some(&node.name));
    let mut follower =
        Follower::new(node.name.clone(), session.clone(), operation.id(), operation.progress()?);
    // On a control-plane node the leader reports progress.
    let say = |line: String| {
        if !node.is_control_plane {
            host.say(line)
        }
    };
    say(format!("{} has joined, and waits for a leader", node.name));

    let mut all_well_at = host.system.elapsed();
    let mut reminded_at = all_well_at;
    while !stop.load(Ordering::Relaxed) {
        let (polled, now) = (follower.poll(&mut watch), host.system.elapsed());
        let trouble = match polled {
            Ok(Some(order)) => {
                let outcome = match order.request {
                    Request::End { error } => return error.map_or(Ok(()), Err),
                    Request::Wait => continue,
                    Request::Check => operation.node_findings().inspect(|findings| {
                        let accepted = findings.iter().filter(|it| it.accepted);
                        accepted.for_each(|it| it.record_as_accepted(host));
                    }),
                    Request::Do(step) => {
                        say(step.to_string());
                        let known = step.parse().ok_or_else(|| wrong_command(&step));
                        let outcome = known.and_then(|step| operation.run(step));
                        let seconds = (host.system.elapsed() - now).as_secs();
                        let error = outcome.as_ref().err();
                        host.system.record(step.done(
                            &node.name,
                            host.system.now(),
                            seconds,
                            error,
                        ));
                        outcome.map(|()| Vec::new())
                    }
                };
                follower.answer(Answer::new(order.id, outcome), operation.progress()?);
                (all_well_at, reminded_at) = (host.system.elapsed(), host.system.elapsed());
                continue;
            }
            Ok(None) if follower.is_in_a_run() => None,
            Ok(None) => {
                Some(Error::refused("no control-plane node has become the leader").hint(format!(
                    "run the same `sealift-node {}` on a control-plane node, and here again",
                    operation.command()
                )))
            }
            Err(outage) => Some(outage.into()),
        };
        if now - reminded_at >= REMIND_EVERY {
            reminded_at = now;
            say(format!(
                "waiting: {}",
                trouble.as_ref().map_or("it is another node's turn", |trouble| &trouble.message)
            ));
        }
        match trouble {
            None => all_well_at = now,
            Some(trouble) if now - all_well_at >= operation.options().timeout => {
                return Err(trouble
                    .about(format!("gave up after {} s", operation.options().timeout.as_secs())));
            }
            Some(_) => {}
        }
        host.system.sleep(TICK);
    }
    Ok(())
}
