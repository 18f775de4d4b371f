//! The conditions of a rule, and whether a target meets them.

use std::fmt;
use std::sync::Arc;

use super::operation::{Operation, Subject};
use super::pattern::{Pattern, PatternKind};
use super::span::Span;
use super::target::{
    AF_INET, AF_INET6, AF_UNIX, Attribute, Form, MACH_SCOPES, Process, Protocol, Target, VnodeType,
};
use super::token::quoted;

/// A condition. Displays as SBPL.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Filter {
    Path(Arc<Pattern>),
    /// A test on a name, such as `global-name` or `sysctl-name`.
    Name(&'static str, Arc<Pattern>),
    Network(AddressFilter),
    /// `(vnode-type DIRECTORY)`, `(target self)` and the like.
    Is(Attribute, i64),
    /// The source of a test that a target cannot answer, such as one on an entitlement.
    Opaque(Arc<str>),
    /// Holds if macOS allows the operation when no rule names it, which is not established.
    AllowedByDefault(Operation),
    All(Vec<Filter>),
    Any(Vec<Filter>),
    Not(Box<Filter>),
}

/// A `(local ...)` or `(remote ...)` on an IP address. `None` matches all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AddressFilter {
    pub side: Side,
    pub protocol: Option<Protocol>,
    /// Whether only IPv6 matches, or only IPv4.
    pub ipv6: Option<bool>,
    /// The host is `localhost`, not `*`.
    pub localhost: bool,
    pub port: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Local,
    Remote,
}

/// Whether a filter matches, or else what that depends on.
pub(super) type Match<'f> = Result<bool, Missing<'f>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Missing<'f> {
    /// The path, name or address itself.
    Target,
    Attribute(Attribute),
    /// Whether this filter holds, which the target does not determine.
    Condition(&'f Filter),
}

/// One access that filters are tried on.
#[derive(Clone, Copy)]
pub(super) struct Query<'q> {
    pub operation: Operation,
    pub target: &'q Target<'q>,
    /// The target's name, or its path in the spelling that patterns compare.
    pub key: &'q str,
    /// Conditions that are taken to hold, or not to.
    pub assumed: &'q [(&'q Filter, bool)],
}

/// Whether the name that the filter `kind` tests is the target of `operation`.
fn names_target(kind: &str, operation: Operation) -> bool {
    matches!(operation.subject(), Subject::Name(name)
        if name == kind || (name == "global-name" && MACH_SCOPES.contains(&kind)))
}

/// Three-valued `or` if `decisive` is true, and `and` if it is false.
fn combine<'f>(decisive: bool, matches: impl IntoIterator<Item = Match<'f>>) -> Match<'f> {
    let mut so_far = Ok(!decisive);
    for matched in matches {
        if matched == Ok(decisive) {
            return matched;
        }
        so_far = so_far.and(matched);
    }
    so_far
}

