//! One file of git's configuration, read by gitoxide's parser.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use nix::unistd::User;

use super::logins::is_login;
use crate::policy::Target;

/// Far above any real configuration, and a bound on what a sandboxed command can make sbgen read.
const MAX_BYTES: u64 = 16 << 20;

/// One file's settings, without those of the files that it includes.
#[derive(Debug, Default)]
pub struct Config {
    /// Each key is `section.name` in lower case, without the subsection.
    pub settings: Vec<(String, String)>,
    /// The keys that hold secrets.
    pub logins: Vec<String>,
    /// The file cannot be read or parsed, so what it sets is not known.
    pub is_malformed: bool,
}

impl Config {
    /// A file that is absent has no settings.
    pub fn read(file: impl AsRef<Path>) -> Config {
        let (file, mut bytes) = (file.as_ref(), Vec::new());
        let read = file.metadata().and_then(|found| match found.is_file() {
            true => File::open(file)?.take(MAX_BYTES).read_to_end(&mut bytes),
            false => Ok(0),
        });
        match read.map_err(|error| error.kind()) {
            Ok(0) | Err(ErrorKind::NotFound | ErrorKind::NotADirectory) => Config::default(),
            Ok(size) if (size as u64) < MAX_BYTES => Config::parse(&bytes),
            _ => Config {
                is_malformed: true,
                ..Config::default()
            },
        }
    }

    /// The settings in `GIT_CONFIG_KEY_n` and `GIT_CONFIG_VALUE_n`.
    pub fn of_variables(target: &Target) -> Config {
        let setting = |number: usize| {
            let key = target.variable(&format!("GIT_CONFIG_KEY_{number}"))?;
            let value = target.variable(&format!("GIT_CONFIG_VALUE_{number}"));
            Some((
                without_subsection(key),
                value.unwrap_or_default().to_owned(),
            ))
        };
        Config {
            settings: (0..).map_while(setting).collect(),
            ..Config::default()
        }
    }

    fn parse(bytes: &[u8]) -> Config {
        let metadata = gix_config::file::Metadata::api();
        let parsed = gix_config::File::from_bytes_no_includes(bytes, metadata, Default::default());
        let (mut settings, mut logins) = (Vec::new(), Vec::new());
        for section in parsed.iter().flat_map(gix_config::File::sections) {
            let mut names = Vec::from_iter(section.value_names().map(|name| name.to_lowercase()));
            names.sort();
            names.dedup();
            let subsection = section.header().subsection_name().unwrap_or_default();
            let subsection = subsection.to_string();
            for name in names {
                // The old form `[filter.name]` has its subsection after a dot.
                let key = without_subsection(&format!("{}.{name}", section.header().name()));
                for value in section.values(&name).iter().map(ToString::to_string) {
                    logins.extend(is_login(&key, &subsection, &value).then(|| key.clone()));
                    settings.push((key.clone(), value));
                }
            }
        }
        Config {
            settings,
            logins,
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

    /// The same as absolute paths. Relative ones start at the directory of `file`, which is its own.
    pub fn included_files(&self, file: &Path, target: &Target) -> Vec<PathBuf> {
        let paths = self.includes().filter_map(|path| expand_path(path, target));
        let directory = file.parent().unwrap_or(file);
        paths.map(|path| directory.join(path)).collect()
    }
}

/// `section.name` in lower case.
pub fn without_subsection(key: &str) -> String {
    let (section, rest) = key.split_once('.').unwrap_or((key, ""));
    let name = rest.rsplit('.').next().unwrap_or_default();
    format!("{section}.{name}").to_lowercase()
}

/// A value as a path, with `~` and `~user` expanded as git does.
pub fn expand_path(value: &str, target: &Target) -> Option<PathBuf> {
    let value = value.trim_start_matches(":(optional)");
    let Some(rest) = value.strip_prefix('~') else {
        return (!value.is_empty()).then(|| value.into());
    };
    let (user, below) = rest.split_once('/').unwrap_or((rest, ""));
    let home = match user {
        "" => target.home.as_path().to_owned(),
        _ => User::from_name(user).ok()??.dir,
    };
    Some(home.join(below.trim_start_matches('/')))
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
