//! Resolves and binds listen addresses.

use std::io::ErrorKind;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result, anyhow};
use tokio::net::{TcpListener, TcpSocket, lookup_host};

const LISTEN_BACKLOG: u32 = 4096;

/// Prefers IPv4 if `address` resolves to both families.
pub async fn resolve_address(address: &str) -> Result<SocketAddr> {
    lookup_host(address)
        .await
        .ok()
        .and_then(|candidates| candidates.min_by_key(SocketAddr::is_ipv6))
        .with_context(|| {
            format!(
                "cannot listen on {address:?}: expected an address and a port, \
                 such as 127.0.0.1:8787"
            )
        })
}

pub async fn bind_listener(address: &str) -> Result<TcpListener> {
    let socket_address = resolve_address(address).await?;
    let socket = if socket_address.is_ipv4() {
        TcpSocket::new_v4()?
    } else {
        TcpSocket::new_v6()?
    };
    socket.set_reuseaddr(true)?;
    socket
        .bind(socket_address)
        .and_then(|()| socket.listen(LISTEN_BACKLOG))
        .map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => anyhow!(
                "cannot listen on {address}: the port is in use; choose another with --listen"
            ),
            _ => anyhow!("cannot listen on {address}: {error}"),
        })
}

/// Replaces an unspecified IP in `address` with loopback, so that local commands can connect to it.
pub fn to_connectable_address(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    address
}
