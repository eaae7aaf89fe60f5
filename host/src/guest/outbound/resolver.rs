//! DNS resolution for hosts that only a wildcard rule allows.

use reqwest::dns::{Addrs, Name, Resolve, Resolving};

use super::rules::is_public_address;

#[derive(Debug, thiserror::Error)]
#[error(
    "it has no public address, and a wildcard allows only public ones; list the host in `outbound`"
)]
pub struct NoPublicAddress;

/// Filters out non-public addresses. The client connects to exactly the addresses that were
/// checked, which prevents DNS rebinding.
pub struct PublicAddressResolver;

impl Resolve for PublicAddressResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let public_addresses: Vec<_> = tokio::net::lookup_host((name.as_str(), 0))
                .await?
                .filter(|address| is_public_address(address.ip()))
                .collect();
            if public_addresses.is_empty() {
                return Err(NoPublicAddress.into());
            }
            Ok(Box::new(public_addresses.into_iter()) as Addrs)
        })
    }
}
