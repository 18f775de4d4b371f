//! Wildcards in the paths and names of settings.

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
