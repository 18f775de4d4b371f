//! Settings files without their secrets. Comments go too, since people keep old tokens in them.

use std::borrow::Cow;
use std::fmt::Write;

use toml::{Table, Value};

use crate::policy::Glob;
use crate::text::without_credentials;

/// One or more files of one syntax, as one file without secrets.
#[derive(Debug, Default)]
pub struct Redacted {
    pub text: String,
    /// The keys that were removed, or that lost the credentials in a URL.
    pub secret_keys: Vec<String>,
    /// What is left, with each key in lower case and its sections before it, as in `global.cert`.
    pub values: Vec<(String, String)>,
}

/// What keeps a file from being read. It never quotes the file, whose lines may hold secrets.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line} is not {expected}")]
pub struct Malformed {
    line: usize,
    expected: &'static str,
}

pub struct Redactor<'a> {
    /// Patterns of keys, in lower case, in which `*` stands for any text.
    secrets: &'a [Glob],
    /// Whether the command gets this variable. A value that only names one is no secret.
    is_passed: &'a dyn Fn(&str) -> bool,
    result: Redacted,
}

impl<'a> Redactor<'a> {
    pub fn new(secrets: &'a [Glob], is_passed: &'a dyn Fn(&str) -> bool) -> Redactor<'a> {
        Redactor {
            secrets,
            is_passed,
            result: Redacted::default(),
        }
    }

    /// Lines of `key=value`, as in `.npmrc` and Go's `env`.
    pub fn pairs(mut self, texts: &[&str]) -> Result<Redacted, Malformed> {
        for (_, line) in texts.iter().flat_map(|text| lines(text, &['#', ';'])) {
            let (key, value) = line.split_once('=').unwrap_or((line, ""));
            let (key, value) = (key.trim(), before_comment(value.trim()));
            if let Some(value) = self.keep(unquoted(key), value) {
                let equals = if line.contains('=') { "=" } else { "" };
                let _ = writeln!(self.result.text, "{key}{equals}{value}");
            }
        }
        Ok(self.result)
    }

    /// Sections with values that may go on in indented lines, as Python's configparser reads them.
    /// That refuses a repeated section or key, so a later file's value takes an earlier one's place.
    pub fn ini(mut self, texts: &[&str]) -> Result<Redacted, Malformed> {
        let mut settings = Vec::new();
        for text in texts {
            for setting in ini_settings(text)? {
                settings.retain(|(section, key, _)| (*section, key) != (setting.0, &setting.1));
                settings.push(setting);
            }
        }
        settings.sort_by_key(|(section, ..)| *section);
        for in_section in settings.chunk_by(|a, b| a.0 == b.0) {
            let _ = writeln!(self.result.text, "[{}]", in_section[0].0);
            for (section, key, value) in in_section {
                if let Some(value) = self.keep(&format!("{section}.{key}"), value) {
                    let _ = writeln!(self.result.text, "{key} = {value}");
                }
            }
        }
        Ok(self.result)
    }

    /// Nested `key: value` lines. Any other YAML is refused, since a secret could hide in it, and
    /// the lines are kept as they are, since writing YAML anew changes what gh takes for empty.
    pub fn yaml(mut self, texts: &[&str]) -> Result<Redacted, Malformed> {
        for (number, line) in texts.iter().flat_map(|text| lines(text, &['#'])) {
            let split = line
                .split_once(": ")
                .or(line.strip_suffix(':').zip(Some("")));
            let plain = split.map(|(key, value)| (key, before_comment(value.trim())));
            let plain = plain.filter(|(key, value)| {
                !key.contains(['{', '['])
                    && (*value == "{}" || !value.starts_with(['{', '[', '|', '>']))
            });
            match plain {
                Some((key, value)) => {
                    if let Some(value) = self.keep(unquoted(key.trim()), value) {
                        let _ = writeln!(self.result.text, "{key}: {value}");
                    }
                }
                None if line == "{}" || line == "---" => {}
                None => {
                    return Err(Malformed {
                        line: number,
                        expected: "a plain `key: value`",
                    });
                }
            }
        }
        Ok(self.result)
    }

    pub fn toml(mut self, texts: &[&str]) -> Result<Redacted, Malformed> {
        let mut whole = Table::new();
        for text in texts {
            whole.extend(text.parse::<Table>().map_err(|error| {
                let before = &text[..error.span().unwrap_or_default().start];
                Malformed {
                    line: before.matches('\n').count() + 1,
                    expected: "valid TOML",
                }
            })?);
        }
        whole.retain(|key, value| self.keep_toml(key, value));
        self.result.text = whole.to_string();
        Ok(self.result)
    }

    fn keep_toml(&mut self, key: &str, value: &mut Value) -> bool {
        match value {
            Value::String(text) => match self.keep(key, text) {
                Some(kept) => *text = kept.into_owned(),
                None => return false,
            },
            _ if self.is_secret(key) => {
                self.result.secret_keys.push(key.to_owned());
                return false;
            }
            Value::Table(table) => {
                table.retain(|inner, value| self.keep_toml(&format!("{key}.{inner}"), value));
            }
            Value::Array(items) => items.retain_mut(|item| self.keep_toml(key, item)),
            _ => {}
        }
        true
    }

    /// What may be handed over of one setting's value.
    fn keep<'v>(&mut self, key: &str, value: &'v str) -> Option<Cow<'v, str>> {
        let variable = unquoted(value)
            .strip_prefix("${")
            .and_then(|rest| rest.strip_suffix('}'));
        if self.is_secret(key) {
            if variable.is_none() && !unquoted(value).is_empty() {
                self.result.secret_keys.push(key.to_owned());
            }
            return variable.is_some_and(self.is_passed).then_some(value.into());
        }
        let kept = without_credentials(value);
        if kept != value {
            self.result.secret_keys.push(key.to_owned());
        }
        self.result
            .values
            .push((key.to_lowercase(), unquoted(&kept).to_owned()));
        Some(kept)
    }

    fn is_secret(&self, key: &str) -> bool {
        let key = key.to_lowercase();
        self.secrets
            .iter()
            .any(|pattern| pattern.matches_name(&key))
    }
}

