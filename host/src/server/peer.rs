//! The client's address and scheme, from the connection or from trusted proxies.

use std::net::{IpAddr, SocketAddr};

use hyper::HeaderMap;
use ipnet::IpNet;

#[derive(Clone, Copy, Default)]
pub struct Peer {
    /// `None` for an in-process client, or if a proxy has forwarded an invalid address.
    pub address: Option<IpAddr>,
    pub is_secure: bool,
}

impl Peer {
    /// Returns the original client if this peer is one of `trusted_proxies`.
    ///
    /// Each proxy appends its own peer to `X-Forwarded-For`. The client can forge earlier entries,
    /// so the search runs backwards and stops at the first untrusted address.
    pub fn resolve_forwarded(mut self, trusted_proxies: &[IpNet], headers: &HeaderMap) -> Self {
        if !self.is_in_ranges(trusted_proxies) {
            return self;
        }
        if let Some(scheme) = split_header_in_reverse(headers, "x-forwarded-proto").next() {
            self.is_secure = scheme.eq_ignore_ascii_case("https");
        }
        for hop in split_header_in_reverse(headers, "x-forwarded-for") {
            self.address = parse_forwarded_address(hop);
            if !self.is_in_ranges(trusted_proxies) {
                break;
            }
        }
        self
    }

    fn is_in_ranges(&self, ranges: &[IpNet]) -> bool {
        self.address
            .is_some_and(|address| ranges.iter().any(|range| range.contains(&address)))
    }
}

fn split_header_in_reverse<'a>(
    headers: &'a HeaderMap,
    name: &'static str,
) -> impl Iterator<Item = &'a str> {
    headers
        .get_all(name)
        .into_iter()
        .rev()
        .flat_map(|value| value.to_str().unwrap_or_default().rsplit(','))
        .map(str::trim)
}

/// `hop` is an IP address, with or without a port.
fn parse_forwarded_address(hop: &str) -> Option<IpAddr> {
    let address = hop
        .parse::<IpAddr>()
        .or_else(|_| hop.parse::<SocketAddr>().map(|address| address.ip()))
        .ok()?;
    Some(address.to_canonical())
}
