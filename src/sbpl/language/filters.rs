//! The functions that make filters.

use std::sync::{Arc, LazyLock};

use crate::sbpl::error::{Problem, misuse, past_limit, problem};
use crate::sbpl::filter::{AddressFilter, Filter, Side};
use crate::sbpl::pattern::{PathMatching, Pattern, PatternKind};
use crate::sbpl::scheme::{BYTES_PER_STEP, Interpreter, Result, Value, store};
use crate::sbpl::target::{AF_UNIX, Attribute, Protocol};
use crate::sbpl::token::quoted;

const MAX_DEPTH: usize = 200;

/// Each filter of `filters.tsv` and its class.
static TABLE: LazyLock<Vec<(&str, &str)>> = LazyLock::new(|| {
    let rows = include_str!("filters.tsv").lines();
    rows.filter_map(|row| row.split_once('\t')).collect()
});

/// A function that makes a filter. The numbers are rows of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::sbpl) enum Maker {
    Path(PatternKind),
    Ancestors,
    Name(u8, PatternKind),
    Opaque(u8, PatternKind),
    /// `syscall-group-NAME`, whose members Apple does not publish.
    SyscallGroup,
    Network(Side),
    Is(Attribute),
    All,
    Any,
    Not,
}

const MAKERS: &[(&str, Maker)] = &[
    ("literal", Maker::Path(PatternKind::Literal)),
    ("path", Maker::Path(PatternKind::Literal)),
    ("path-literal", Maker::Path(PatternKind::Literal)),
    ("subpath", Maker::Path(PatternKind::Subpath)),
    ("path-subpath", Maker::Path(PatternKind::Subpath)),
    ("prefix", Maker::Path(PatternKind::Prefix)),
    ("path-prefix", Maker::Path(PatternKind::Prefix)),
    ("regex", Maker::Path(PatternKind::Regex)),
    ("path-regex", Maker::Path(PatternKind::Regex)),
    ("path-ancestors", Maker::Ancestors),
    ("local", Maker::Network(Side::Local)),
    ("from", Maker::Network(Side::Local)),
    ("remote", Maker::Network(Side::Remote)),
    ("to", Maker::Network(Side::Remote)),
    ("vnode-type", Maker::Is(Attribute::VnodeType)),
    ("ioctl-command", Maker::Is(Attribute::IoctlCommand)),
    ("target", Maker::Is(Attribute::Process)),
    ("socket-domain", Maker::Is(Attribute::SocketDomain)),
    ("socket-type", Maker::Is(Attribute::SocketType)),
    ("socket-protocol", Maker::Is(Attribute::SocketProtocol)),
    ("syscall-number", Maker::Is(Attribute::Number)),
    ("privilege-id", Maker::Is(Attribute::Number)),
    ("fcntl-command", Maker::Is(Attribute::FcntlCommand)),
    ("require-all", Maker::All),
    ("require-any", Maker::Any),
    ("require-not", Maker::Not),
];

impl Maker {
    pub(super) fn named(name: &str) -> Option<Maker> {
        if let Some((_, maker)) = MAKERS.iter().find(|row| row.0 == name) {
            return Some(*maker);
        }
        if name.starts_with("syscall-group-") {
            return Some(Maker::SyscallGroup);
        }
        let (base, kind) = match name.rsplit_once('-') {
            Some((base, "prefix")) => (base, PatternKind::Prefix),
            Some((base, "regex")) => (base, PatternKind::Regex),
            _ => (name, PatternKind::Literal),
        };
        let base = match base {
            "iokit-user-client-class" => "iokit-registry-entry-class",
            "mach-extension" | "granted-extensions" => "extension",
            other => other,
        };
        let row = TABLE.iter().position(|row| row.0 == base)?;
        match TABLE[row].1 {
            "name" => Some(Maker::Name(row as u8, kind)),
            "context" if kind != PatternKind::Literal => None,
            _ => Some(Maker::Opaque(row as u8, kind)),
        }
    }

    pub(super) fn takes_constants(self) -> bool {
        match self {
            Maker::Opaque(row, _) => TABLE[usize::from(row)].1 == "context",
            other => matches!(other, Maker::Is(_)),
        }
    }
}

pub(super) fn names() -> impl Iterator<Item = &'static str> {
    (MAKERS.iter().map(|row| row.0)).chain(TABLE.iter().map(|row| row.0))
}

