//! Runs a plan, phase by phase. After the first failure no task starts, and those under way end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use sealift_manifests::{Digest, Error, ErrorKind, NodeName, Result, Version, text};
use sealift_this_node::named_step::NamedStep;

use super::deadline::{self, Stop};
use super::dispatch::Dispatch;
use super::every::Every;
use super::tick::Tick;
use super::view::View;
use super::{Cluster, Cordon, NodeChange, OrderId, Permit, Request, Resume, Settings};
use crate::pace::Pace;
use crate::plan::{Effect, Plan};

const NOT_READY: &str = "; it is not Ready (if it has crashed, and this run has no --cluster, run the same command there again)";
const HEALTH_EVERY: Duration = Duration::from_secs(2);
/// Each ended step costs a request for its Event, and a long tick would lose the Lease.
const ENDS_PER_TICK: usize = 10;
const REMIND_EVERY: Duration = Duration::from_secs(60);

pub struct Execution<Step> {
    pub plan: Plan<Step>,
    /// The plan only finishes what was under way, so the cluster is not yet at any one version.
    pub is_partial: bool,
    phase: usize,
    /// How many of the phase's tasks have started.
    started: usize,
    active: Vec<Active>,
    failures: Vec<Error>,
    /// Since when nothing has been under way, while waiting for health.
    stalled_since: Option<Duration>,
    /// Since when health has been awaited, and what has been said against it.
    objections: Option<(Duration, BTreeSet<Digest>)>,
    next_health: Duration,
    reminder: Every,
    /// How many steps have begun.
    begun: usize,
    pace: Pace,
    stop: Option<Stop>,
    /// What holds the next step up.
    awaited: Option<String>,
    redraw: Every,
}

/// A task that is under way.
struct Active {
    task: usize,
    step: usize,
    /// Among all steps of the plan, from 1.
    number: usize,
    id: OrderId,
    since: Duration,
    reminder: Every,
}

impl<Step: Resume> Execution<Step> {
    pub fn new(plan: Plan<Step>, is_partial: bool, pace: Pace, now: Duration) -> Self {
        let reminder = Every::after(now, Duration::ZERO, Duration::from_secs(30));
        Self {
            plan,
            is_partial,
            phase: 0,
            started: 0,
            active: Vec::new(),
            failures: Vec::new(),
            stalled_since: None,
            objections: None,
            next_health: now,
            reminder,
            begun: 0,
            pace,
            stop: None,
            awaited: None,
            redraw: Every::after(now, Duration::ZERO, Duration::from_secs(1)),
        }
    }

    /// Returns the outcome once the plan has ended.
    pub fn tick(
        &mut self,
        tick: &mut Tick<impl Cluster<Step = Step>>,
        paused: bool,
    ) -> Option<Result<()>> {
        let outcome = self.advance(tick, paused);
        self.show(tick.cluster, None, tick.now);
        outcome
    }

    /// Renews the view, if that is due. `outage` is why the leader cannot act.
    pub fn show(&mut self, cluster: &mut impl Cluster, outage: Option<&str>, now: Duration) {
        if !self.redraw.is_due(now) {
            return;
        }
        let Some((phase, later)) = self.plan.phases[self.phase..].split_first() else { return };
        let waiting =
            phase.tasks[self.started..].iter().chain(later.iter().flat_map(|it| &it.tasks));
        let mut pending = BTreeMap::from_iter(waiting.map(|task| (&task.node, None)));
        let mut longest = 0;
        for active in &self.active {
            let (task, seconds) = (&phase.tasks[active.task], (now - active.since).as_secs());
            let step = task.steps[active.step];
            pending.insert(&task.node, Some(format!("{step} ({})", text::duration(seconds))));
            let rest = self.pace.of_steps(&task.steps[active.step..]);
            longest = longest.max(rest - seconds.min(self.pace.of_step(step)));
        }
        let to_come = later.iter().map(|phase| self.pace.of_phase(phase, 0)).sum::<u64>();
        let view = View {
            done: self.begun - self.active.len(),
            steps: self.plan.steps().count(),
            seconds_left: longest + self.pace.of_phase(phase, self.started) + to_come,
            title: &phase.title,
            pending,
            awaited: outage.or(self.awaited.as_deref()),
        };
        let lines = view.lines(cluster.nodes().view());
        cluster.show(&lines);
    }