/// Each section, key and value of one file. pip takes `_` in a key for `-`.
fn ini_settings(text: &str) -> Result<Vec<(&str, String, String)>, Malformed> {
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
fn lines<'t>(text: &'t str, comment_marks: &'t [char]) -> impl Iterator<Item = (usize, &'t str)> {
    let numbered = (1..).zip(text.lines());
    let parts = numbered
        .flat_map(|(number, line)| line.split('\r').map(move |part| (number, part.trim_end())));
    parts.filter(move |(_, line)| !line.is_empty() && !line.trim_start().starts_with(comment_marks))
}

fn before_comment(value: &str) -> &str {
    let quote = value.chars().next().filter(|c| matches!(c, '"' | '\''));
    let closed = quote.and_then(|quote| value[1..].rfind(quote)).unwrap_or(0);
    let starts = value.match_indices(['#', ';']).map(|(at, _)| at);
    let mut starts = starts.filter(|&at| at > closed && value[..at].ends_with([' ', '\t']));
    value[..starts.next().unwrap_or(value.len())].trim_end()
}

fn unquoted(text: &str) -> &str {
    let within = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or(within('\'')).unwrap_or(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redactor(secrets: &[Glob]) -> Redactor<'_> {
        Redactor::new(secrets, &|name| name == "PASSED")
    }

    #[test]
    fn pairs_lose_tokens_comments_and_passwords_in_urls() {
        let text = "ignore-scripts = true ; old DECOY\r\n#//a/:_authToken=DECOY\r\
            \"//a/:_AUTHTOKEN\" = DECOY\n//b/:_authToken=${PASSED}\n//c/:_authToken=${DROPPED}\n\
            registry=https://me:DECOY@a/#x\nmessage=\"a # b\"\nsave-exact";
        let found = redactor(&[Glob::new("*_authtoken")])
            .pairs(&[text])
            .unwrap();
        assert_eq!(
            found.text,
            "ignore-scripts=true\n//b/:_authToken=${PASSED}\nregistry=https://a/#x\nmessage=\"a # b\"\nsave-exact\n"
        );
        assert_eq!(found.secret_keys, ["//a/:_AUTHTOKEN", "registry"]);
    }

    #[test]
    fn ini_files_merge_and_keep_their_continued_values() {
        let first = "[global]\nindex_url = https://a\ntimeout: 5\n[install]\nuser = no";
        let second = "  [global]\n  index-url = https://b\n  extra-index-url =\n    https://DECOY@c\n\n    https://d";
        assert_eq!(
            redactor(&[]).ini(&[first, second]).unwrap().text,
            "[global]\ntimeout = 5\nindex-url = https://b\nextra-index-url = \n    https://c\n    https://d\n[install]\nuser = no\n"
        );
        assert_eq!(redactor(&[]).ini(&["\nkey = DECOY"]).unwrap_err().line, 2);
    }

    #[test]
    fn yaml_that_could_hide_a_secret_is_refused() {
        let secrets = [Glob::new("oauth_token")];
        let text = "a.test:\n    users:\n        me:\n            oauth_token: DECOY\n    'oauth_token': DECOY\n    user: me";
        let found = redactor(&secrets).yaml(&[text]).unwrap();
        assert_eq!(
            found.text,
            "a.test: \n    users: \n        me: \n    user: me\n"
        );
        for text in [
            "a.test: {oauth_token: DECOY}",
            "{a.test: x, oauth_token: DECOY}",
            "oauth_token: >\n  DECOY",
            "oauth_token:\n  DECOY",
        ] {
            assert!(redactor(&secrets).yaml(&[text]).is_err(), "{text}");
        }
    }

    #[test]
    fn toml_loses_secrets_at_any_depth() {
        let text = "registries.a = { token = 'DECOY', index = 'sparse+https://me:DECOY@a/' }\n\
            env.A_TOKEN = { value = 'DECOY' }\n[[index]]\nurl = 'https://DECOY@b'\ndefault = true";
        let found = redactor(&[Glob::new("*token")]).toml(&[text]).unwrap();
        let expected = "registries.a.index = 'sparse+https://a/'\nenv = {}\nindex = [{ url = 'https://b', default = true }]";
        assert_eq!(found.text.parse::<Table>(), expected.parse());
        let error = redactor(&[]).toml(&["a = 1\ntoken = DECOY"]).unwrap_err();
        assert_eq!(error.to_string(), "line 2 is not valid TOML");
    }
}
