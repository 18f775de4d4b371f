//! What a command line in someone's settings runs, as far as its words tell.

use serde::Deserialize;

use super::Glob;
use super::catalogue::CATALOGUE;
use crate::text::CommandLine;

/// The shell's own words that can stand before a program.
const KEYWORDS: [&str; 10] = [
    "!", "(", "{", "do", "elif", "else", "if", "then", "until", "while",
];
/// The shell's commands that read a file into the shell.
const SOURCING: [&str; 2] = [".", "source"];

/// The programs that run one of their arguments, by name.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Runners {
    /// These start a program.
    wrappers: Vec<Glob>,
    /// These run a script.
    interpreters: Vec<Glob>,
    /// These run a script, or with `-c` a command line.
    shells: Vec<Glob>,
}

/// A word as the shell would get it, with no variable expanded.
#[derive(Debug, PartialEq, Eq)]
pub enum Invoked {
    Program(String),
    /// An interpreter's first argument.
    Script(String),
    /// What may be code, and may as well be secrets: a sourced file, or a word after an interpreter's options.
    Loaded(String),
}

/// The programs and scripts of each command in `line`.
pub fn invoked_by(line: &str) -> Vec<Invoked> {
    let mut found = Vec::new();
    for part in CommandLine::parse(line).parts {
        // A subshell's parentheses are left out, here and before the program.
        let words = shlex::split(part.trim_end_matches(')')).unwrap_or_default();
        add_command(&words, &mut found);
    }
    found
}

fn add_command(mut words: &[String], found: &mut Vec<Invoked>) {
    while let Some(at) = words.iter().position(|word| can_be_program(word)) {
        let program = words[at].trim_start_matches('(');
        let name = program.rsplit('/').next().unwrap_or_default();
        found.push(Invoked::Program(program.to_owned()));
        words = &words[at + 1..];
        if !is_in(&CATALOGUE.runners.wrappers, name) {
            return found.extend(invoked_through(name, words));
        }
    }
}

/// What the program `name` runs of its `arguments`.
fn invoked_through(name: &str, arguments: &[String]) -> Vec<Invoked> {
    let is_shell = is_in(&CATALOGUE.runners.shells, name);
    let is_interpreter = is_shell || is_in(&CATALOGUE.runners.interpreters, name);
    let Some(at) = arguments.iter().position(|word| !word.starts_with('-')) else {
        return Vec::new();
    };
    let operand = arguments[at].clone();
    match after_option_c(arguments) {
        _ if is_interpreter && at == 0 => vec![Invoked::Script(operand)],
        Some(line) if is_shell => invoked_by(line),
        _ if is_interpreter || SOURCING.contains(&name) => vec![Invoked::Loaded(operand)],
        _ => Vec::new(),
    }
}

fn is_in(names: &[Glob], name: &str) -> bool {
    names.iter().any(|one| one.matches_name(name))
}

/// The command line that a shell is given, as in `-ec LINE`.
fn after_option_c(arguments: &[String]) -> Option<&String> {
    let has_c = |word: &str| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let mut rest = arguments.iter().skip_while(|word| !has_c(word));
    rest.find(|word| !word.starts_with('-'))
}

/// Not a keyword, a function's name, an assignment, a redirection or a wrapper's option.
fn can_be_program(word: &str) -> bool {
    let is_assignment = (word.split_once('=')).is_some_and(|(name, _)| !name.contains('/'));
    !(KEYWORDS.contains(&word)
        || word.contains("()")
        || is_assignment
        || word.starts_with(['-', '<', '>']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_command_gives_its_program_and_script() {
        for (line, expected) in [
            ("a|b;c&&d\ne &>/dev/null", "a b c d e"),
            ("A=1 /x=y/a --b c", "/x=y/a"),
            ("if a; then b x; else (c); fi", "a b c fi"),
            ("f(){ a; }; g() { b; }", "a } b }"),
            ("exec env -i A=1 nohup a b", "exec env nohup a"),
            ("/bin/bash ~/a.sh b", "/bin/bash script:~/a.sh"),
            ("sh -ec 'a | python3 b.py' c", "sh a python3 script:b.py"),
            ("bash -o pipefail -c a", "bash a"),
            ("sh a.sh -c b", "sh script:a.sh"),
            ("node --env-file ~/.env a.js", "node loaded:~/.env"),
            (". ~/.env && a 'b; c'", ". loaded:~/.env a"),
            ("a 'unclosed; b", ""),
        ] {
            let found = invoked_by(line).into_iter().map(|one| match one {
                Invoked::Program(word) => word,
                Invoked::Script(word) => format!("script:{word}"),
                Invoked::Loaded(word) => format!("loaded:{word}"),
            });
            assert_eq!(Vec::from_iter(found).join(" "), expected, "{line}");
        }
    }
}
