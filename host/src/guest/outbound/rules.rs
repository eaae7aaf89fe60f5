//! The rules that determine which hosts an app may send requests to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::LazyLock;

use ipnet::{IpNet, Ipv6Net};
use serde::Deserialize;
use url::{Host, Url};

/// IANA's special-purpose ranges, which are not routable on the public internet.
const NON_PUBLIC_RANGES: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 \
    172.16.0.0/12 192.0.0.0/24 192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 \
    198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20";

/// The first six segments of 64:ff9b::/96, which NAT64 maps to the IPv4 address in the last 32 bits.
const NAT64_PREFIX: [u16; 6] = [0x64, 0xff9b, 0, 0, 0, 0];

const GLOBAL_UNICAST_RANGE: Ipv6Net =
    Ipv6Net::new_assert(Ipv6Addr::new(0x2000, 0, 0, 0, 0, 0, 0, 0), 3);

/// An entry of the manifest's `outbound`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct HostRule {
    host_pattern: HostPattern,
    port: Option<u16>,
}

#[derive(Clone, Debug)]
enum HostPattern {
    Any,
    /// The domain suffix, including its leading dot.
    Subdomains(String),
    Exact(Host),
}

/// The IP addresses to which a host name may resolve. The variants are in ascending order of
/// permissiveness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AddressScope {
    Public,
    Unrestricted,
}

impl TryFrom<String> for HostRule {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let create_error = || {
            format!(
                "{text:?} is not a host such as \"api.example.com\", \"*.example.com\", \
                 \"localhost:8080\" or \"*\"; omit the scheme and path"
            )
        };
        let (host, port) = match text.trim().rsplit_once(':') {
            Some((host, port)) if !port.ends_with(']') => {
                (host, Some(port.parse().map_err(|_| create_error())?))
            }
            _ => (text.trim(), None),
        };
        let is_wildcard = host.starts_with("*.");
        let name = host.strip_prefix("*.").unwrap_or(host);
        let parsed_host = Host::parse(name.trim_end_matches('.')).map_err(|_| create_error())?;
        let host_pattern = match parsed_host {
            _ if host == "*" => HostPattern::Any,
            _ if name.contains('*') => return Err(create_error()),
            Host::Domain(domain) if is_wildcard => HostPattern::Subdomains(format!(".{domain}")),
            _ if is_wildcard => return Err(create_error()),
            exact_host => HostPattern::Exact(exact_host),
        };
        Ok(Self { host_pattern, port })
    }
}

impl HostRule {
    /// Returns `None` if this rule does not match `url`.
    fn match_url(&self, url: &Url) -> Option<AddressScope> {
        if self.port.is_some() && self.port != url.port_or_known_default() {
            return None;
        }
        let host = match url.host()? {
            Host::Domain(name) => Host::Domain(name.trim_end_matches('.')),
            address => address,
        };
        let is_match = match (&self.host_pattern, host) {
            (HostPattern::Exact(expected_host), host) => {
                return (*expected_host == host).then_some(AddressScope::Unrestricted);
            }
            (HostPattern::Subdomains(suffix), Host::Domain(name)) => name.ends_with(suffix),
            (HostPattern::Subdomains(_), _) => false,
            (HostPattern::Any, Host::Domain(_)) => true,
            // An IP literal bypasses the resolver, so it is checked here.
            (HostPattern::Any, Host::Ipv4(address)) => is_public_address(address.into()),
            (HostPattern::Any, Host::Ipv6(address)) => is_public_address(address.into()),
        };
        is_match.then_some(AddressScope::Public)
    }
}

/// Returns the widest scope that `rules` allow for `url`, or `None` if no rule matches.
pub fn find_allowed_scope(rules: &[HostRule], url: &Url) -> Option<AddressScope> {
    rules.iter().filter_map(|rule| rule.match_url(url)).max()
}

pub fn is_public_address(address: IpAddr) -> bool {
    static RANGES: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
        NON_PUBLIC_RANGES
            .split(' ')
            .map(|range| range.parse().expect("a valid range"))
            .collect()
    });
    match address.to_canonical() {
        IpAddr::V6(v6) if v6.segments()[..6] == NAT64_PREFIX => {
            is_public_address(Ipv4Addr::from_bits(v6.to_bits() as u32).into())
        }
        IpAddr::V6(v6) if !GLOBAL_UNICAST_RANGE.contains(&v6) => false,
        address => !RANGES.iter().any(|range| range.contains(&address)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_and_match(rules: &[&str], url: &str) -> Option<AddressScope> {
        let rules: Vec<_> = rules
            .iter()
            .map(|rule| rule.to_string().try_into().unwrap())
            .collect();
        find_allowed_scope(&rules, &url.parse().unwrap())
    }

    #[test]
    fn a_wildcard_matches_no_private_address_in_any_notation() {
        let private_hosts = "127.0.0.1 127.1 2130706433 0x7f.1 0 10.1.2.3 172.31.0.1 192.168.0.1 169.254.0.9 \
            100.64.0.1 224.0.0.1 255.255.255.255 [::1] [::] [fe80::1] [fd00::1] [ff02::1] \
            [::ffff:10.0.0.1] [::10.0.0.1] [64:ff9b::10.0.0.1] [2002:a00:1::]";
        for host in private_hosts.split(' ') {
            assert_eq!(
                parse_and_match(&["*"], &format!("http://{host}/")),
                None,
                "{host}"
            );
        }
        for host in [
            "172.32.0.1",
            "[2600::1]",
            "[::ffff:11.0.0.1]",
            "[64:ff9b::11.0.0.1]",
            "a.test",
        ] {
            assert_eq!(
                parse_and_match(&["*"], &format!("http://{host}/")),
                Some(AddressScope::Public),
                "{host}"
            );
        }
    }

    #[test]
    fn a_rule_matches_only_its_hosts_and_port() {
        let rules = [
            " API.example.test ",
            "*.cdn.test:443",
            "[::1]",
            "10.0.0.7:81",
            "bücher.test",
        ];
        for (url, expected) in [
            (
                "http://api.Example.test.:81/",
                Some(AddressScope::Unrestricted),
            ),
            ("http://x.api.example.test/", None),
            ("http://api.example.test@other.test/", None),
            ("https://a.b.cdn.test/", Some(AddressScope::Public)),
            ("http://a.cdn.test/", None),
            ("https://cdn.test/", None),
            ("https://badcdn.test/", None),
            ("http://[0::1]:9/", Some(AddressScope::Unrestricted)),
            ("http://10.0.0.7:81/", Some(AddressScope::Unrestricted)),
            ("http://10.0.0.7/", None),
            ("http://BÜCHER.test/", Some(AddressScope::Unrestricted)),
        ] {
            assert_eq!(parse_and_match(&rules, url), expected, "{url}");
        }
        for rule in [
            "",
            "https://a.test",
            "a.test/path",
            "a.*.test",
            "*a.test",
            "*.10.0.0.1",
            "::1",
        ] {
            assert!(HostRule::try_from(rule.to_owned()).is_err(), "{rule}");
        }
    }
}