pub(super) fn is_protocol(name: &str) -> bool {
    let family = name.strip_suffix(['4', '6']).unwrap_or(name);
    matches!(family, "ip" | "tcp" | "udp") || matches!(name, "unix" | "unix-socket")
}

/// One filter that matches when any of `filters` does.
pub(super) fn any(filters: Vec<Filter>) -> Filter {
    match <[Filter; 1]>::try_from(filters) {
        Ok([only]) => only,
        Err(filters) => {
            let alternatives = filters.into_iter().flat_map(|filter| match filter {
                Filter::Any(inner) => inner,
                other => vec![other],
            });
            Filter::Any(alternatives.collect())
        }
    }
}

pub(super) fn bounded(filter: Filter) -> Result<Filter> {
    match filter.depth() {
        0..=MAX_DEPTH => Ok(filter),
        _ => Err(past_limit("nested filters", MAX_DEPTH)),
    }
}

impl Interpreter<'_> {
    /// A copy of the filter that `value` is.
    pub(super) fn filter(&mut self, value: Value) -> Result<Filter> {
        match value {
            Value::Filter(id) => {
                let filter = &self.collected.filters[id as usize];
                // Copies share their text, but each will be hashed and sorted by it.
                filter.each_test(&mut |test| {
                    self.heap.count_bytes(match test {
                        Filter::Path(pattern) | Filter::Name(_, pattern) => pattern.text.len(),
                        Filter::Opaque(text) => text.len(),
                        _ => 0,
                    })
                });
                self.heap.spend(filter.size()).map(|()| filter.clone())
            }
            Value::Unknown(_) => self.opaque(self.show(value)),
            _ => Err(self.expected("a filter such as (subpath \"/usr\")", value)),
        }
    }

    fn opaque(&mut self, text: String) -> Result<Filter> {
        self.heap.spend(text.len() / BYTES_PER_STEP)?;
        Ok(Filter::Opaque(text.into()))
    }

    pub(super) fn make_filter(&mut self, maker: Maker, arguments: &[Value]) -> Result<Value> {
        let is_unknown = arguments.iter().any(|one| matches!(one, Value::Unknown(_)));
        let filter = match (maker, arguments) {
            (Maker::All, _) => Filter::All(self.each(arguments, Self::filter)?),
            (Maker::Any, _) => any(self.each(arguments, Self::filter)?),
            (Maker::Not, &[inner]) => Filter::Not(Box::new(self.filter(inner)?)),
            (Maker::Not, _) => return Err(misuse("require-not takes one filter")),
            _ if is_unknown || maker == Maker::SyscallGroup => {
                let text = self.form_text();
                self.opaque(text)?
            }
            (Maker::Opaque(row, kind), _) => self.opaque_filter(row, kind, arguments)?,
            (Maker::Network(side), [protocol, rest @ ..]) => self.network(side, *protocol, rest)?,
            (_, []) => return Err(misuse("this filter needs an argument")),
            _ => any(self.each(arguments, |interpreter, one| interpreter.test(maker, one))?),
        };
        let id = store(&mut self.collected.filters, bounded(filter)?);
        Ok(Value::Filter(id))
    }

    fn each(
        &mut self,
        values: &[Value],
        make: impl Fn(&mut Self, Value) -> Result<Filter>,
    ) -> Result<Vec<Filter>> {
        values.iter().map(|&value| make(self, value)).collect()
    }

    /// The filter for one argument of a function that takes several.
    fn test(&mut self, maker: Maker, value: Value) -> Result<Filter> {
        if let Maker::Is(attribute) = maker {
            return self.attribute(attribute, value);
        }
        let text = self.string(value)?;
        match maker {
            Maker::Path(kind) => self.path(kind, &text),
            Maker::Name(row, kind) => {
                let pattern = self.pattern(kind, &text, PathMatching::Exact)?;
                Ok(Filter::Name(TABLE[usize::from(row)].0, pattern))
            }
            _ if text.starts_with('/') => {
                let path = text.trim_end_matches('/');
                let ancestors = path.match_indices('/').map(|(at, _)| &path[..at.max(1)]);
                let literals = ancestors.map(|one| self.path(PatternKind::Literal, one));
                literals.collect::<Result<_>>().map(any)
            }
            _ => Err(misuse("path must start with a /")),
        }
    }

    fn path(&mut self, kind: PatternKind, text: &str) -> Result<Filter> {
        self.pattern(kind, text, self.loader.matching)
            .map(Filter::Path)
    }

    fn pattern(
        &mut self,
        kind: PatternKind,
        text: &str,
        matching: PathMatching,
    ) -> Result<Arc<Pattern>> {
        let bytes_per_step = if kind == PatternKind::Regex {
            2
        } else {
            BYTES_PER_STEP
        };
        self.heap.spend(2 + text.len() / bytes_per_step)?;
        Pattern::new(kind, text, matching, self.span()).map(Arc::new)
    }

    fn attribute(&mut self, attribute: Attribute, value: Value) -> Result<Filter> {
        let name = match value {
            Value::Symbol(id) => self.heap.name(id),
            _ => {
                return Ok(Filter::Is(
                    attribute,
                    attribute.significant(self.integer(value)?),
                ));
            }
        };
        match (attribute.value_named(&name), attribute) {
            (Some(number), _) => Ok(Filter::Is(attribute, number)),
            (None, Attribute::VnodeType | Attribute::Process) => {
                let names = Vec::from_iter(attribute.constants().map(|both| both.0));
                let message = format!("`{name}` is not a value of {}", attribute.filter());
                let fix = format!("use one of {}", names.join(", "));
                Err(problem("invalid-filter", message, fix))
            }
            (None, _) => self.opaque(format!("({} {name})", attribute.filter())),
        }
    }

    fn opaque_filter(&mut self, row: u8, kind: PatternKind, arguments: &[Value]) -> Result<Filter> {
        let mut name = TABLE[usize::from(row)].0.to_owned();
        if kind != PatternKind::Literal {
            name = format!("{name}-{}", kind.name());
        }
        let mut words = Vec::new();
        for &argument in arguments {
            if let Value::Unset(_) | Value::Pair(_) = argument {
                return Err(self.expected("a string or a constant", argument));
            }
            let word = format!(" {}", self.show(argument));
            self.heap.spend(word.len() / BYTES_PER_STEP)?;
            words.push(word);
        }
        if words.is_empty() || name == "require-entitlement" {
            words = vec![words.concat()];
        }
        let tests = words
            .iter()
            .map(|word| self.opaque(format!("({name}{word})")));
        tests.collect::<Result<_>>().map(any)
    }

    fn network(&mut self, side: Side, protocol: Value, addresses: &[Value]) -> Result<Filter> {
        let name = self.show(protocol);
        if !is_protocol(&name) {
            return Err(self.expected("ip, tcp, udp or unix-socket", protocol));
        }
        let everywhere = AddressFilter {
            side,
            protocol: match name.get(..3) {
                Some("tcp") => Some(Protocol::Tcp),
                Some("udp") => Some(Protocol::Udp),
                _ => None,
            },
            ipv6: name.ends_with(['4', '6']).then(|| name.ends_with('6')),
            localhost: false,
            port: None,
        };
        Ok(match (name.starts_with("unix"), addresses) {
            (true, []) => Filter::Is(Attribute::SocketDomain, AF_UNIX),
            (true, _) => any(self.each(addresses, Self::filter)?),
            (false, []) => Filter::Network(everywhere),
            (false, _) => any(self.each(addresses, |interpreter, address| {
                narrowed(everywhere, &interpreter.string(address)?).map(Filter::Network)
            })?),
        })
    }
}

/// `endpoint`, limited to a `HOST:PORT`.
fn narrowed(endpoint: AddressFilter, address: &str) -> Result<AddressFilter> {
    let refuse = |what: &str, fix: &str| -> Problem {
        let message = format!("{what} in network address {}", quoted(address));
        problem("network-address", message, fix)
    };
    let Some((host, port)) = address.rsplit_once(':') else {
        return Err(refuse(
            "port missing",
            "write \"*:PORT\" or \"localhost:PORT\"",
        ));
    };
    if !matches!(host, "*" | "localhost") {
        let fix = "Seatbelt cannot tell hosts apart: allow only a proxy's port on localhost, \
                   as `sbgen run --domain HOST` does";
        return Err(refuse("host must be * or localhost", fix));
    }
    let port = match port.parse() {
        Ok(port @ 1..) => Some(port),
        _ if port == "*" => None,
        _ => {
            return Err(refuse(
                "invalid port",
                "write * or one port from 1 to 65535",
            ));
        }
    };
    Ok(AddressFilter {
        localhost: host == "localhost",
        port,
        ..endpoint
    })
}
