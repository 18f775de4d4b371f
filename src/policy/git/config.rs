//! Just enough of git's configuration syntax to read the settings that name paths.

use super::AbsPath;
use crate::text::read_regular_file;

/// One file's settings, without those of the files that it includes.
#[derive(Debug, Default)]
pub struct Config {
    settings: Vec<Setting>,
}

#[derive(Debug)]
struct Setting {
    /// In lower case, without the subsection.
    section: String,
    key: String,
    value: String,
}

impl Config {
    /// A file that is absent or unreadable has no settings.
    pub fn read(file: &AbsPath) -> Config {
        Config::parse(&read_regular_file(file.as_path()).unwrap_or_default())
    }

    fn parse(text: &str) -> Config {
        let mut config = Config::default();
        let mut section = String::new();
        for line in text.lines() {
            let mut line = line.trim();
            if let Some((header, rest)) =
                line.strip_prefix('[').and_then(|line| line.split_once(']'))
            {
                section = header
                    .split([' ', '"', '.'])
                    .next()
                    .unwrap_or_default()
                    .to_lowercase();
                line = rest;
            }
            if let Some((key, value)) = line.split_once('=') {
                config.settings.push(Setting {
                    section: section.clone(),
                    key: key.trim().to_lowercase(),
                    value: unquote(value),
                });
            }
        }
        config
    }

    /// The values of a key in order; both names in lower case.
    pub fn values(&self, section: &str, key: &str) -> impl Iterator<Item = &str> {
        let named = self
            .settings
            .iter()
            .filter(move |setting| setting.section == section && setting.key == key);
        named.map(|setting| setting.value.as_str())
    }

    /// The files that it includes, on any condition, as written.
    pub fn includes(&self) -> impl Iterator<Item = &str> {
        self.values("include", "path")
            .chain(self.values("includeif", "path"))
    }
}

fn unquote(raw: &str) -> String {
    let mut value = String::new();
    let mut quoted = false;
    let mut chars = raw.trim().chars();
    while let Some(c) = chars.next() {
        match c {
            '"' => quoted = !quoted,
            '\\' => value.extend(chars.next()),
            '#' | ';' if !quoted => return value.trim_end().to_owned(),
            _ => value.push(c),
        }
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_git_reads_them() {
        let text = "[Core]\r\n\thooksPath = \"my #hooks\" ; note\r\n#worktree = no\n[includeIf \"gitdir:~/a\"] path = b\\\\c\n";
        let config = Config::parse(text);
        assert_eq!(
            config.values("core", "hookspath").collect::<Vec<_>>(),
            ["my #hooks"]
        );
        assert_eq!(config.values("core", "worktree").count(), 0);
        assert_eq!(config.includes().collect::<Vec<_>>(), ["b\\c"]);
    }
}
