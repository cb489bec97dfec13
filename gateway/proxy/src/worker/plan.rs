use std::sync::Arc;

use crate::Snapshot;
use crate::back::{Group, Pools};

/// A snapshot, with this worker's balancer for each of its upstream nodes.
pub struct Plan {
    pub snapshot: Arc<Snapshot>,
    groups: Vec<Vec<Group>>,
}

impl Plan {
    pub fn new(snapshot: Arc<Snapshot>, pools: &Pools) -> Self {
        let groups = snapshot
            .nodes
            .iter()
            .map(|nodes| {
                nodes
                    .iter()
                    .map(|node| Group::new(&node.endpoints, pools))
                    .collect()
            })
            .collect();
        Self { snapshot, groups }
    }

    pub fn group(&self, policy: usize, node: usize) -> &Group {
        &self.groups[policy][node]
    }
}