    fn advance(
        &mut self,
        tick: &mut Tick<impl Cluster<Step = Step>>,
        paused: bool,
    ) -> Option<Result<()>> {
        let has_backlog = self.advance_tasks(tick);
        if !self.failures.is_empty() {
            return self.active.is_empty().then(|| Err(self.failure(tick.settings)));
        }
        // A failure may be among the answers that have not been read.
        if has_backlog {
            return None;
        }
        if let Some(version) = self.stop.as_ref().map(|stop| stop.version) {
            let health = self.active.is_empty().then(|| self.await_health(tick, version))??;
            return Some(health.and(Err(self.stop.take()?.outcome)));
        }
        let Some(phase) = self.plan.phases.get(self.phase) else {
            // Even a plan with nothing left in it succeeds only if the cluster is healthy.
            let checked =
                self.plan.phases.last().is_some_and(|last| last.then_healthy_at.is_some());
            return if checked || self.is_partial {
                Some(Ok(()))
            } else {
                self.await_health(tick, self.plan.to)
            };
        };
        if self.started < phase.tasks.len() {
            if !paused {
                return self.start_tasks(tick).err().map(Err);
            }
            self.stalled_since = None;
            let why = match tick.cluster.permit() {
                Permit::Until(_) => "paused: no further node starts until `sealift-node resume`",
                _ => "held by the resource: no further node starts",
            };
            self.awaited = Some(why.into());
            if self.reminder.is_due(tick.now) {
                tick.cluster.say(why);
            }
        } else if self.active.is_empty() {
            match phase
                .then_healthy_at
                .map_or(Some(Ok(())), |version| self.await_health(tick, version))?
            {
                Ok(()) => {
                    (self.phase, self.started, self.stalled_since) = (self.phase + 1, 0, None)
                }
                Err(error) => return Some(Err(error)),
            }
        }
        None
    }

    /// Whether no node is under way, and no failure is yet to be told.
    pub fn can_stop(&self) -> bool {
        self.active.is_empty() && self.failures.is_empty()
    }

    fn start_tasks(&mut self, tick: &mut Tick<impl Cluster<Step = Step>>) -> Result<()> {
        let phase = &self.plan.phases[self.phase];
        while let Some(task) =
            phase.tasks.get(self.started).filter(|_| self.active.len() < phase.at_once)
        {
            if let Some(end) = tick.settings.finish_by.filter(|_| !self.is_partial) {
                // A node that an earlier run has drained is seen through, however late.
                let will_be_uncordoned = |name: &NodeName| {
                    let tasks = self.active.iter().map(|it| &phase.tasks[it.task]);
                    let mut steps = tasks.filter(|it| it.node == *name).flat_map(|it| &it.steps);
                    steps.any(|step| step.effect() == Effect::Uncordon)
                };
                let mut nodes = tick.cluster.nodes().view().values();
                let (at, left) =
                    ((self.phase, self.started), end.saturating_sub(tick.now).as_secs());
                let is_settled =
                    |name| will_be_uncordoned(name) || self.plan.left_out.contains(name);
                if nodes.all(|node| node.cordon.is_none() || is_settled(&node.name)) {
                    self.stop = deadline::judge(&self.plan, at, &self.pace, left);
                }
                if self.stop.is_some() {
                    tick.cluster
                        .say("no further node starts, since it would not end before --finish-by");
                    return Ok(());
                }
            }
            // With one control-plane node down, restarting another could cost the quorum.
            let nodes = tick.cluster.nodes().view();
            let disrupts = task.steps.iter().any(|step| step.effect().risks_the_quorum())
                && nodes.get(&task.node).is_some_and(|node| node.is_control_plane);
            let others =
                nodes.values().filter(|node| node.is_control_plane && node.name != task.node);
            if let Some(down) =
                disrupts.then(|| others.into_iter().find(|node| !node.ready)).flatten()
            {
                let objection =
                    Error::failed(format!("the control-plane node {} is not Ready", down.name));
                return self.stall(tick, objection, tick.settings.timeout);
            }
            if (self.phase, self.started) == (0, 0)
                && let Err(objection) = tick.cluster.begin()
            {
                return self.stall(tick, objection, tick.settings.health_timeout);
            }
            if self.started == 0 {
                tick.cluster.say(&format!("== {}", phase.title));
            }
            self.begun += 1;
            let (number, total) = (self.begun, self.plan.steps().count());
            tick.cluster.say(&format!("[{number}/{total}] {}: {}", task.node, task.steps[0]));
            self.active.push(Active::new((self.started, 0), number, tick.dispatch, tick.now));
            (self.started, self.stalled_since, self.awaited) = (self.started + 1, None, None);
        }
        Ok(())
    }

