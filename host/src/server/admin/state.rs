//! The dependencies of the admin handlers.

use std::sync::Arc;

use super::totals::TotalsCache;
use crate::cluster::Cluster;
use crate::common::error::{CallError, ErrorCode};
use crate::deploy::Deployer;
use crate::object::ObjectRuntime;
use crate::server::shutdown::ShutdownSignal;
use crate::server::websocket::SocketAcceptor;

#[derive(Clone)]
pub struct AdminState {
    pub objects: Arc<ObjectRuntime>,
    pub deployer: Arc<Deployer>,
    pub cluster: Option<Arc<Cluster>>,
    pub sockets: SocketAcceptor,
    pub shutdown: ShutdownSignal,
    pub totals_cache: Arc<TotalsCache>,
}

impl AdminState {
    pub fn require_cluster(&self) -> Result<&Arc<Cluster>, CallError> {
        self.cluster
            .as_ref()
            .ok_or_else(|| CallError::new(ErrorCode::NotFound, "this host is not in a cluster"))
    }
}
