//! Targets as the command line and the unified log spell them.

use std::fmt;

use super::{AF_INET, AF_INET6, AF_UNIX, Attribute, Form, MACH_SCOPES, Protocol, Target};
use crate::sbpl::error::ParseError;
use crate::sbpl::operation::{Operation, Subject};

/// The facts that may follow a path, as ` FILTER:VALUE`.
const PATH_ATTRIBUTES: [Attribute; 4] = [
    Attribute::VnodeType,
    Attribute::IoctlCommand,
    Attribute::SocketType,
    Attribute::SocketProtocol,
];

const SOCKET_ATTRIBUTES: [(&str, Attribute); 3] = [
    ("domain", Attribute::SocketDomain),
    ("type", Attribute::SocketType),
    ("protocol", Attribute::SocketProtocol),
];

impl<'a> Target<'a> {
    /// Reads a target of `operation` as `sbgen check` takes it or as the unified log prints it:
    /// `/a/path`, `tcp:HOST:PORT`, `remote:*:443`, `com.apple.logd`, `others [sleep(1)]`,
    /// `path:/dev/tty ioctl-command:(_IO "t" 22)`, `domain:32 type:2 protocol:2`.
    ///
    /// Empty text is the target that says nothing.
    pub fn parse(operation: Operation, text: &'a str) -> Result<Target<'a>, ParseError> {
        if text.is_empty() {
            return Ok(Target::default());
        }
        let (target, expected) = match operation.subject() {
            Subject::Path => (path(text), "a path"),
            Subject::Network => (
                address(text)
                    .or_else(|| other_socket(text))
                    .or_else(|| path(text).filter(|_| looks_like_path(text))),
                "tcp:HOST:PORT, udp:HOST:PORT or the path of a Unix socket",
            ),
            Subject::Process => (
                process(text),
                "self, children, pgrp, same-sandbox or others",
            ),
            Subject::Socket => (socket(text), "domain:N type:N protocol:N"),
            Subject::Number(attribute) => (
                (attribute.value_named(text).or(number(text)))
                    .map(|n| Target::default().with(attribute, n)),
                "a number",
            ),
            Subject::Name(_) => return Ok(name(text)),
            Subject::Unspecified if text.starts_with('/') => (path(text), "a path"),
            Subject::Unspecified => return Ok(Target::default()),
        };
        let message = || format!("`{text}` is not a target of {operation}, which takes {expected}");
        target.ok_or_else(|| ParseError(message()))
    }
}

fn looks_like_path(text: &str) -> bool {
    text.starts_with(['/', '.', '~']) || !text.contains(':')
}

fn path(text: &str) -> Option<Target<'_>> {
    let mut text = text.strip_prefix("path:").unwrap_or(text);
    if let Some(issued) = text.strip_prefix("target:") {
        let class = issued.rsplit_once(" extension-class:");
        text = class.map_or(issued, |(path, _)| path);
    }
    let mut target = Target::path("");
    while let Some((before, value)) = text.rsplit_once(':')
        && let Some((path, filter)) = before.rsplit_once(' ')
        && let Some(fact) = PATH_ATTRIBUTES
            .into_iter()
            .find(|fact| fact.filter() == filter)
    {
        target = target.with(fact, value_of(fact, value)?);
        text = path;
    }
    Some(target.with_path(text))
}

fn value_of(attribute: Attribute, text: &str) -> Option<i64> {
    let known = attribute.value_named(text).or_else(|| number(text));
    known.or_else(|| {
        let (group, index) = text.strip_prefix("(_IO \"")?.split_once("\" ")?;
        let index: u8 = index.strip_suffix(')')?.parse().ok()?;
        Some(i64::from(*group.as_bytes().first()?) << 8 | i64::from(index))
    })
}

fn number(text: &str) -> Option<i64> {
    match text.strip_prefix("0x").or(text.strip_prefix("#x")) {
        Some(hex) => i64::from_str_radix(hex, 16).ok(),
        None => text.parse().ok(),
    }
}

fn address(text: &str) -> Option<Target<'_>> {
    let (scheme, rest) = text.split_once(':')?;
    let (host, port) = rest.rsplit_once(':')?;
    let mut target = Target::new(Form::Address, "");
    target = match scheme {
        "tcp" => target.with_protocol(Protocol::Tcp),
        "udp" => target.with_protocol(Protocol::Udp),
        "remote" | "local" => target,
        _ => return None,
    };
    if port != "*" {
        target = target.with(Attribute::Port, port.parse::<u16>().ok()?.into());
    }
    Some(match host.trim_matches(['[', ']']).parse() {
        Ok(ip) => target.with_ip(ip),
        Err(_) if host.is_empty() || host.contains('/') => return None,
        // The log prints `*` for every host.
        Err(_) if host == "*" => target,
        Err(_) => target.with(
            Attribute::Localhost,
            host.eq_ignore_ascii_case("localhost").into(),
        ),
    })
}

