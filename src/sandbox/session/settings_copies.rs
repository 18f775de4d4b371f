//! The copies of tools' settings that one run gets in place of the files with secrets.

use std::os::unix::fs::symlink;
use std::{fs, io};

use super::host::PrivateDir;
use super::note;
use super::secrets::with_placeholders;
use crate::policy::settings::SettingsCopy;
use crate::policy::{AbsPath, Environment, Resolved};
use crate::sandbox::{LaunchError, PRIVATE_PREFIX};
use crate::state;

/// Writes the copies and points the tools at them. They are to be read-only, so that a change made
/// inside fails, where otherwise it would be lost at exit.
pub fn write_all(
    resolved: &Resolved,
    secrets: &[(String, String)],
    note: &str,
    env: &mut Environment,
) -> Result<Option<PrivateDir>, LaunchError> {
    if resolved.settings_copies.is_empty() {
        return Ok(None);
    }
    let directory = PrivateDir::new(PRIVATE_PREFIX)?;
    for (index, copy) in resolved.settings_copies.iter().enumerate() {
        let variable = &copy.to.variable;
        let place = match &copy.to.directory {
            Some(lasting) => AbsPath::from_text(lasting),
            None => directory.path.join(&format!("settings-{index}")),
        };
        let mut text = with_placeholders(&copy.text, secrets);
        if text.contains(note::FILE_PLACEHOLDER) {
            let file = directory.path.join("sandbox.md");
            fs::write(&file, note).map_err(LaunchError::setup("write the note to the agent"))?;
            text = text.replace(note::FILE_PLACEHOLDER, file.as_str());
        }
        write(copy, &text, &place).map_err(LaunchError::setup(&format!(
            "copy the settings for {variable}"
        )))?;
        // npm takes its variables in either case.
        env.retain(|name, _| !name.eq_ignore_ascii_case(variable));
        env.insert(variable.into(), place.as_str().into());
    }
    Ok(Some(directory))
}

fn write(copy: &SettingsCopy, text: &str, place: &AbsPath) -> io::Result<()> {
    let below = |name: &str| {
        let path = place.join(name);
        fs::create_dir_all(path.join("..")).map(|()| path)
    };
    state::replace(
        &below(copy.to.file.as_deref().unwrap_or_default())?,
        text.as_bytes(),
    )?;
    // The links come last, and none is followed, so nothing is written outside `place`.
    let paths = copy.to.links.keys().map(|name| below(name));
    let paths = paths.collect::<io::Result<Vec<_>>>()?;
    for (destination, path) in copy.to.links.values().zip(paths) {
        let destination = AbsPath::from_text(destination);
        if destination != path
            && !fs::read_link(&path).is_ok_and(|old| old == destination.as_path())
        {
            let _ = fs::remove_file(&path);
            symlink(destination, path)?;
        }
    }
    Ok(())
}
