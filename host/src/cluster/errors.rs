//! The errors of calls that cannot reach their object's node.

use crate::common::error::CallError;

pub fn create_no_lease_error() -> CallError {
    let message =
        "this node has not joined the cluster, or has lost its database; its log says why";
    CallError::node_unavailable(message).into_retryable()
}

pub fn create_unreachable_error() -> CallError {
    CallError::node_unavailable("the object's node cannot be reached").into_retryable()
}

pub fn create_link_lost_error() -> CallError {
    let message =
        "the link to the object's node was lost, so the call may or may not have taken effect";
    CallError::node_unavailable(message)
}