impl Filter {
    pub(super) fn matches(&self, query: &Query) -> Match<'_> {
        match self {
            Filter::All(all) => combine(false, all.iter().map(|one| one.matches(query))),
            Filter::Any(any) => combine(true, any.iter().map(|one| one.matches(query))),
            Filter::Not(inner) => inner.matches(query).map(|matched| !matched),
            Filter::Opaque(_) | Filter::AllowedByDefault(_) => self.assumed(query),
            Filter::Path(pattern) => match query.operation.subject() {
                Subject::Path | Subject::Network => self.matches_pattern(pattern, query),
                Subject::Unspecified if query.target.form == Form::Path => {
                    self.matches_pattern(pattern, query)
                }
                Subject::Unspecified => self.assumed(query),
                _ => Ok(false),
            },
            Filter::Name(kind, pattern) if names_target(kind, query.operation) => {
                self.matches_pattern(pattern, query)
            }
            Filter::Name(..) if self.fits(query.operation) => self.assumed(query),
            Filter::Name(..) => Ok(false),
            Filter::Network(endpoint) => self.matches_address(endpoint, query),
            Filter::Is(attribute, value) => self.matches_attribute(*attribute, *value, query),
        }
    }

    /// The form of target that a path or name filter can match.
    pub(super) fn form(&self) -> Option<Form> {
        match self {
            Filter::Path(_) => Some(Form::Path),
            Filter::Name(kind, _) if MACH_SCOPES.contains(kind) => Some(Form::ScopedName(kind)),
            Filter::Name(..) => Some(Form::Name),
            _ => None,
        }
    }

    /// Where a path or name filter was written.
    pub(super) fn span(&self) -> Option<&Span> {
        match self {
            Filter::Path(pattern) | Filter::Name(_, pattern) => Some(&pattern.span),
            _ => None,
        }
    }

    /// The question that an unknown match leaves open, as a phrase.
    pub(super) fn as_condition(&self) -> String {
        match self {
            Filter::AllowedByDefault(_) => self.to_string(),
            _ => format!("whether {self} matches"),
        }
    }

    fn assumed(&self, query: &Query) -> Match<'_> {
        let assumed = query.assumed.iter().find(|(filter, _)| *filter == self);
        assumed.map(|both| both.1).ok_or(Missing::Condition(self))
    }

    fn matches_pattern(&self, pattern: &Pattern, query: &Query) -> Match<'_> {
        match query.target.form {
            Form::Unsaid => Err(Missing::Target),
            form if Some(form) != self.form() || !pattern.matches(query.key) => Ok(false),
            _ if pattern.is_uncertain() => self.assumed(query),
            _ => Ok(true),
        }
    }

    fn matches_attribute(&self, attribute: Attribute, wanted: i64, query: &Query) -> Match<'_> {
        const TTY: i64 = VnodeType::Tty as i64;
        const DEVICE: i64 = VnodeType::CharacterDevice as i64;
        let Query {
            operation, target, ..
        } = *query;
        let actual = match (attribute, operation.subject(), target.form) {
            (Attribute::SocketDomain, Subject::Network, Form::Path) => AF_UNIX,
            (Attribute::VnodeType, Subject::Network, Form::Address) => return Ok(false),
            (Attribute::IoctlCommand, Subject::Path, _) if operation != Operation::FILE_IOCTL => {
                return Ok(false);
            }
            _ => target.get(attribute).ok_or(Missing::Attribute(attribute))?,
        };
        match attribute {
            _ if actual == wanted => Ok(true),
            Attribute::VnodeType => Ok((wanted, actual) == (DEVICE, TTY)),
            Attribute::Process => includes(wanted, actual).map_or_else(|| self.assumed(query), Ok),
            _ => Ok(false),
        }
    }

    fn matches_address(&self, endpoint: &AddressFilter, query: &Query) -> Match<'_> {
        let target = query.target;
        match (query.operation.subject(), target.form) {
            (Subject::Network, Form::Address) => {}
            (Subject::Network, Form::Unsaid) => return Err(Missing::Target),
            _ => return Ok(false),
        }
        let is = |attribute, wanted: Option<i64>| match (wanted, target.get(attribute)) {
            (None, _) => Ok(true),
            (Some(_), None) => Err(Missing::Attribute(attribute)),
            (wanted, actual) => Ok(wanted == actual),
        };
        let outbound = query.operation == Operation::NETWORK_OUTBOUND;
        let address = match endpoint.side {
            // The source address is not bound yet, and that matches `localhost`.
            Side::Local if outbound && endpoint.port.is_none() => Ok(true),
            Side::Remote if query.operation == Operation::NETWORK_BIND => Ok(false),
            side if (side == Side::Remote) != outbound => self.assumed(query),
            _ => {
                let port = is(Attribute::Port, endpoint.port.map(i64::from));
                let host = is(Attribute::Localhost, endpoint.localhost.then_some(1));
                combine(false, [port, host])
            }
        };
        let domain = endpoint.ipv6.map(|v6| if v6 { AF_INET6 } else { AF_INET });
        let kind = endpoint.protocol.map(|protocol| protocol as i64);
        let (kind, domain) = (
            is(Attribute::SocketType, kind),
            is(Attribute::SocketDomain, domain),
        );
        combine(false, [address, kind, domain])
    }

    /// False if this test is known to be of the wrong type for `operation`.
    pub(super) fn fits(&self, operation: Operation) -> bool {
        match (self, operation.subject()) {
            (_, Subject::Unspecified) => true,
            (Filter::Path(_), subject) => matches!(subject, Subject::Path | Subject::Network),
            (Filter::Network(_), subject) => subject == Subject::Network,
            (Filter::Name(kind, _), _) if kind.starts_with("iokit-") => {
                operation.name().starts_with("iokit")
            }
            (Filter::Name(kind, _), _) => names_target(kind, operation),
            _ => true,
        }
    }

    /// The pattern, if this is a test on the path or name that `operation` acts on.
    pub(super) fn pattern_for(&self, operation: Operation) -> Option<&Arc<Pattern>> {
        match (self, operation.subject()) {
            (Filter::Path(pattern), Subject::Path | Subject::Network) => Some(pattern),
            (Filter::Name(kind, pattern), _) if names_target(kind, operation) => Some(pattern),
            _ => None,
        }
    }

    /// A key with which every target of `operation` that can match begins.
    pub(super) fn stem(&self, operation: Operation) -> &str {
        match self {
            Filter::All(all) => {
                let stems = all.iter().map(|one| one.stem(operation));
                stems.max_by_key(|stem| stem.len()).unwrap_or_default()
            }
            _ => self.pattern_for(operation).map_or("", |one| one.stem()),
        }
    }

    /// Calls `visit` on each test inside this filter.
    pub fn each_test<'f>(&'f self, visit: &mut impl FnMut(&'f Filter)) {
        match self {
            Filter::All(some) | Filter::Any(some) => {
                some.iter().for_each(|one| one.each_test(visit));
            }
            Filter::Not(inner) => inner.each_test(visit),
            _ => visit(self),
        }
    }

    pub(super) fn size(&self) -> usize {
        match self {
            Filter::All(some) | Filter::Any(some) => {
                1 + some.iter().map(Filter::size).sum::<usize>()
            }
            Filter::Not(inner) => 1 + inner.size(),
            _ => 1,
        }
    }

    pub(super) fn depth(&self) -> usize {
        match self {
            Filter::All(some) | Filter::Any(some) => {
                1 + some.iter().map(Filter::depth).max().unwrap_or(0)
            }
            Filter::Not(inner) => 1 + inner.depth(),
            _ => 0,
        }
    }
}

