//! One file of git's configuration, read by gitoxide's parser.

use std::fs::File;
use std::io::Read;

use super::AbsPath;

/// Far above any real configuration, and a bound on what a sandboxed command can make sbgen read.
const MAX_BYTES: u64 = 16 << 20;

/// One file's settings, without those of the files that it includes.
#[derive(Debug, Default)]
pub struct Config {
    /// Each key is `section.name` in lower case, without the subsection.
    pub settings: Vec<(String, String)>,
    /// The parser refused the file, so what it sets is not known.
    pub is_malformed: bool,
}

impl Config {
    /// A file that is absent or unreadable has no settings.
    pub fn read(file: &AbsPath) -> Config {
        let mut bytes = Vec::new();
        if file.as_path().is_file() {
            let _ = File::open(file).and_then(|file| file.take(MAX_BYTES).read_to_end(&mut bytes));
        }
        Config::parse(&bytes)
    }

    fn parse(bytes: &[u8]) -> Config {
        let metadata = gix_config::file::Metadata::api();
        let parsed = gix_config::File::from_bytes_no_includes(bytes, metadata, Default::default());
        let mut settings = Vec::new();
        for section in parsed.iter().flat_map(gix_config::File::sections) {
            let mut names = Vec::from_iter(section.value_names().map(|name| name.to_lowercase()));
            names.sort();
            names.dedup();
            for name in names {
                let key = format!("{}.{name}", section.header().name()).to_lowercase();
                let values = section.values(&name).into_iter();
                settings.extend(values.map(|value| (key.clone(), value.to_string())));
            }
        }
        Config {
            settings,
            is_malformed: parsed.is_err(),
        }
    }

    /// The values of a key in order.
    pub fn values(&self, key: &str) -> impl Iterator<Item = &str> {
        let named = self.settings.iter().filter(move |(name, _)| name == key);
        named.map(|(_, value)| value.as_str())
    }

    /// The files that it includes, as written. Conditions such as the branch can change during a
    /// run, so every include counts.
    pub fn includes(&self) -> impl Iterator<Item = &str> {
        self.values("include.path")
            .chain(self.values("includeif.path"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_git_reads_them() {
        let text =
            b"\xef\xbb\xbf[Core]\r\n\thooksPath = \"my #ho\\\noks\" ; note\r\n#worktree = no\n\
            [user]\nname = Ren\xe9\n[includeIf \"gitdir:~/[a]\"] path = b\\\\c\n";
        let config = Config::parse(text);
        assert_eq!(
            Vec::from_iter(config.values("core.hookspath")),
            ["my #hooks"]
        );
        assert_eq!(config.values("core.worktree").count(), 0);
        assert_eq!(Vec::from_iter(config.includes()), ["b\\c"]);
        assert!(!config.is_malformed && Config::parse(b"[core").is_malformed);
    }
}
