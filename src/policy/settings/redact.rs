//! Settings files without their secrets. Comments go too, since people keep old tokens in them.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::Write;

use serde_json::{Map, Value as Json};
use toml::{Table, Value};

use super::syntax::{
    Malformed, YamlLine, before_comment, ini_settings, lines, unquoted, yaml_lines,
};
use crate::policy::Glob;
use crate::text::{without_credentials, without_tokens_after};

/// One or more files of one syntax, as one file without secrets.
#[derive(Debug, Default)]
pub struct Redacted {
    pub text: String,
    /// The keys that were removed, or that lost the credentials in a URL.
    pub secret_keys: Vec<String>,
    /// What is left, with each key in lower case and its sections before it, as in `global.cert`.
    pub values: Vec<(String, String)>,
}

pub struct Redactor<'a> {
    /// Patterns of keys, in lower case, in which `*` stands for any text.
    secrets: &'a [Glob],
    not_secrets: &'a [Glob],
    /// What stands before a token in a URL's path.
    token_after: Option<&'a str>,
    /// Whether the command gets this variable. A value that only names one is no secret.
    is_passed: &'a dyn Fn(&str) -> bool,
    result: Redacted,
}

impl<'a> Redactor<'a> {
    pub fn new(secrets: &'a [Glob], is_passed: &'a dyn Fn(&str) -> bool) -> Redactor<'a> {
        Redactor {
            secrets,
            not_secrets: &[],
            token_after: None,
            is_passed,
            result: Redacted::default(),
        }
    }

    pub fn except(mut self, not_secrets: &'a [Glob]) -> Redactor<'a> {
        self.not_secrets = not_secrets;
        self
    }

    pub fn with_tokens_after(mut self, mark: Option<&'a str>) -> Redactor<'a> {
        self.token_after = mark;
        self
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

    /// Java's properties, and Yarn 1's settings: a key ends at `=`, `:` or a space unless it is in
    /// quotes, and a backslash continues a line.
    pub fn properties(mut self, texts: &[&str]) -> Result<Redacted, Malformed> {
        const SEPARATORS: [char; 4] = ['=', ':', ' ', '\t'];
        for text in texts {
            let mut lines = text.lines().map(str::trim_start);
            while let Some(first) = lines.next() {
                if first.is_empty() || first.starts_with(['#', '!']) {
                    continue;
                }
                let mut line = first.to_owned();
                while line.chars().rev().take_while(|c| *c == '\\').count() % 2 == 1 {
                    line.pop();
                    line += lines.next().unwrap_or_default();
                }
                let quoted = line.strip_prefix('"').and_then(|rest| rest.find('"'));
                let end = quoted.map(|at| at + 2).or(line.find(SEPARATORS));
                let (key, rest) = line.split_at(end.unwrap_or(line.len()));
                if self
                    .keep(unquoted(key), rest.trim_start_matches(SEPARATORS))
                    .is_some()
                {
                    let line = self.without_secrets_in_urls(&line);
                    let _ = writeln!(self.result.text, "{line}");
                }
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

    /// The lines are kept as they are, since writing YAML anew changes what gh takes for empty.
    /// Some parsers refuse a repeated key, so a later file's top-level key replaces an earlier one's.
    pub fn yaml(mut self, texts: &[&str]) -> Result<Redacted, Malformed> {
        let mut all: Vec<YamlLine> = Vec::new();
        for text in texts {
            let later = yaml_lines(text)?;
            let replaced: HashSet<_> = later.iter().map(|line| line.keys.first()).collect();
            all.retain(|line| !replaced.contains(&line.keys.first()));
            all.extend(later);
        }
        // The secret key that the line is below, and how many keys deep that is.
        let mut secret: Option<(String, usize)> = None;
        for line in all {
            secret.take_if(|(_, depth)| line.depth() < *depth);
            if let Some((key, _)) = &secret {
                self.keep(key, line.value);
                continue;
            }
            let key = match line.keys.last() {
                Some(&own) if self.is_secret(own) => own.to_owned(),
                _ => line.keys.join("."),
            };
            match self.keep(&key, line.value) {
                Some(value) => _ = writeln!(self.result.text, "{}{value}", line.start),
                None => secret = Some((key, line.keys.len())),
            }
        }
        Ok(self.result)
    }

    /// The last file, which a tool takes in place of the others.
    pub fn json(mut self, texts: &[&str]) -> Result<Redacted, Malformed> {
        let text = texts.last().unwrap_or(&"{}");
        let mut whole: Map<String, Json> =
            serde_json::from_str(text).map_err(|error| Malformed {
                line: error.line(),
                expected: "valid JSON",
            })?;
        whole.retain(|key, value| self.keep_json(key, value));
        self.result.text = format!("{:#}\n", Json::Object(whole));
        Ok(self.result)
    }

    fn keep_json(&mut self, key: &str, value: &mut Json) -> bool {
        match value {
            Json::String(text) => return self.keep_in_place(key, text),
            _ if self.drops_whole(key) => return false,
            Json::Object(object) => {
                object.retain(|inner, value| self.keep_json(&format!("{key}.{inner}"), value));
            }
            Json::Array(items) => items.retain_mut(|item| self.keep_json(key, item)),
            _ => {}
        }
        true
    }

    pub fn toml(mut self, texts: &[&str]) -> Result<Redacted, Malformed> {
        let mut whole = Table::new();
        for text in texts {
            let later = text.parse::<Table>().map_err(|error| {
                let before = &text[..error.span().unwrap_or_default().start];
                Malformed {
                    line: before.matches('\n').count() + 1,
                    expected: "valid TOML",
                }
            })?;
            merge_toml(&mut whole, later);
        }
        whole.retain(|key, value| self.keep_toml(key, value));
        self.result.text = whole.to_string();
        Ok(self.result)
    }

    fn keep_toml(&mut self, key: &str, value: &mut Value) -> bool {
        match value {
            Value::String(text) => return self.keep_in_place(key, text),
            _ if self.drops_whole(key) => return false,
            Value::Table(table) => {
                table.retain(|inner, value| self.keep_toml(&format!("{key}.{inner}"), value));
            }
            Value::Array(items) => items.retain_mut(|item| self.keep_toml(key, item)),
            _ => {}
        }
        true
    }

    /// The last file. An element's key is its path, and then its `key` attribute if it has one.
    pub fn xml(mut self, texts: &[&str]) -> Result<Redacted, Malformed> {
        let Some(text) = texts.last() else {
            return Ok(self.result);
        };
        let document = roxmltree::Document::parse(text).map_err(|error| Malformed {
            line: error.pos().row as usize,
            expected: "well-formed XML",
        })?;
        let (mut kept, mut end) = (String::new(), 0);
        for node in document.descendants() {
            let range = node.range();
            if range.start >= end
                && (node.is_comment() || node.is_element() && !self.keep_xml(node))
            {
                kept += &text[end..range.start];
                end = range.end;
            }
        }
        kept += &text[end..];
        self.result.text = self.without_secrets_in_urls(&kept).into_owned();
        Ok(self.result)
    }

    fn keep_xml(&mut self, element: roxmltree::Node) -> bool {
        let path = element.ancestors().filter(roxmltree::Node::is_element);
        let mut names = Vec::from_iter(path.map(|one| one.tag_name().name()));
        names.reverse();
        names.extend(element.attribute("key"));
        let key = names.join(".");
        if element.first_element_child().is_some() && self.drops_whole(&key) {
            return false;
        }
        let value = element.attribute("value").or(element.text());
        self.keep(&key, value.unwrap_or_default().trim()).is_some()
    }

    /// Whether a key that holds more than a text is a secret.
    fn drops_whole(&mut self, key: &str) -> bool {
        let is_secret = self.is_secret(key);
        (self.result.secret_keys).extend(is_secret.then(|| key.to_owned()));
        is_secret
    }

    fn keep_in_place(&mut self, key: &str, value: &mut String) -> bool {
        let kept = self.keep(key, value).map(Cow::into_owned);
        kept.map(|kept| *value = kept).is_some()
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
        let kept = self.without_secrets_in_urls(value);
        if kept != value {
            self.result.secret_keys.push(key.to_owned());
        }
        self.result
            .values
            .push((key.to_lowercase(), unquoted(&kept).to_owned()));
        Some(kept)
    }

    fn without_secrets_in_urls<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let text = without_credentials(text);
        match self.token_after {
            Some(mark) => without_tokens_after(mark, &text).into(),
            None => text,
        }
    }

    pub fn is_secret(&self, key: &str) -> bool {
        let key = key.to_lowercase();
        let listed = |patterns: &[Glob]| patterns.iter().any(|pattern| pattern.matches_name(&key));
        listed(self.secrets) && !listed(self.not_secrets)
    }
}

/// Key by key. Lists of tables are joined with the later ones first, as uv joins its indexes.
fn merge_toml(earlier: &mut Table, later: Table) {
    for (key, value) in later {
        match (earlier.get_mut(&key), value) {
            (Some(Value::Table(earlier)), Value::Table(later)) => merge_toml(earlier, later),
            (Some(Value::Array(earlier)), Value::Array(later))
                if earlier.iter().all(Value::is_table) =>
            {
                earlier.splice(..0, later);
            }
            (_, value) => _ = earlier.insert(key, value),
        }
    }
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
    fn yaml_lists_belong_to_their_key() {
        let text = "api-key:\n- a=DECOY\nother-key: [DECOY]\nread: [a, b]\n:sources:\n  - https://DECOY@a\n\
            plugins:\n  - path: p\n    key: DECOY\nmirror-key: m";
        let (secrets, mirrors) = ([Glob::new("*key")], [Glob::new("mirror*")]);
        assert_eq!(
            redactor(&secrets)
                .except(&mirrors)
                .yaml(&[text])
                .unwrap()
                .text,
            "read: [a, b]\n:sources: \n  - https://a\nplugins: \n  - path: p\nmirror-key: m\n"
        );
        for text in [
            "a: [key: DECOY]",
            "- {key: DECOY}",
            "a: [\n b]",
            "- [key: DECOY]",
        ] {
            assert!(redactor(&secrets).yaml(&[text]).is_err(), "{text}");
        }
    }

    #[test]
    fn yaml_loses_all_that_is_nested_in_a_secret_key() {
        let text = "logins:\n  a.test:\n    pin: DECOY\n  others:\n  - DECOY\n  - b: DECOY\n\
            registry:\n  token: DECOY\n  url: a\nparser:\n  token: word";
        let secrets = [Glob::new("logins"), Glob::new("registry.token")];
        let found = redactor(&secrets).yaml(&[text]).unwrap();
        assert_eq!(
            found.text,
            "registry: \n  url: a\nparser: \n  token: word\n"
        );
        assert_eq!(found.secret_keys[2..], ["logins", "registry.token"]);
        assert!(found.values.contains(&("registry.url".into(), "a".into())));
    }

    #[test]
    fn yaml_files_merge_without_repeating_a_key() {
        let texts = [
            "---\nchannels:\n- a\nquiet: true",
            "---\n'channels':\n  - b",
        ];
        assert_eq!(
            redactor(&[]).yaml(&texts).unwrap().text,
            "quiet: true\n'channels': \n  - b\n"
        );
    }

    #[test]
    fn toml_files_merge_key_by_key() {
        let system = "pip = { strict = true, extra = ['a'] }\nindex = [{ url = 'https://a' }]";
        let user = "pip.extra = ['b']\nindex = [{ url = 'https://DECOY@b' }]";
        let expected = "pip = { strict = true, extra = ['b'] }\n\
            index = [{ url = 'https://b' }, { url = 'https://a' }]";
        let found = redactor(&[]).toml(&[system, user]).unwrap();
        assert_eq!(found.text.parse::<Table>(), expected.parse());
    }

    #[test]
    fn properties_lose_secrets_whatever_separates_and_continues_them() {
        let text = "! DECOY\r\nsigningKey=DECOY\\\r\n  #DECOY\\\n  DECOY\naKey:DECOY\nbKey DECOY==\n\
            \"//a/:key\" \"DECOY\"\npath = c:\\\\\nargs=-a \\\n  -b #c\nregistry \"https://DECOY@a\"";
        let found = redactor(&[Glob::new("*key")]).properties(&[text]).unwrap();
        assert_eq!(
            found.text,
            "path = c:\\\\\nargs=-a -b #c\nregistry \"https://a\"\n"
        );
        assert_eq!(
            found.secret_keys,
            ["signingKey", "aKey", "bKey", "//a/:key", "registry"]
        );
    }

    #[test]
    fn json_loses_secrets_at_any_depth_and_keeps_its_order() {
        let text =
            r#"{"z": {"bearer": {"a": "DECOY"}, "n": null}, "a": [{"url": "https://DECOY@a"}]}"#;
        let found = redactor(&[Glob::new("*bearer")]).json(&[text]).unwrap();
        assert_eq!(
            String::from_iter(found.text.split_whitespace()),
            r#"{"z":{"n":null},"a":[{"url":"https://a"}]}"#
        );
        assert_eq!(redactor(&[]).json(&["{\n,}"]).unwrap_err().line, 2);
    }

    #[test]
    fn xml_loses_elements_comments_and_passwords_in_urls() {
        let text = "<?xml version='1.0'?><!-- DECOY --><a><Password><![CDATA[DECOY]]></Password>\
            <logins><b user='DECOY'/></logins><add key='proxy.password' value='DECOY'/>\
            <url>https://me:DECOY@a/</url><add key='feed' value='https://DECOY@b'/><cache>/c</cache></a>";
        let secrets = [Glob::new("*password"), Glob::new("a.logins")];
        let found = redactor(&secrets).xml(&[text]).unwrap();
        assert_eq!(
            found.text,
            "<?xml version='1.0'?><a><url>https://a/</url><add key='feed' value='https://b'/><cache>/c</cache></a>"
        );
        assert_eq!(found.secret_keys.len(), 5);
        assert!(found.values.contains(&("a.cache".into(), "/c".into())));
        assert_eq!(redactor(&[]).xml(&["<a>\n</b>"]).unwrap_err().line, 2);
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
