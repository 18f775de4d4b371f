//! Wildcards and homes in the paths and names of settings.

use crate::policy::AbsPath;

pub fn has_wildcard(path: &str) -> bool {
    path.contains(['*', '?', '['])
}

/// `path` without a final `/` or `/**`: an entry covers what is below it anyway.
pub fn without_tail(path: &str) -> &str {
    match path
        .strip_suffix("/**")
        .unwrap_or(path)
        .trim_end_matches('/')
    {
        "" if path.starts_with('/') => "/",
        bare => bare,
    }
}

/// Whether a Mach service's name has a `*` anywhere but at its end.
pub fn has_inner_star(name: &str) -> bool {
    name.strip_suffix('*').unwrap_or(name).contains('*')
}

/// `$HOME/x` and `/Users/NAME/x` as `~/x`, whoever NAME is: a project's file is often linted by
/// someone else.
pub fn with_tilde(path: &str) -> String {
    let rest = ["$HOME", "${HOME}"]
        .into_iter()
        .find_map(|home| path.strip_prefix(home));
    match rest.filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) => format!("~{rest}"),
        None if path.starts_with('/') => AbsPath::from_text(path).with_tilde(None),
        None => path.to_owned(),
    }
}
