//! Programs that only start another: shell scripts that end in `exec`, and Pixi's trampolines.

use std::path::Path;

use serde::Deserialize;

use super::Shebang;
use crate::text::read_regular_file;

/// What the shims of pnpm and npm call their own directory.
const OWN_DIRECTORY: [&str; 2] = ["$basedir", "$basedir_abs"];

/// The programs that `program` starts in its place: absolute paths, or names on `PATH`.
/// `line` is its `#!` line.
pub fn wrapped_by(program: &Path, line: Option<&Shebang>, home: &Path) -> Vec<String> {
    let Some(line) = line else {
        return Vec::from_iter(trampoline_target(program));
    };
    let interpreter = line.env_command.as_ref().unwrap_or(&line.interpreter);
    let is_shell = interpreter.to_string_lossy().ends_with("sh");
    let script = is_shell.then(|| read_regular_file(program)).flatten();
    let directory = program.parent().unwrap_or(program);
    last_exec(&script.unwrap_or_default(), directory, home)
}

/// The program of the last `exec` line, and its first argument if that is a shim's own script.
fn last_exec(script: &str, directory: &Path, home: &Path) -> Vec<String> {
    let mut lines = script.lines().rev().map(str::trim_start);
    let command = lines.find_map(|line| line.strip_prefix("exec "));
    let words = command.and_then(shlex::split).unwrap_or_default();
    let program_at = |(index, word): (usize, &String)| {
        let program = match word.split_once('/') {
            Some((start, rest)) if OWN_DIRECTORY.contains(&start) => directory.join(rest),
            _ if index > 0 => return None,
            Some(("~" | "$HOME" | "${HOME}", rest)) => home.join(rest),
            Some(("", _)) | None => word.into(),
            Some(_) => return None,
        };
        program.into_os_string().into_string().ok()
    };
    words
        .iter()
        .take(2)
        .enumerate()
        .filter_map(program_at)
        .collect()
}

fn trampoline_target(program: &Path) -> Option<String> {
    #[derive(Deserialize)]
    struct Configuration {
        exe: String,
    }
    let name = format!(
        "trampoline_configuration/{}.json",
        program.file_name()?.display()
    );
    let text = read_regular_file(&program.with_file_name(name))?;
    let configuration: Configuration = serde_json::from_str(&text).ok()?;
    Some(configuration.exe)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_program_and_a_shims_script_count() {
        for (script, expected) in [
            (
                "exec \"$HOME/my tool/run\" \"$@\"\r\n",
                &["/home/my tool/run"][..],
            ),
            (
                "exec old\n  exec /opt/run /home/token # why\nfi",
                &["/opt/run"],
            ),
            (
                "exec node  \"$basedir_abs\"/'../a.js' \"$@\"",
                &["node", "/bin/../a.js"],
            ),
            ("exec ./run ~/token", &[]),
            ("# exec /opt/run\n/opt/run", &[]),
        ] {
            let found = last_exec(script, Path::new("/bin"), Path::new("/home"));
            assert_eq!(found, expected, "{script}");
        }
    }
}
