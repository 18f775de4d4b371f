//! The flags that load an SBPL file, or a policy file in its place.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::policy_flags::PolicyFlags;
use crate::os::Os;
use crate::policy::Target;
use crate::render;
use crate::sbpl::{Loader, Profile};
use crate::text;

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "SBPL profiles")]
pub struct ProfileFlags {
    /// Set a parameter of the profile, as sandbox-exec does
    #[arg(short = 'D', value_name = "KEY=VALUE", value_parser = key_and_value)]
    params: Vec<(String, String)>,
    /// Look for the profile's imports in DIR first
    #[arg(short = 'I', value_name = "DIR")]
    import_dirs: Vec<PathBuf>,
}

/// What a policy file is resolved for, on the verbs that take files of several kinds.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Policy files")]
pub struct PolicyFileFlags {
    /// The workspace that a policy is for [default: the current directory]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// The home directory [default: $HOME]
    #[arg(long, value_name = "DIR")]
    home: Option<PathBuf>,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

impl ProfileFlags {
    pub fn is_empty(&self) -> bool {
        self.params.is_empty() && self.import_dirs.is_empty()
    }

    pub fn loader(&self) -> Result<Loader> {
        let mut loader = Loader::new();
        for (key, value) in &self.params {
            loader = loader.param(key, value);
        }
        for dir in &self.import_dirs {
            ensure!(dir.is_dir(), "-I {} is not a directory", dir.display());
            loader = loader.import_dir(dir);
        }
        Ok(loader)
    }

    /// Paths match as on `os`; without one, as on macOS, unless sbgen rendered the file for Linux.
    pub fn load(&self, file: &Path, os: Option<Os>) -> Result<Profile> {
        self.load_text(file, &text::read_file(file)?, os)
    }

    pub fn load_text(&self, file: &Path, text: &str, os: Option<Os>) -> Result<Profile> {
        let own = if render::is_for_linux(text) {
            Os::Linux
        } else {
            Os::Macos
        };
        let loader = self.loader()?.path_matching(os.unwrap_or(own));
        Ok(loader.load(&file.to_string_lossy(), text)?)
    }

    /// The home directories that parameters such as `-D HOME_DIR=/Users/me` name.
    pub fn homes(&self) -> impl Iterator<Item = String> {
        let params = self.params.iter();
        let homes = params.filter(|(key, _)| matches!(key.trim_matches('_'), "HOME" | "HOME_DIR"));
        homes.map(|(_, value)| value.trim_end_matches('/').to_owned())
    }
}

impl PolicyFileFlags {
    pub fn target(&self, os: Os) -> Result<Target> {
        let mut flags = PolicyFlags::default();
        flags.workspace.clone_from(&self.workspace);
        flags.home.clone_from(&self.home);
        flags.target(os)
    }
}

pub fn has_extension(file: &Path, wanted: &str) -> bool {
    file.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}
