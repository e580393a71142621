//! Every installer's role: read this Node's order, and answer it. The kubelet's credentials suffice.

use sealift_kube::ApiError;
use sealift_manifests::{Digest, NodeName};
use sealift_this_node::named_step::NamedStep;
use serde_json::Value;

use super::{Answer, NodeChange, Nodes, Order, Report, Request, Session};

pub struct Follower {
    name: NodeName,
    report: Report,
    in_a_run: bool,
    /// The step of the order that is being obeyed.
    doing: Option<NamedStep>,
}

impl Follower {
    pub fn new(name: NodeName, session: Session, operation: Digest, progress: Value) -> Self {
        let report = Report { session, bundle: operation, progress, answer: None, failure: None };
        Self { name, report, in_a_run: false, doing: None }
    }

    /// Publishes the report if the Node lacks it, and returns the order to obey now, if there is one.
    pub fn poll(&mut self, nodes: &mut dyn Nodes) -> Result<Option<Order>, ApiError> {
        nodes.sync()?;
        let view = nodes
            .view()
            .get(&self.name)
            .cloned()
            .ok_or_else(|| ApiError::NotFound(format!("Node {}", self.name)))?;
        if view.report.as_ref() != Some(&self.report) {
            nodes.change(&view, NodeChange::Report(self.report.clone().into()))?;
        }
        // An order for an earlier installer says nothing of whether a leader is at work now.
        let order = view.order.filter(|order| order.session == self.report.session);
        self.in_a_run = order.as_ref().is_some_and(|it| !matches!(it.request, Request::End { .. }));
        let answered = self.report.answer.as_ref().map(|answer| answer.id);
        let order = order.filter(|it| it.request != Request::Wait && Some(it.id) > answered);
        if let Some(Order { request: Request::Do(step), .. }) = &order {
            self.doing = Some(step.clone());
        }
        Ok(order)
    }

    /// Records an answer. The next poll publishes it.
    pub fn answer(&mut self, answer: Answer, progress: Value) {
        if let Some((step, error)) = self.doing.take().zip(answer.error.as_ref()) {
            self.report.failure = Some(error.clone().about(step));
        }
        (self.report.answer, self.report.progress) = (Some(answer), progress);
    }

    /// Whether a leader has counted this installer in and not yet ended its run.
    pub fn is_in_a_run(&self) -> bool {
        self.in_a_run
    }
}
