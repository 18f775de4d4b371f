//! What git would read and run in a repository, under its configuration of every scope.

use std::collections::BTreeSet;
use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::config::expand_path;
use super::logins::Login;
use super::{AbsPath, Config, Repository};
use crate::policy::Target;
use crate::policy::catalogue::CATALOGUE;
use crate::policy::directory::symlinks_in;
use crate::policy::invoked::{Invoked, invoked_by};

/// Far more files than anyone's configuration includes.
const MAX_FILES: usize = 200;

/// Paths are absolute and as git would open them, with their symlinks not yet followed.
#[derive(Clone, Debug, Default)]
pub struct Effective {
    /// The files of configuration outside the git directory, whether or not they exist.
    pub files: Vec<PathBuf>,
    pub commands: Vec<Command>,
    pub logins: Vec<Login>,
    /// Where `core.hooksPath` points.
    pub hook_directories: Vec<PathBuf>,
    /// The files that commands name, and the symlinks among the hooks.
    pub programs: Vec<PathBuf>,
    pub hooks: Vec<PathBuf>,
    /// What git may understand and sbgen does not.
    pub unreadable: Vec<PathBuf>,
    /// The values of `core.hooksPath`. A relative one is another directory in each checkout.
    hooks_paths: Vec<PathBuf>,
}

/// A setting that names a command.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Command {
    /// With its symlinks resolved.
    pub file: PathBuf,
    pub key: String,
    pub value: String,
}

impl Effective {
    /// The system's and the user's files, and the settings in the environment.
    pub fn of_user(target: &Target) -> Effective {
        let entries = CATALOGUE.git_settings().flat_map(|one| &one.files);
        // Another machine has system files of its own.
        let entries = entries.filter(|entry| target.is_host() || !entry.path.starts_with('/'));
        let places = entries.flat_map(|entry| target.all_places(&entry.path));
        let mut user = Effective::default();
        user.files.extend(places.map(PathBuf::from));
        let mut first = user.files.clone();
        first.extend(user.add(Config::of_variables(target), Path::new("/"), target));
        user.read(first, target);
        user.locate(None, &Effective::default(), target);
        user
    }

    /// What `repository` adds to the `user`'s.
    pub fn of(repository: &Repository, user: &Effective, target: &Target) -> Effective {
        let (own, common) = (&repository.git_dir, repository.config_dir());
        let mut found = Effective::default();
        let files = [common.join("config"), own.join("config.worktree")];
        found.read(files.map(|file| file.as_path().to_owned()).into(), target);
        found.locate(Some(repository), user, target);
        found.list_hooks(common.join("hooks").as_path());
        found
    }

    fn read(&mut self, mut pending: Vec<PathBuf>, target: &Target) {
        let mut seen = HashSet::new();
        while let Some(file) = pending.pop() {
            let config = Config::read(&file);
            if config.is_malformed || seen.len() == MAX_FILES {
                self.unreadable.push(file);
            } else if !config.settings.is_empty() && seen.insert(real_directory(&file)) {
                pending.extend(self.add(config, &file, target));
            }
        }
    }

    /// Notes the settings of one file, and returns the files that it includes.
    fn add(&mut self, config: Config, file: &Path, target: &Target) -> Vec<PathBuf> {
        let includes = config.included_files(file, target);
        let hooks_paths = config.values("core.hookspath");
        let hooks_paths = hooks_paths.filter_map(|path| expand_path(path, target));
        self.hooks_paths.extend(hooks_paths);
        // A profile cannot name a path that is not UTF-8, and git may know users that sbgen does not.
        let is_unknown = |path: &str| {
            path.contains(char::REPLACEMENT_CHARACTER)
                || path.starts_with('~') && expand_path(path, target).is_none()
        };
        if (config.includes().chain(config.values("core.hookspath"))).any(is_unknown) {
            self.unreadable.push(file.to_owned());
        }
        for key in config.logins {
            let file = file.to_owned();
            self.logins.push(Login { file, key });
        }
        for (key, value) in config.settings {
            if names_command(&key, &value) {
                let file = file.canonicalize().unwrap_or_else(|_| file.to_owned());
                self.commands.push(Command { file, key, value });
            }
        }
        self.files.extend_from_slice(&includes);
        includes
    }

    /// Finds the hooks and programs. Without a repository, only absolute paths lead anywhere.
    fn locate(&mut self, repository: Option<&Repository>, user: &Effective, target: &Target) {
        let start = repository.map(|one| one.top.as_ref().unwrap_or(&one.git_dir).as_path());
        let from = |start: Option<&Path>, path: &Path, is_own: bool| match path.is_absolute() {
            true => is_own.then(|| path.to_owned()),
            false => start.map(|start| start.join(path)),
        };
        let (mut directories, mut programs) = (Vec::new(), Vec::new());
        for (settings, is_own) in [(&*self, true), (user, false)] {
            // The hooks of a push start in the git directory.
            for start in [start, repository.map(|one| one.git_dir.as_path())] {
                let paths = settings.hooks_paths.iter();
                directories.extend(paths.filter_map(|path| from(start, path, is_own)));
            }
            let place = |word: &str| from(start, &expand_path(word, target)?, is_own);
            for command in &settings.commands {
                programs.extend(named_files(&command.value, &place));
            }
        }
        directories.dedup();
        directories.iter().for_each(|one| self.list_hooks(one));
        self.programs.extend(programs);
        self.hook_directories = directories;
    }

