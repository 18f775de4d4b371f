//! Settings files that are read line by line.

/// What keeps a file from being read. It never quotes the file, whose lines may hold secrets.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not {expected}")]
pub struct Malformed {
    pub line: usize,
    pub expected: &'static str,
}

/// A `key: value` or an `- item`.
pub struct YamlLine<'t> {
    /// Those that it is nested in, and then its own if it has one.
    pub keys: Vec<&'t str>,
    has_key: bool,
    /// All that stands before the value.
    pub start: String,
    pub value: &'t str,
}

impl YamlLine<'_> {
    /// How many keys it is nested in.
    pub fn depth(&self) -> usize {
        self.keys.len() - usize::from(self.has_key)
    }
}

/// Nested `key: value` lines, and lists. Any other YAML is refused, since a secret could hide in it.
pub fn yaml_lines(text: &str) -> Result<Vec<YamlLine<'_>>, Malformed> {
    let mut found = Vec::new();
    // The keys that later lines may be nested in, with their columns.
    let mut open: Vec<(usize, &str)> = Vec::new();
    for (number, line) in lines(text, &['#']).filter(|(_, line)| !matches!(*line, "{}" | "---")) {
        let item = line.trim_start().strip_prefix("- ");
        let (indent, content) = line.split_at(line.len() - item.unwrap_or(line).trim_start().len());
        let pair = (content.split_once(": ")).or(content.strip_suffix(':').zip(Some("")));
        let (key, value) = pair.unwrap_or(("", content));
        let value = before_comment(value.trim());
        let is_flat_list = value.ends_with(']') && !value.contains('{') && !value.contains(": ");
        let is_plain = value == "{}" || is_flat_list || !value.starts_with(['{', '[', '|', '>']);
        if !is_plain || key.contains(['{', '[']) || pair.is_none() && item.is_none() {
            return Err(Malformed {
                line: number,
                expected: "a plain `key: value` or `- item`",
            });
        }
        open.retain(|&(column, _)| column < indent.len());
        open.extend(pair.map(|_| (indent.len(), unquoted(key.trim()))));
        found.push(YamlLine {
            keys: open.iter().map(|&(_, key)| key).collect(),
            has_key: pair.is_some(),
            start: format!("{indent}{key}{}", pair.map_or("", |_| ": ")),
            value,
        });
    }
    Ok(found)
}

/// Each section, key and value of one file. pip takes `_` in a key for `-`.
pub fn ini_settings(text: &str) -> Result<Vec<(&str, String, String)>, Malformed> {
    let mut settings: Vec<(&str, String, String)> = Vec::new();
    let (mut section, mut key_indent) = (None, None);
    for (number, line) in lines(text, &['#', ';']) {
        let content = line.trim_start();
        let indent = line.len() - content.len();
        if key_indent.is_some_and(|key_indent| indent > key_indent)
            && let Some((.., value)) = settings.last_mut()
        {
            *value += &format!("\n    {content}");
        } else if let Some((name, _)) = content
            .strip_prefix('[')
            .and_then(|rest| rest.rsplit_once(']'))
        {
            (section, key_indent) = (Some(name), None);
        } else if let Some((section, (key, value))) = section.zip(content.split_once(['=', ':'])) {
            let key = key.trim().to_lowercase().replace('_', "-");
            settings.push((section, key, value.trim().to_owned()));
            key_indent = Some(indent);
        } else {
            return Err(Malformed {
                line: number,
                expected: "a [section], or a `key = value` in one",
            });
        }
    }
    Ok(settings)
}

/// The lines that are neither empty nor comments, with their numbers.
pub fn lines<'t>(
    text: &'t str,
    comment_marks: &'t [char],
) -> impl Iterator<Item = (usize, &'t str)> {
    let numbered = (1..).zip(text.lines());
    let parts = numbered
        .flat_map(|(number, line)| line.split('\r').map(move |part| (number, part.trim_end())));
    parts.filter(move |(_, line)| !line.is_empty() && !line.trim_start().starts_with(comment_marks))
}

pub fn before_comment(value: &str) -> &str {
    let quote = value.chars().next().filter(|c| matches!(c, '"' | '\''));
    let closed = quote.and_then(|quote| value[1..].rfind(quote)).unwrap_or(0);
    let starts = value.match_indices(['#', ';']).map(|(at, _)| at);
    let mut starts = starts.filter(|&at| at > closed && value[..at].ends_with([' ', '\t']));
    value[..starts.next().unwrap_or(value.len())].trim_end()
}

pub fn unquoted(text: &str) -> &str {
    let within = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or(within('\'')).unwrap_or(text)
}
