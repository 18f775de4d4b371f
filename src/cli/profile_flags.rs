//! The flags that load an SBPL file.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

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

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

impl ProfileFlags {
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

    pub fn load(&self, file: &Path) -> Result<Profile> {
        let text = text::read_file(file)?;
        Ok(self.loader()?.load(&file.to_string_lossy(), &text)?)
    }
}
