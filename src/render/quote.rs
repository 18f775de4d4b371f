//! The one place where text becomes SBPL: strings, regexes and filters.

use std::fmt::Write;

use crate::policy::{AbsPath, Exception, Filter, PolicyError, Region, Scope};
use crate::text::steers_terminal;

/// Seatbelt's reader is reported to fail on strings of more than about 1,025 bytes.
const MAX_STRING_BYTES: usize = 1000;

/// A string literal. Raw `#"…"` strings cannot hold a quote, so regexes use this form too.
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

pub fn literal(path: &AbsPath) -> Result<String, PolicyError> {
    path_filter(Scope::Literal, path)
}

fn path_filter(scope: Scope, path: &AbsPath) -> Result<String, PolicyError> {
    let name = match scope {
        Scope::Subpath => "subpath",
        Scope::Literal => "literal",
        Scope::Prefix => "prefix",
    };
    Ok(format!("({name} {})", string(path.as_str())?))
}

pub fn region(region: &Region) -> Result<String, PolicyError> {
    let Some(glob) = &region.glob else {
        return path_filter(region.scope, &region.path);
    };
    // The regex only counts the directory's components and leaves their names to `subpath`,
    // which is known to treat composed and decomposed accents as equal; regexes are not.
    let directory = "/[^/]+".repeat(region.path.depth());
    let regex = string(&format!("^{directory}/{}", glob.regex(region.scope)))?;
    Ok(format!(
        "(require-all {} (regex {regex}))",
        path_filter(Scope::Subpath, &region.path)?
    ))
}

/// `filter`, less what `exception` spares.
pub fn except(filter: &str, exception: &Exception) -> Result<String, PolicyError> {
    let rest = match exception {
        Exception::Directories => {
            "(require-any (vnode-type REGULAR-FILE) (vnode-type SYMLINK))".to_owned()
        }
        Exception::Region(spared) => format!("(require-not {})", region(spared)?),
    };
    Ok(format!("(require-all {filter} {rest})"))
}

/// A filter of a system rule. Words were checked to be single tokens when the policy was resolved.
pub fn system_filter(filter: Filter, value: &str) -> Result<String, PolicyError> {
    let value = if filter.takes_words() {
        value.to_owned()
    } else {
        string(value)?
    };
    let name = serde_json::json!(filter);
    let name = name
        .as_str()
        .unwrap_or_default()
        .replace("remote-", "remote ");
    Ok(format!("({name} {value})"))
}