    /// Returns whether it may have left answers for the next tick.
    fn advance_tasks(&mut self, tick: &mut Tick<impl Cluster<Step = Step>>) -> bool {
        let &mut Tick { ref mut cluster, ref mut dispatch, settings, now } = tick;
        let mut ended = 0;
        self.active.retain_mut(|active| {
            if ended == ENDS_PER_TICK {
                return true;
            }
            let task = &self.plan.phases[self.phase].tasks[active.task];
            let (node, step, seconds) = (&task.node, task.steps[active.step], (now - active.since).as_secs());
            let total = || self.plan.steps().count();
            let outcome = match poll(*cluster, dispatch, node, step, active.id) {
                Some(outcome) => outcome,
                None if now - active.since >= settings.timeout && step.effect() != Effect::Rollout => Err(Error::failed(format!("no answer for {seconds} s"))
                    .hint(format!("see whether {node} is up and read `sealift-node status` there, then run the same command again"))),
                None => {
                    if active.reminder.is_due(now) {
                        let down = cluster.nodes().view().get(node).is_some_and(|node| !node.ready);
                        let note = match step.effect() {
                            _ if down => Some(NOT_READY.to_owned()),
                            Effect::Drain => cluster.drain_obstacle(node).map(|it| format!("; {it}")),
                            _ => None,
                        };
                        let (number, note) = (active.number, note.unwrap_or_default());
                        cluster.say(&format!("[{number}/{}] {node}: {step}: {seconds} s so far{note}", total()));
                    }
                    return true;
                }
            };
            let how = match &outcome {
                Ok(()) => format!("{step}: done in {seconds} s"),
                Err(error) => format!("FAILED: {step}: {}", error.message.lines().next().unwrap_or_default()),
            };
            cluster.say(&format!("[{}/{}] {node}: {how}", active.number, total()));
            cluster.announce(node, step, seconds, &outcome);
            ended += 1;
            if let Err(error) = outcome {
                self.failures.push(explained(*cluster, node, error.about(step)));
                return false;
            }
            self.pace.learn(step, seconds);
            // A node that has been drained is seen through. Any other stops at once after a failure.
            let stop = !self.failures.is_empty() && task.steps[..=active.step].iter().all(|it| it.effect() != Effect::Drain);
            let Some(next) = task.steps.get(active.step + 1).filter(|_| !stop) else { return false };
            self.begun += 1;
            cluster.say(&format!("[{}/{}] {node}: {next}", self.begun, total()));
            *active = Active::new((active.task, active.step + 1), self.begun, dispatch, now);
            true
        });
        ended == ENDS_PER_TICK
    }

    fn await_health(
        &mut self,
        tick: &mut Tick<impl Cluster<Step = Step>>,
        version: Version,
    ) -> Option<Result<()>> {
        if tick.now < self.next_health {
            return None;
        }
        self.next_health = tick.now + HEALTH_EVERY;
        match tick.cluster.health(&self.plan, version) {
            Ok(()) => {
                (self.objections, self.awaited) = (None, None);
                tick.cluster.say(&format!("the cluster is healthy at {version}"));
                Some(Ok(()))
            }
            Err(objection) => {
                // kube-proxy rolls one node at a time, so the patience counts from the last news.
                let (began, heard) =
                    self.objections.get_or_insert_with(|| (tick.now, BTreeSet::new()));
                if heard.insert(Digest::of(&objection.message))
                    && tick.now - *began < tick.settings.timeout
                {
                    self.stalled_since = None;
                }
                self.stall(tick, objection, tick.settings.health_timeout).err().map(Err)
            }
        }
    }