fn process(text: &str) -> Option<Target<'_>> {
    let relation = match text.split(' ').next()? {
        "initproc" => "others",
        relation => relation,
    };
    let value = Attribute::Process.value_named(relation)?;
    Some(Target::default().with(Attribute::Process, value))
}

fn socket(text: &str) -> Option<Target<'_>> {
    text.split(' ')
        .try_fold(Target::new(Form::Socket, ""), |target, fact| {
            let (key, value) = fact.split_once(':')?;
            let (_, attribute) = SOCKET_ATTRIBUTES
                .into_iter()
                .find(|(name, _)| *name == key)?;
            Some(target.with(attribute, value_of(attribute, value)?))
        })
}

/// A socket that has neither an IP address nor a path.
fn other_socket(text: &str) -> Option<Target<'_>> {
    let domain = |target: &Target| target.get(Attribute::SocketDomain);
    socket(text).filter(|one| !matches!(domain(one), None | Some(AF_UNIX | AF_INET | AF_INET6)))
}

fn name(text: &str) -> Target<'_> {
    let scoped = MACH_SCOPES.into_iter().find_map(|scope| {
        let name = text.strip_prefix(scope)?.strip_prefix(':')?;
        Some(Target::new(Form::ScopedName(scope), name))
    });
    match (scoped, text.strip_suffix(" (per-pid)")) {
        (Some(target), _) => target,
        (None, Some(name)) => Target::new(Form::ScopedName("local-name"), name),
        (None, None) => Target::name(text.rsplit_once(" property:").map_or(text, |both| both.1)),
    }
}

/// Spells the target so that [`Target::parse`] reads back all that a filter can test.
impl fmt::Display for Target<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut words = match self.form {
            Form::Address => return self.fmt_address(f),
            Form::ScopedName(scope) => vec![format!("{scope}:{}", self.text)],
            Form::Path | Form::Name => vec![self.text.to_string()],
            Form::Socket | Form::Unsaid => Vec::new(),
        };
        let spelled = |fact: Attribute| self.get(fact).map(|value| fact.spell(value));
        let facts = match self.form {
            Form::Socket => &SOCKET_ATTRIBUTES[..],
            _ => &PATH_ATTRIBUTES.map(|fact| (fact.filter(), fact)),
        };
        for &(key, fact) in facts {
            words.extend(spelled(fact).map(|value| format!("{key}:{value}")));
        }
        words.extend(
            [
                Attribute::Process,
                Attribute::Number,
                Attribute::FcntlCommand,
            ]
            .into_iter()
            .find_map(spelled),
        );
        f.write_str(&words.join(" "))
    }
}

impl Target<'_> {
    fn fmt_address(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = match self.get(Attribute::SocketType) {
            Some(kind) if kind == Protocol::Udp as i64 => "udp",
            Some(_) => "tcp",
            None => "remote",
        };
        // Any other host is decided alike, so an address kept for documentation stands for it.
        let ipv6 = self.get(Attribute::SocketDomain) == Some(AF_INET6);
        let host = match (self.get(Attribute::Localhost), ipv6) {
            (None, _) => "*",
            (Some(0), false) => "203.0.113.1",
            (Some(0), true) => "[2001:db8::1]",
            (Some(_), false) => "127.0.0.1",
            (Some(_), true) => "[::1]",
        };
        match self.get(Attribute::Port) {
            Some(port) => write!(f, "{scheme}:{host}:{port}"),
            None => write!(f, "{scheme}:{host}:*"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logged_targets_are_read_and_spelled_back() {
        let cases = [
            ("network-outbound", "remote:*:443", "remote:*:443"),
            ("network-bind", "udp:[::1]:53", "udp:[::1]:53"),
            ("network-outbound", "/run/a:1", "/run/a:1"),
            ("signal", "others [a b(1)] signum:15", "others"),
            ("mach-register", "a.b (per-pid)", "local-name:a.b"),
            ("iokit-get-properties", "iokit-class:C property:P", "P"),
            ("file-issue-extension", "target:/a extension-class:c", "/a"),
            ("syscall-unix", "338", "338"),
            (
                "file-ioctl",
                "path:/dev/tty ioctl-command:(_IO \"t\" 114)",
                "/dev/tty ioctl-command:TIOCSTI",
            ),
            (
                "system-socket",
                "domain:32 protocol:2",
                "domain:AF_SYSTEM protocol:SYSPROTO_CONTROL",
            ),
        ];
        for (operation, logged, spelled) in cases {
            let operation = operation.parse().unwrap();
            let target = Target::parse(operation, logged).unwrap();
            assert_eq!(target.to_string(), spelled);
            assert_eq!(Target::parse(operation, spelled).unwrap(), target);
        }
    }

    #[test]
    fn a_malformed_address_is_refused() {
        for text in ["example.com:443", "tcp:a:99999", "tcp::1", "https://a:1"] {
            assert!(Target::parse(Operation::NETWORK_OUTBOUND, text).is_err());
        }
    }
}
