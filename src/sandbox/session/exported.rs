//! Secrets that a shell's start-up files set again, after they were dropped from the environment.

use std::collections::BTreeSet;

use super::environment::is_secret;
use crate::policy::catalogue::CATALOGUE;
use crate::policy::{AbsPath, Resolved};
use crate::text::{read_bytes, shell_word};

/// The group of protected paths that lists those files.
const GROUP: &str = "shell";

/// A sentence for each start-up file in which the sandbox can read a secret.
pub fn warnings(resolved: &Resolved) -> Vec<String> {
    let target = &resolved.target;
    let listed = CATALOGUE.group(GROUP).into_iter();
    let places =
        (listed.flat_map(|group| &group.paths.home)).flat_map(|one| target.all_places(one));
    // Most launches grant none of them, and then need no system call.
    let is_granted = |place: &String| {
        let place = AbsPath::from_text(place);
        (resolved.grants.iter()).any(|grant| grant.named.contains(&place))
    };
    let files = places
        .filter(is_granted)
        .map(|one| target.follow(&one).path);
    let describe = |file: AbsPath| {
        let bytes = read_bytes(file.as_path()).ok()?;
        let mut names = secret_names(&String::from_utf8_lossy(&bytes));
        names.retain(|name| !resolved.pass_env.contains(name));
        (!names.is_empty() && resolved.exposes(&file)).then(|| format!(
            "the sandbox can read {} in {file}; move secrets to a file that it sources, or accept that with --read {}",
            Vec::from_iter(names).join(", "),
            shell_word(file.as_str())
        ))
    };
    let files = BTreeSet::from_iter(files).into_iter();
    files
        .filter(|file| file.as_path().is_file())
        .filter_map(describe)
        .collect()
}

/// The variables to which a script assigns a secret as plain text.
fn secret_names(script: &str) -> BTreeSet<String> {
    let is_name = |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let words = script.lines().filter_map(shlex::split).flatten();
    let name_of_secret = |word: String| {
        let (name, value) = word.split_once('=')?;
        (is_name(name) && could_be_secret(value) && is_secret(name, value.as_ref()))
            .then(|| name.to_owned())
    };
    words.filter_map(name_of_secret).collect()
}

/// Not every dropped variable holds a secret: `DOCKER_HOST` has an address, and `GCM_CREDENTIAL_STORE`
/// a plain word. A value with `$` or a backtick comes from elsewhere.
fn could_be_secret(value: &str) -> bool {
    const MIN_LENGTH: usize = 12;
    const ADDRESSES: [&str; 5] = ["/", "~", "ssh:", "tcp:", "unix:"];
    let is_word = value.chars().all(|c| c.is_ascii_lowercase());
    value.len() >= MIN_LENGTH
        && !is_word
        && !ADDRESSES.iter().any(|start| value.starts_with(start))
        && !value.contains(['$', '`', ' '])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_plain_secrets_are_named() {
        let script = "export A_API_KEY=DECOY-DECOY-DECOY EDITOR=a-long-editor\r\n\
            B_TOKEN='DECOY-DECOY-DECOY' # work\n\
            typeset -gx DATABASE_URL=\"postgres://me:DECOY@db/app\"\n\
            export C_TOKEN=$(pass show tokens/work) D_TOKEN=\"$OTHER_LONG_NAME\"\n\
            export SSH_AUTH_SOCK=~/.agent/agent.sock DOCKER_HOST=tcp://localhost:2375\n\
            ZVM_ESCAPE_KEY=jk GCM_CREDENTIAL_STORE=secretservice";
        assert_eq!(
            Vec::from_iter(secret_names(script)),
            ["A_API_KEY", "B_TOKEN", "DATABASE_URL"]
        );
    }
}
