//! The one place where text becomes SBPL: strings, regexes and filters.

use std::fmt::Write;

use crate::policy::{self, AbsPath, Exception, Glob, PolicyError, Region, Scope, regex_escaped};
use crate::text::steers_terminal;

/// Seatbelt's reader is reported to fail on strings of more than about 1,025 bytes.
const MAX_STRING_BYTES: usize = 1000;

/// A filter of a rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FilterExpr {
    /// One test, as SBPL.
    Test(String),
    /// `require-all` or `require-any`, and at least two filters.
    Group(&'static str, Vec<FilterExpr>),
    Not(Box<FilterExpr>),
}

impl FilterExpr {
    pub fn all(filters: impl IntoIterator<Item = FilterExpr>) -> FilterExpr {
        FilterExpr::group("require-all", filters)
    }

    pub fn any(filters: impl IntoIterator<Item = FilterExpr>) -> FilterExpr {
        FilterExpr::group("require-any", filters)
    }

    /// Takes apart groups of the same kind, and does not wrap a single filter.
    fn group(kind: &'static str, filters: impl IntoIterator<Item = FilterExpr>) -> FilterExpr {
        let members = filters.into_iter().flat_map(|filter| match filter {
            FilterExpr::Group(inner, members) if inner == kind => members,
            other => vec![other],
        });
        match <[FilterExpr; 1]>::try_from(Vec::from_iter(members)) {
            Ok([only]) => only,
            Err(members) => FilterExpr::Group(kind, members),
        }
    }

    /// A test whose argument is not a user's text.
    pub fn fixed(name: &str, argument: impl std::fmt::Display) -> FilterExpr {
        FilterExpr::Test(format!("({name} {argument})"))
    }

    pub fn literal(path: &AbsPath) -> Result<FilterExpr, PolicyError> {
        FilterExpr::path(Scope::Literal, path)
    }

    fn path(scope: Scope, path: &AbsPath) -> Result<FilterExpr, PolicyError> {
        let name = match scope {
            Scope::Subpath => "subpath",
            Scope::Literal => "literal",
            Scope::Prefix => "prefix",
        };
        Ok(FilterExpr::fixed(name, string(path.as_str())?))
    }

    pub fn region(region: &Region) -> Result<FilterExpr, PolicyError> {
        match &region.glob {
            None => FilterExpr::path(region.scope, &region.path),
            Some(glob) if glob.as_str().contains('*') => {
                FilterExpr::glob(&region.path, glob, region.scope)
            }
            Some(plain) => FilterExpr::path(region.scope, &region.path.join(plain.as_str())),
        }
    }

    /// `subpath` is reported to treat composed and decomposed accents as equal, and regexes have
    /// not been measured. So where the directory's name is not ASCII, or too long to repeat, the
    /// regex only counts its components and `subpath` names them.
    fn glob(directory: &AbsPath, glob: &Glob, scope: Scope) -> Result<FilterExpr, PolicyError> {
        let below = |directory: &str| regex(&format!("^{directory}/{}", glob.regex(scope)));
        match below(&regex_escaped(directory.as_str().trim_end_matches('/'))) {
            Ok(spelled_out) if directory.as_str().is_ascii() => Ok(spelled_out),
            _ => Ok(FilterExpr::all([
                FilterExpr::path(Scope::Subpath, directory)?,
                below(&"/[^/]+".repeat(directory.depth()))?,
            ])),
        }
    }

    /// This filter, less what `exception` spares.
    pub fn except(self, exception: &Exception) -> Result<FilterExpr, PolicyError> {
        let rest = match exception {
            Exception::Directories => FilterExpr::any(
                ["REGULAR-FILE", "SYMLINK"].map(|kind| FilterExpr::fixed("vnode-type", kind)),
            ),
            Exception::Regions(spared) => {
                let outside = |region| Ok(FilterExpr::Not(Box::new(FilterExpr::region(region)?)));
                FilterExpr::all(
                    spared
                        .iter()
                        .map(outside)
                        .collect::<Result<Vec<_>, PolicyError>>()?,
                )
            }
            Exception::Outside(directories) => {
                let trees = directories
                    .iter()
                    .map(|one| FilterExpr::path(Scope::Subpath, one));
                FilterExpr::any(trees.collect::<Result<Vec<_>, _>>()?)
            }
            Exception::Several(all) => return all.iter().try_fold(self, FilterExpr::except),
        };
        Ok(FilterExpr::all([self, rest]))
    }

    /// A filter of a system rule. Words were checked to be single tokens when the policy was resolved.
    pub fn system(filter: policy::Filter, value: &str) -> Result<FilterExpr, PolicyError> {
        let name = serde_json::json!(filter);
        let name = name
            .as_str()
            .unwrap_or_default()
            .replace("-tcp", " tcp")
            .replace("-udp", " udp");
        Ok(match filter.takes_words() {
            true => FilterExpr::fixed(&name, value),
            false => FilterExpr::fixed(&name, string(value)?),
        })
    }

    /// As SBPL that starts at column `indent`. A group of more than plain tests takes several lines.
    pub fn text(&self, indent: usize) -> String {
        match self {
            FilterExpr::Test(text) => text.clone(),
            FilterExpr::Not(inner) => format!("(require-not {})", inner.text(indent)),
            FilterExpr::Group(kind, members) => {
                let between = match members.iter().all(|one| matches!(one, FilterExpr::Test(_))) {
                    true => " ".to_owned(),
                    false => format!("\n{}", " ".repeat(indent + 2)),
                };
                let members = Vec::from_iter(members.iter().map(|one| one.text(indent + 2)));
                format!("({kind}{between}{})", members.join(&between))
            }
        }
    }
}

/// In a raw string where it can be, since that keeps backslashes single.
fn regex(pattern: &str) -> Result<FilterExpr, PolicyError> {
    let quoted = string(pattern)?;
    Ok(match pattern.contains(|c| c == '"' || steers_terminal(c)) {
        true => FilterExpr::fixed("regex", quoted),
        false => FilterExpr::fixed("regex", format_args!("#\"{pattern}\"")),
    })
}

/// A string literal.
pub fn string(text: &str) -> Result<String, PolicyError> {
    if text.len() > MAX_STRING_BYTES {
        return Err(PolicyError::TooLong {
            start: text.chars().take(60).collect(),
            limit: MAX_STRING_BYTES,
        });
    }
    let mut quoted = String::with_capacity(text.len() + 2);
    quoted.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => quoted.extend(['\\', c]),
            // The reader knows bytes, and no `\u`.
            c if steers_terminal(c) => c
                .encode_utf8(&mut [0; 4])
                .bytes()
                .for_each(|byte| _ = write!(quoted, "\\x{byte:02x}")),
            c => quoted.push(c),
        }
    }
    quoted.push('"');
    Ok(quoted)
}