/// Whether `(target wanted)` matches a process that is `actual`, where that is certain.
fn includes(wanted: i64, actual: i64) -> Option<bool> {
    const ITSELF: i64 = Process::Itself as i64;
    const GROUP: i64 = Process::Group as i64;
    const OTHERS: i64 = Process::Others as i64;
    const CHILD: i64 = Process::Child as i64;
    const SANDBOX: i64 = Process::SameSandbox as i64;
    match (wanted, actual) {
        (GROUP | SANDBOX, ITSELF) | (SANDBOX, CHILD) => Some(true),
        (ITSELF, _) | (_, ITSELF | OTHERS) => Some(false),
        _ => None,
    }
}

impl fmt::Display for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (head, inner) = match self {
            Filter::All(all) => ("require-all", &all[..]),
            Filter::Any(any) => ("require-any", &any[..]),
            Filter::Not(inner) => ("require-not", std::slice::from_ref(&**inner)),
            Filter::Opaque(text) => return f.write_str(text),
            Filter::AllowedByDefault(operation) => {
                return write!(
                    f,
                    "whether macOS allows {operation} by default, as one report says"
                );
            }
            Filter::Network(endpoint) => return endpoint.fmt(f),
            Filter::Is(attribute, value) => {
                return write!(f, "({} {})", attribute.filter(), attribute.spell(*value));
            }
            Filter::Path(pattern) => {
                return write!(f, "({} {})", pattern.kind.name(), quoted(&pattern.text));
            }
            Filter::Name(kind, pattern) => {
                let text = quoted(&pattern.text);
                return match pattern.kind {
                    PatternKind::Literal => write!(f, "({kind} {text})"),
                    other => write!(f, "({kind}-{} {text})", other.name()),
                };
            }
        };
        write!(f, "({head}")?;
        inner.iter().try_for_each(|one| write!(f, " {one}"))?;
        f.write_str(")")
    }
}

impl fmt::Display for AddressFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let side = match self.side {
            Side::Local => "local",
            Side::Remote => "remote",
        };
        let protocol = match self.protocol {
            Some(Protocol::Tcp) => "tcp",
            Some(Protocol::Udp) => "udp",
            None => "ip",
        };
        let family = self.ipv6.map_or("", |v6| if v6 { "6" } else { "4" });
        let host = if self.localhost { "localhost" } else { "*" };
        let port = self.port.map_or("*".to_owned(), |port| port.to_string());
        write!(f, "({side} {protocol}{family} \"{host}:{port}\")")
    }
}