    fn list_hooks(&mut self, directory: &Path) {
        let entries = match fs::read_dir(directory) {
            Ok(entries) => entries.flatten().map(|entry| entry.path()),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                return self.unreadable.push(directory.to_owned());
            }
            Err(_) => return,
        };
        // Git never runs its samples.
        let mut hooks =
            Vec::from_iter(entries.filter(|path| path.extension() != Some("sample".as_ref())));
        if let Some(real) = AbsPath::real(directory).filter(|_| !hooks.is_empty()) {
            let links = symlinks_in(&real).into_iter();
            self.programs
                .extend(links.map(|link| link.as_path().to_owned()));
        }
        hooks.sort();
        self.hooks
            .extend(hooks.into_iter().filter(|path| !path.is_dir()));
    }
}

/// `file` in the real place of its directory. Its includes start there, even if it is a symlink.
pub fn real_directory(file: &Path) -> PathBuf {
    let real = || Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?));
    real().unwrap_or_else(|| file.to_owned())
}

fn names_command(key: &str, value: &str) -> bool {
    // Several keys take a switch in place of a command.
    let is_switch = ["", "false", "true"].contains(&value);
    let mut patterns = CATALOGUE.git_settings().flat_map(|one| &one.commands);
    let setting = format!("{key}={value}");
    !is_switch
        && patterns.any(|pattern| match pattern.as_str().contains('=') {
            true => pattern.matches_name(&setting),
            false => pattern.matches_name(key),
        })
}

/// The files that a shell command runs: its programs, and the scripts that it gives to interpreters.
fn named_files(command: &str, place: &dyn Fn(&str) -> Option<PathBuf>) -> BTreeSet<PathBuf> {
    let command = command.trim_start_matches('!');
    // Some keys hold one path, which no shell splits.
    let whole = Some(command).filter(|text| text.contains('/') && text.contains(' '));
    let mut files = BTreeSet::from_iter(whole.and_then(place).filter(|path| path.is_file()));
    let invoked = invoked_by(command).into_iter().filter_map(|one| match one {
        Invoked::Program(word) => Some(word).filter(|word| word.contains('/')),
        Invoked::Script(word) | Invoked::Loaded(word) => Some(word),
    });
    for word in invoked.chain(paths_after_substitutions(command)) {
        // What a substitution prints is taken for the top, as in `$(git rev-parse --show-toplevel)/a`.
        let path = match (word.rsplit_once(")/"), word.split_once('/')) {
            (Some((_, below)), _) | (_, Some(("$PWD" | "${PWD}", below))) => format!("./{below}"),
            (_, Some(("$HOME" | "${HOME}", below))) => format!("~/{below}"),
            _ => word,
        };
        let looks_like_file = path.contains(['/', '.']) && !path.contains([' ', '$']);
        let file = place(&path).filter(|file| file.is_file() || looks_like_file && !file.is_dir());
        files.extend(file);
    }
    files
}

/// Each `a` in `$(…)/a`, as `./a`. Unquoted, the substitution is several words, so its role is not known.
fn paths_after_substitutions(command: &str) -> Vec<String> {
    let words = shlex::split(command).unwrap_or_default();
    let rests = words.iter().flat_map(|word| word.split(")/").skip(1));
    let paths = rests.filter_map(|rest| rest.split([' ', '\n', '"', ';', '&', '|']).next());
    paths.map(|path| format!("./{path}")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn programs_and_scripts_are_told_from_arguments() {
        let place = |word: &str| Some(Path::new("/absent").join(word));
        for (command, expected) in [
            ("tools/watch --all a/b", &["tools/watch"][..]),
            ("!A=1 python3 -u fmt.py a.txt", &["fmt.py"]),
            (
                "!f() { git add a/b; ./x.sh && env node y.js; }; f",
                &["x.sh", "y.js"],
            ),
            ("sh -c 'cat a.txt | bin/clean'", &["bin/clean"]),
            (
                "\"$(git rev-parse --show-toplevel)/bin/merge\" %A",
                &["bin/merge"],
            ),
            (
                "$(git rev-parse --show-toplevel)/bin/merge %A",
                &["bin/merge"],
            ),
            ("!true&&./a;./b|./c\n./d", &["a", "b", "c", "d"]),
            ("!if ./a; then nohup ./b; fi", &["a", "b"]),
            ("!(./a) && . ./b", &["a", "b"]),
            ("sh -c '$(pwd)/a %A; python3 \"$(pwd)/b\"'", &["a", "b"]),
            ("log origin/main", &[]),
        ] {
            let expected = BTreeSet::from_iter(expected.iter().flat_map(|path| place(path)));
            assert_eq!(named_files(command, &place), expected, "{command}");
        }
    }

    #[test]
    fn only_some_values_are_commands() {
        assert!(names_command("core.fsmonitor", "a") && !names_command("core.fsmonitor", "true"));
        assert!(
            names_command("submodule.update", "!a") && !names_command("submodule.update", "merge")
        );
        assert!(!names_command("user.name", "a/b"));
    }
}
