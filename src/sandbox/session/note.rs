//! The few lines that tell an agent about its sandbox.

use crate::policy::Resolved;
use crate::render;

/// Stands for the note in a template's `arguments`.
pub const PLACEHOLDER: &str = "{note}";
/// Stands for a file that holds it, in a copy of settings.
pub const FILE_PLACEHOLDER: &str = "{note_file}";

const OPENING: &str = "You run in an sbgen sandbox. It refuses what is not listed here, with \"Operation not permitted\", \
\"Permission denied\", \"Read-only file system\" or a 403 from its proxy. Files that run later, such as git hooks and \
editor settings, are read-only.";

const ADVICE: &str = "Do not work around a refusal. `sbgen why -- COMMAND` says whether the sandbox caused a failure. \
`sbgen ask --read PATH -- COMMAND` (or --write PATH, --domain HOST, --unprotect GROUP) runs one command with that grant, \
once the user has agreed with `sbgen allow` in another terminal; tell them so. For a host, they can run `sbgen allow HOST`.";

/// Empty if the policy has no way to hand it over. A run without a parent to ask gets no advice.
pub fn text(resolved: &Resolved, can_ask: bool) -> String {
    let mut copies = resolved.settings_copies.iter();
    if resolved.homes.is_empty()
        && resolved.arguments.is_empty()
        && !copies.any(|copy| copy.text.contains(FILE_PLACEHOLDER))
    {
        return String::new();
    }
    let mut lines = [vec![OPENING.to_owned()], render::summary(resolved)].concat();
    lines.extend(can_ask.then(|| ADVICE.to_owned()));
    lines.join("\n")
}
