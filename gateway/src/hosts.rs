//! The entries of `allowHosts`, and the places that requests name.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use url::Host;

const USUAL_PORTS: [u16; 2] = [80, 443];
/// The longest name that DNS allows.
const NAME_BYTES: usize = 253;

/// A host and a port, each in its one true spelling.
#[derive(Debug, Clone, PartialEq)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

/// `host`, `*.host`, or either with `:port`.
#[derive(Debug, Clone, PartialEq)]
pub struct HostRule {
    host: Host,
    is_for_subdomains: bool,
    port: Option<u16>,
}

impl Target {
    pub fn of(uri: &http::Uri) -> Result<Self, String> {
        match (uri.host().and_then(parse_host), port_of(uri)) {
            (Some(host), Some(port)) => Ok(Self { host, port }),
            _ => Err("the request names no valid host and port".into()),
        }
    }

    /// The address, if the host is written as one.
    pub fn address(&self) -> Option<IpAddr> {
        address_of(&self.host)
    }

    pub fn is_loopback_address(&self) -> bool {
        self.address().is_some_and(|address| address.is_loopback())
    }

    /// The host without the brackets of an IPv6 address.
    pub fn name(&self) -> String {
        (self.address()).map_or_else(|| self.host.to_string(), |address| address.to_string())
    }

    /// The same port at one of the addresses that the name resolved to.
    pub fn at(&self, address: IpAddr) -> Self {
        let (host, port) = (host_of(address), self.port);
        Self { host, port }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}:{}", self.host, self.port)
    }
}

impl HostRule {
    pub fn covers(&self, target: &Target) -> bool {
        let has_port =
            (self.port).map_or(USUAL_PORTS.contains(&target.port), |it| it == target.port);
        has_port
            && match (&self.host, &target.host) {
                (Host::Domain(parent), Host::Domain(name)) if self.is_for_subdomains => {
                    (name.strip_suffix(parent)).is_some_and(|front| front.ends_with('.'))
                }
                (listed, host) => listed == host,
            }
    }

    pub fn is_loopback(&self) -> bool {
        self.host == Host::Domain("localhost")
            || address_of(&self.host).is_some_and(|address| address.is_loopback())
    }
}

impl FromStr for HostRule {
    type Err = String;

    fn from_str(entry: &str) -> Result<Self, String> {
        let read = || {
            let named = entry.strip_prefix("*.").unwrap_or(entry);
            let (host, port) = match (named.parse::<Ipv6Addr>(), named.rsplit_once(':')) {
                (Ok(address), _) => (host_of(address.into()), None),
                (_, Some((host, port))) if !named.ends_with(']') => (
                    parse_host(host)?,
                    Some(port.parse().ok().filter(|it| *it > 0)?),
                ),
                _ => (parse_host(named)?, None),
            };
            let is_for_subdomains = named != entry;
            (!is_for_subdomains || address_of(&host).is_none()).then_some(Self {
                host,
                is_for_subdomains,
                port,
            })
        };
        read().ok_or_else(|| "give host, *.host or host:port, with no scheme or path".into())
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let star = if self.is_for_subdomains { "*." } else { "" };
        write!(formatter, "{star}{}", self.host)?;
        (self.port).map_or(Ok(()), |port| write!(formatter, ":{port}"))
    }
}

/// `Uri` takes a port that it cannot read for none, which would lead to the usual one.
fn port_of(uri: &http::Uri) -> Option<u16> {
    let address = uri.authority()?.as_str().rsplit('@').next()?;
    match (address.strip_prefix(uri.host()?)?, uri.scheme_str()) {
        ("" | ":", Some("http")) => Some(80),
        ("" | ":", Some("https")) => Some(443),
        (port, _) if port.contains('+') => None,
        (port, _) => port.strip_prefix(':')?.parse().ok(),
    }
}

/// As browsers read it, so `0x7f.1` is an address and `Bücher.example.` has its ASCII form.
fn parse_host(text: &str) -> Option<Host> {
    let host = Host::parse(text.strip_suffix('.').unwrap_or(text)).ok()?;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_label = |label: &str| !label.is_empty() && label.bytes().all(is_plain);
    match &host {
        Host::Domain(name) => {
            (name.len() <= NAME_BYTES && name.split('.').all(is_label)).then_some(host)
        }
        address => address_of(address).map(host_of),
    }
}

fn address_of(host: &Host) -> Option<IpAddr> {
    match host {
        Host::Domain(_) => None,
        Host::Ipv4(address) => Some((*address).into()),
        Host::Ipv6(address) => Some((*address).into()),
    }
}

fn host_of(address: IpAddr) -> Host {
    match address.to_canonical() {
        IpAddr::V4(address) => Host::Ipv4(address),
        IpAddr::V6(address) => Host::Ipv6(address),
    }
}

/// False for all that leads to this machine, its own network or its cloud's services.
pub fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(address) => match address.octets() {
            // This network; carriers' shared space; protocols' own; multicast and reserved.
            [0, ..] | [100, 64..128, ..] | [192, 0, 0, _] | [224..=255, ..] => false,
            _ => !(address.is_loopback() || address.is_private() || address.is_link_local()),
        },
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 carry an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            }
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_covers_its_own_hosts_and_ports_alone() {
        for (rule, url, is_covered) in [
            ("example.com", "https://EXAMPLE.com.", true),
            ("example.com", "http://example.com", true),
            ("example.com", "http://example.com:8080", false),
            ("example.com", "https://a.example.com", false),
            ("example.com:8080", "https://example.com", false),
            ("*.example.com", "https://a.b.example.com", true),
            ("*.example.com", "https://example.com", false),
            ("*.example.com", "https://badexample.com", false),
            ("*.example.com:8", "http://a.example.com:8", true),
            ("Bücher.example", "https://xn--bcher-kva.example", true),
            ("127.0.0.1:8", "http://0x7f.1:8", true),
            ("127.0.0.1:8", "http://[::ffff:127.0.0.1]:8", true),
            ("127.0.0.1:8", "http://localhost:8", false),
            ("::1", "http://[::1]", true),
            ("[::1]:8", "http://[0::1]:8", true),
        ] {
            let target = Target::of(&url.parse().unwrap()).unwrap();
            let parsed: HostRule = rule.parse().unwrap();
            assert_eq!(parsed.covers(&target), is_covered, "{rule} {url}");
            assert_eq!(parsed.to_string().parse(), Ok(parsed));
        }
    }

    #[test]
    fn what_is_no_host_is_refused() {
        let entries = "|*|*.|a.*.b|*.10.0.0.1|https://a.b|a.b/c|a.b:0|a.b:x|a b|u@a.b|10.0.0.0/8";
        for entry in entries.split('|').chain([".a.b", "a..b", "a.b.."]) {
            assert!(entry.parse::<HostRule>().is_err(), "{entry}");
        }
        for url in ["http://a.b:65536", "https://a.b:x", "http://a.b:+80"] {
            assert!(Target::of(&url.parse().unwrap()).is_err(), "{url}");
        }
    }

    #[test]
    fn only_the_internets_addresses_are_public() {
        let inner = "0.0.0.0 10.1.1.1 100.100.1.1 127.9.9.9 169.254.1.1 172.16.0.1 192.168.0.1 \
            224.0.0.1 255.255.255.255 :: ::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1:: fc00::1 fe80::1";
        for address in inner.split(' ') {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in [
            "192.0.2.1",
            "172.32.0.1",
            "2001:db8::1",
            "64:ff9b::c000:201",
        ] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }
}
