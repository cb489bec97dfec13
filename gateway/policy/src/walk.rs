//! One request's way through a policy: a state machine that returns whenever it needs the driver.

use crate::nodes::Action;
use crate::{
    Config, ErrorCode, FaultRun, FaultStep, Host, InterruptMode, Local, NodeError, Policy,
    Transaction, Upstream,
};
use std::time::Duration;

const UNHANDLED_BODY: &[u8] =
    br#"{"error": "internal_error", "message": "Unhandled error in routing policy"}"#;

const INJECTED: NodeError = NodeError {
    code: ErrorCode::FaultInjected,
    detail: "The request was aborted by fault injection",
};

/// What the driver must do before it steps again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step<'a> {
    /// An injected delay, which the driver may cut short.
    Wait(Duration),
    /// Send the request. On success, fill `response`, set `answer` to `Upstream` and reset
    /// `response_body`; otherwise call [`Walk::fail`].
    Forward { node: usize, upstream: &'a Upstream },
    /// Fill `request_body`, and leave it `Whole` or `TooLarge`. Asked only for a form.
    ReadRequestBody,
    /// Likewise `response_body`, or call [`Walk::fail`]. Asked only for an upstream's answer.
    ReadResponseBody,
    /// Strike now. Only a hang that ends is followed by another step.
    Interrupt(InterruptMode),
    /// The end: `response` is final, and `answer` says where its body is.
    Respond,
}

#[derive(Clone, Copy, Debug)]
enum Stage {
    Arriving,
    Inside,
    Forwarded,
    Failed(NodeError),
    Finished,
}

/// Keep it until the response is sent: dropping it frees its `max_active` slots.
#[derive(Debug)]
pub struct Walk {
    route: u32,
    node: u16,
    stage: Stage,
    catch_all_entered: bool,
    last_upstream: Option<u16>,
    last_error: Option<(NodeError, u16)>,
    fault: FaultRun,
}

impl Walk {
    #[inline]
    pub fn new(config: &Config, route: usize) -> Walk {
        Walk {
            route: route as u32,
            node: config.policies[config.routes[route].policy].listener as u16,
            stage: Stage::Arriving,
            catch_all_entered: false,
            last_upstream: None,
            last_error: None,
            fault: FaultRun::default(),
        }
    }

    /// The `Forward` or `ReadResponseBody` just asked for failed. Either is its upstream's error.
    pub fn fail(&mut self, error: NodeError) {
        self.node = self.last_upstream.unwrap_or(self.node);
        self.stage = Stage::Failed(error);
    }

    /// `config` is the one that the walk began with.
    pub fn step<'a>(
        &mut self,
        config: &'a Config,
        transaction: &mut Transaction,
        local: &mut Local,
        host: &mut impl Host,
    ) -> Step<'a> {
        let route = &config.routes[self.route as usize];
        let policy = &config.policies[route.policy];
        match self.stage {
            Stage::Arriving | Stage::Inside => {}
            Stage::Finished => return Step::Respond,
            Stage::Forwarded => {
                transaction.effects.packet_loss = None;
                self.go(policy.nodes[usize::from(self.node)].success);
            }
            Stage::Failed(error) => {
                transaction.effects.packet_loss = None;
                transaction.discard_answer();
                self.leave_by_error(error, policy, transaction, host);
            }
        }
        while !matches!(self.stage, Stage::Finished) {
            let index = usize::from(self.node);
            let node = &policy.nodes[index];
            if let Stage::Arriving = self.stage {
                self.stage = Stage::Inside;
                self.catch_all_entered |= policy.catch_all == Some(index);
                self.fault.restart();
                host.node_entered(index);
            }
            match &node.action {
                Action::Listener | Action::Client => {}
                Action::Rewrite(rewrite) => rewrite.apply(transaction),
                Action::ErrorHandler(handler) => {
                    handler.apply(
                        transaction,
                        self.last_error
                            .map(|(error, node)| (error, &*policy.nodes[usize::from(node)].id)),
                    );
                }
                Action::Upstream {
                    form_first: true, ..
                } if transaction.has_unread_form() => return Step::ReadRequestBody,
                Action::Upstream { upstream, .. } => {
                    (self.stage, self.last_upstream) = (Stage::Forwarded, Some(self.node));
                    return Step::Forward {
                        node: index,
                        upstream,
                    };
                }
                Action::Fault(fault) => {
                    match self
                        .fault
                        .step(fault, &route.name, transaction, local, host)
                    {
                        FaultStep::Wait(duration) => return Step::Wait(duration),
                        FaultStep::ReadRequestBody => return Step::ReadRequestBody,
                        FaultStep::ReadResponseBody => return Step::ReadResponseBody,
                        FaultStep::Interrupt(mode) => return Step::Interrupt(mode),
                        FaultStep::Passed => {}
                        FaultStep::Aborted => {
                            self.leave_by_error(INJECTED, policy, transaction, host);
                            continue;
                        }
                    }
                }
            }
            self.go(node.success);
        }
        transaction.finish();
        Step::Respond
    }

    #[inline]
    fn go(&mut self, next: Option<usize>) {
        match next {
            Some(next) => (self.node, self.stage) = (next as u16, Stage::Arriving),
            None => self.stage = Stage::Finished,
        }
    }

    fn leave_by_error(
        &mut self,
        error: NodeError,
        policy: &Policy,
        transaction: &mut Transaction,
        host: &mut impl Host,
    ) {
        let index = usize::from(self.node);
        host.node_failed(index, error);
        self.last_error = Some((error, self.node));
        let next = policy.nodes[index]
            .error
            .or(policy.catch_all.filter(|_| !self.catch_all_entered));
        if next.is_none() {
            host.unhandled(index, error);
            transaction.discard_answer();
            transaction.prepare(500);
            transaction.set_content_type("application/json");
            transaction.prepared_body.extend_from_slice(UNHANDLED_BODY);
        }
        self.go(next);
    }
}