    /// Bears with `objection` for up to `patience`.
    fn stall(
        &mut self,
        tick: &mut Tick<impl Cluster<Step = Step>>,
        objection: Error,
        patience: Duration,
    ) -> Result<()> {
        if tick.now - *self.stalled_since.get_or_insert(tick.now) >= patience {
            let error = objection
                .about(format!("the cluster is not healthy after {} s", patience.as_secs()));
            return Err(error.or_hint("see `kubectl get nodes,pods -n kube-system -o wide`, remove the cause, then run the same command again"));
        }
        if self.reminder.is_due(tick.now) {
            tick.cluster.say(&format!("waiting for health: {objection}"));
        }
        self.awaited = Some(objection.message);
        Ok(())
    }

    fn failure(&self, settings: &Settings) -> Error {
        let messages: Vec<&str> =
            self.failures.iter().map(|error| error.message.as_str()).collect();
        let untouched = self.plan.phases[self.phase].tasks.len() - self.started;
        let rest = if untouched > 0 {
            format!("; {} of this phase did not start", text::count(untouched, "node"))
        } else {
            String::new()
        };
        Error {
            message: format!(
                "{}\nThe {} has stopped{rest}.",
                messages.join("\n"),
                settings.command
            ),
            ..self.failures[0].clone()
        }
    }
}

impl Active {
    fn new(
        (task, step): (usize, usize),
        number: usize,
        dispatch: &mut Dispatch,
        now: Duration,
    ) -> Self {
        Self {
            task,
            step,
            number,
            id: dispatch.next_id(),
            since: now,
            reminder: Every::after(now, REMIND_EVERY / 2, REMIND_EVERY),
        }
    }
}

/// Moves one step along. Returns its outcome once it has one.
fn poll<Step: Resume>(
    cluster: &mut impl Cluster<Step = Step>,
    dispatch: &mut Dispatch,
    name: &NodeName,
    step: Step,
    id: OrderId,
) -> Option<Result<()>> {
    let Some(node) = cluster.nodes().view().get(name) else {
        return Some(Err(Error::failed("the Node was deleted")
            .hint("run the same command again, to plan without it")));
    };
    let change = match step.effect() {
        Effect::Drain if node.cordon.is_some() && node.unschedulable => return cluster.drain(name),
        Effect::Drain => {
            NodeChange::Cordon(if node.unschedulable { Cordon::User } else { Cordon::Sealift })
        }
        Effect::Uncordon if node.cordon.is_none() => return Some(Ok(())),
        Effect::Uncordon if !node.ready => return None,
        Effect::Uncordon => NodeChange::Uncordon,
        _ => {
            return dispatch
                .ask(cluster, name, id, &Request::Do(NamedStep::of(step)))
                .map(|answer| answer.error.map_or(Ok(()), Err));
        }
    };
    let seen = node.clone();
    // A node that an earlier run began to drain is seen through.
    if step.effect() == Effect::Drain
        && seen.cordon.is_none()
        && let Err(objection) = cluster.may_drain(name)?
    {
        return Some(Err(objection));
    }
    dispatch.change(cluster, &seen, change);
    None
}

/// Says whose failure it is, and what state that node is left in.
pub fn explained(cluster: &mut impl Cluster, name: &NodeName, error: Error) -> Error {
    let cordoned =
        cluster.nodes().view().get(name).is_some_and(|node| node.cordon == Some(Cordon::Sealift));
    let mut error = error.about(name).or_hint("remove the cause, then run the same command again");
    if cordoned {
        error.message += &format!(
            "\n{name} stays cordoned until a rerun finishes it, or until `kubectl uncordon {name}`."
        );
    }
    // "Refused" promises that nothing has changed, which is no longer so.
    if error.kind == ErrorKind::Untrusted { error } else { error.with_kind(ErrorKind::Failed) }
}
