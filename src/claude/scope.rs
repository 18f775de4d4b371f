//! Which of Claude Code's settings files a path is. That decides which of its keys count.

use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

use super::schema::{FileTrust, Product};
use crate::os::Os;

/// The kinds of settings file, lowest precedence first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// sandbox-runtime's own file, which is never merged with another.
    Runtime,
    User,
    Project,
    Local,
    /// A file anywhere else, which Claude Code reads only when `--settings` names it.
    Flag,
    Managed,
}

impl Scope {
    pub fn product(self) -> Product {
        match self {
            Scope::Runtime => Product::Runtime,
            _ => Product::Claude,
        }
    }

    pub fn trust(self) -> FileTrust {
        match self {
            Scope::Project | Scope::Local => FileTrust::Any,
            Scope::User | Scope::Flag => FileTrust::Trusted,
            Scope::Managed | Scope::Runtime => FileTrust::Managed,
        }
    }

    pub fn in_repository(self) -> bool {
        self.trust() == FileTrust::Any
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Scope::Runtime => "sandbox-runtime's settings",
            Scope::User => "user settings",
            Scope::Project => "project settings",
            Scope::Local => "local project settings",
            Scope::Flag => "a --settings file",
            Scope::Managed => "managed settings",
        })
    }
}

/// Where Claude Code looks for the settings that are not a project's.
#[derive(Clone, Debug)]
pub struct SettingsDirs {
    pub user_dir: PathBuf,
    pub managed_dir: PathBuf,
}

impl SettingsDirs {
    /// The directories of the user whose home directory is `home`.
    pub fn of(home: &Path) -> SettingsDirs {
        let named = |name| {
            env::var_os(name)
                .filter(|dir| !dir.is_empty())
                .map(PathBuf::from)
        };
        let managed = match Os::HOST {
            Os::Macos => "/Library/Application Support/ClaudeCode",
            Os::Linux => "/etc/claude-code",
        };
        SettingsDirs {
            user_dir: named("CLAUDE_CONFIG_DIR").unwrap_or_else(|| home.join(".claude")),
            managed_dir: named("SBGEN_CLAUDE_MANAGED_DIR").unwrap_or_else(|| managed.into()),
        }
    }

    /// The files that a session started in `project` reads, whether or not they exist.
    pub fn files(&self, project: &Path) -> Vec<PathBuf> {
        let drop_ins = fs::read_dir(self.managed_dir.join("managed-settings.d"));
        let mut drop_ins: Vec<_> = drop_ins
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect();
        drop_ins.retain(|file| file.extension().is_some_and(|ending| ending == "json"));
        drop_ins.sort();
        // From a subfolder, it also reads the local settings at the repository's top.
        let top = project.ancestors().find(|one| one.join(".git").exists());
        let top = top.filter(|top| *top != project);
        let fixed = [
            Some(self.user_dir.join("settings.json")),
            Some(project.join(".claude/settings.json")),
            top.map(|top| top.join(".claude/settings.local.json")),
            Some(project.join(".claude/settings.local.json")),
            Some(self.managed_dir.join("managed-settings.json")),
        ];
        fixed.into_iter().flatten().chain(drop_ins).collect()
    }

    /// The scope of the absolute path `file`.
    pub fn scope_of(&self, file: &Path) -> Scope {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        let in_dir = |dir| file.parent().is_some_and(|parent| parent.ends_with(dir));
        match &*name {
            "managed-settings.json" => Scope::Managed,
            _ if in_dir("managed-settings.d") => Scope::Managed,
            _ if name.ends_with("srt-settings.json") => Scope::Runtime,
            "settings.local.json" => Scope::Local,
            _ if self.is_users(file) => Scope::User,
            "settings.json" if in_dir(".claude") => Scope::Project,
            _ => Scope::Flag,
        }
    }

    /// User settings are often a link into a dotfiles repository.
    fn is_users(&self, file: &Path) -> bool {
        let users = self.user_dir.join("settings.json");
        let real = |path: &Path| fs::canonicalize(path).ok();
        file == users || real(file).is_some_and(|file| Some(file) == real(&users))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_place_decides_the_scope() {
        let dirs = SettingsDirs {
            user_dir: "/nowhere/me/.claude".into(),
            managed_dir: "/nowhere/managed".into(),
        };
        for (file, scope) in [
            ("/nowhere/me/.claude/settings.json", Scope::User),
            ("/nowhere/app/.claude/settings.json", Scope::Project),
            ("/nowhere/app/.claude/settings.local.json", Scope::Local),
            ("/nowhere/ci/strict.json", Scope::Flag),
            ("/nowhere/mdm/managed-settings.json", Scope::Managed),
            ("/nowhere/managed-settings.d/10-net.json", Scope::Managed),
            ("/nowhere/me/.srt-settings.json", Scope::Runtime),
        ] {
            assert_eq!(dirs.scope_of(Path::new(file)), scope, "{file}");
        }
    }
}
