//! The files in the tree that a call of git is about to write.

use super::Git;

const LIST_NAMES: [&str; 5] = [
    "-z",
    "--name-only",
    "--no-renames",
    "--no-relative",
    "--ignore-submodules",
];
/// Options whose value, the next argument, is no revision to go to.
const TAKE_A_VALUE: [&str; 13] = [
    "-b",
    "-B",
    "-c",
    "-C",
    "--create",
    "--force-create",
    "--orphan",
    "--message",
    "-s",
    "--strategy",
    "-X",
    "-x",
    "--exec",
];
const RESUME: [&str; 6] = ["--continue", "--abort", "--skip", "--quit", "--help", "-h"];

/// Relative to the top. What git cannot make sense of gives no files, and git then says so itself.
pub fn files(git: &Git) -> Vec<String> {
    let (operands, paths) = operands(git);
    let first = operands.first().copied();
    let list = |words: &[&str]| {
        let (verb, rest) = words.split_at(if words[0] == "stash" { 2 } else { 1 });
        let listed = git
            .query(&[verb, &LIST_NAMES, rest].concat())
            .unwrap_or_default();
        Vec::from_iter(
            listed
                .split('\0')
                .map(|name| name.trim_start_matches('\n').to_owned())
                .filter(|name| !name.is_empty()),
        )
    };
    let merged = |other: &str| {
        let differing = list(&["diff", "HEAD", other, "--"]);
        let theirs = list(&["diff", &format!("HEAD...{other}"), "--"]);
        let differing = std::collections::HashSet::<_>::from_iter(differing);
        Vec::from_iter(theirs.into_iter().filter(|file| differing.contains(file)))
    };
    // It checks out the new base, and then makes each commit again.
    let rebased = |base: &str| {
        let is_forced = git.has(&[
            "-i",
            "--interactive",
            "-f",
            "--force-rebase",
            "--onto",
            "--exec",
            "-x",
        ]);
        if !is_forced
            && git
                .query(&["merge-base", "--is-ancestor", base, "HEAD"])
                .is_some()
        {
            return Vec::new();
        }
        [
            list(&["diff", "HEAD", base, "--"]),
            list(&["log", "--format=", &format!("{base}..HEAD"), "--"]),
        ]
        .concat()
    };
    match git.verb {
        _ if git.has(&RESUME) => Vec::new(),
        "checkout" if !paths.is_empty() || operands.len() > 1 => Vec::new(),
        "switch" | "checkout" => first
            .and_then(|name| commit(git, name))
            .map_or(Vec::new(), |to| list(&["diff", "HEAD", &to, "--"])),
        "reset" if git.has(&["--hard", "--merge", "--keep"]) => {
            list(&["diff", first.unwrap_or("HEAD"), "--"])
        }
        "merge" if operands.is_empty() => merged("@{upstream}"),
        "merge" => operands.iter().flat_map(|other| merged(other)).collect(),
        "rebase" if operands.is_empty() => rebased("@{upstream}"),
        "rebase" => operands.iter().flat_map(|base| rebased(base)).collect(),
        "pull" => match git.query(&[&["fetch", "--quiet"], &operands[..]].concat()) {
            None => Vec::new(),
            Some(_) if git.has(&["-r", "--rebase"]) || git.is_on("pull.rebase") => {
                rebased("FETCH_HEAD")
            }
            Some(_) => merged("FETCH_HEAD"),
        },
        "cherry-pick" | "revert" => {
            list(&[&["show", "--format="], &operands[..], &["--"]].concat())
        }
        "stash" => match first.unwrap_or("push") {
            "pop" | "apply" => {
                list(&[&["stash", "show", "--include-untracked"], &operands[1..]].concat())
            }
            verb @ ("push" | "save") => {
                let named = operands.iter().skip(1).filter(|_| verb == "push");
                let paths = Vec::from_iter(named.chain(&paths).copied());
                let mut files = list(&[&["diff", "HEAD", "--"], &paths[..]].concat());
                if git.has(&["-u", "--include-untracked", "-a", "--all"]) {
                    let scope = if paths.is_empty() {
                        &[":/"][..]
                    } else {
                        &paths
                    };
                    let untracked = ["ls-files", "-z", "--others", "--exclude-standard"];
                    let others =
                        git.query(&[&untracked[..], &["--full-name", "--"], scope].concat());
                    files.extend(
                        others
                            .iter()
                            .flat_map(|names| names.split_terminator('\0'))
                            .map(str::to_owned),
                    );
                }
                files
            }
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// The arguments that are no options, before and after `--`.
fn operands<'a>(git: &Git<'a>) -> (Vec<&'a str>, Vec<&'a str>) {
    let mut words = git.arguments.iter().filter_map(|word| word.to_str());
    let mut operands = Vec::new();
    let takes_message = !matches!(git.verb, "switch" | "checkout" | "rebase");
    while let Some(word) = words.next() {
        // In a bundle such as `-qc`, the last letter takes the value.
        let last = word
            .strip_prefix('-')
            .filter(|letters| !letters.starts_with('-'))
            .and_then(|letters| letters.chars().last());
        let option = last.map_or(word.to_owned(), |letter| format!("-{letter}"));
        let takes_value = match option.as_str() {
            "-m" => takes_message,
            "-x" | "-s" => matches!(git.verb, "rebase" | "merge" | "pull"),
            other => TAKE_A_VALUE.contains(&other),
        };
        match word {
            "--" => break,
            "-" => operands.push("@{-1}"),
            _ if takes_value => _ = words.next(),
            _ if word.starts_with('-') => {}
            _ => operands.push(word),
        }
    }
    (operands, words.collect())
}

/// `switch NAME` also finds a remote's branch of that name.
fn commit(git: &Git, name: &str) -> Option<String> {
    let own = git.query(&[
        "rev-parse",
        "--quiet",
        "--verify",
        &format!("{name}^{{commit}}"),
    ]);
    let remote = || {
        git.query(&[
            "for-each-ref",
            "--count=1",
            "--format=%(objectname)",
            &format!("refs/remotes/*/{name}"),
        ])
    };
    own.or_else(remote).filter(|id| !id.is_empty())
}
