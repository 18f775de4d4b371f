//! Choosing templates from the command and the project's files.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fmt;
use std::path::Path;

use crate::policy::builtin::{TEMPLATES, Template};
use crate::policy::{AbsPath, Document, Target, children};

/// Enough for `packages/NAME` in a repository of several projects.
const MAX_DEPTH: usize = 2;
const MAX_DIRECTORIES: usize = 64;

#[derive(Debug)]
pub struct Choice {
    pub template: &'static str,
    pub reason: Reason,
    /// Why it is not used after all.
    pub refusal: Option<String>,
}

#[derive(Debug)]
pub enum Reason {
    Always,
    Command(String),
    /// Relative to the workspace.
    File(String),
}

pub fn choose(target: &Target, command: &[OsString]) -> Vec<Choice> {
    let files = project_files(&target.real_workspace());
    let choose = |template: &Template| {
        let document = template.document();
        let detect = document.detect.as_ref()?;
        let has_file = || {
            let is_named = |(_, name): &&(String, String)| {
                detect.files.iter().any(|glob| glob.matches_name(name))
            };
            files
                .iter()
                .find(is_named)
                .map(|(path, _)| Reason::File(path.clone()))
        };
        let by_command = by_command(&document, target, command).map(Reason::Command);
        let reason = (by_command.or_else(has_file)).or(detect.always.then_some(Reason::Always))?;
        let refusal = match &reason {
            Reason::Command(_)
                if is_from_project(command, target) && opens_hosts_or_secrets(template) =>
            {
                Some(format!(
                    "the program is the project's own; to give it these hosts and secrets, pass -t {}",
                    template.name
                ))
            }
            Reason::Command(_) => None,
            _ => missing_program(&document, &detect.needs, target)
                .map(|program| format!("{program} is not installed")),
        };
        Some(Choice {
            template: template.name,
            reason,
            refusal,
        })
    };
    TEMPLATES.iter().filter_map(choose).collect()
}

/// The first of the programs that `template` needs, if none of them is installed.
fn missing_program<'a>(
    template: &'a Document,
    needs: &'a [String],
    target: &Target,
) -> Option<&'a String> {
    let needs = match needs {
        [] => template.programs.get(..1)?,
        listed => listed,
    };
    let is_installed = |name: &String| target.find_program(name).is_some();
    needs.first().filter(|_| !needs.iter().any(is_installed))
}

/// The command's name, if `template` is the one for it.
pub fn by_command(template: &Document, target: &Target, command: &[OsString]) -> Option<String> {
    let name = Path::new(command.first()?).file_name()?.to_str()?;
    let detect = template.detect.as_ref()?;
    let is_set = |variable: &String| target.variable(variable).is_some();
    let applies = detect.commands.iter().any(|listed| listed == name)
        && (detect.if_variable.is_empty() || detect.if_variable.iter().any(is_set))
        && !detect.unless_variable.iter().any(is_set);
    applies.then(|| name.to_owned())
}

/// A clone can hold a program of any name, or a link to one.
fn is_from_project(command: &[OsString], target: &Target) -> bool {
    let cwd = std::env::current_dir().unwrap_or_default();
    let found = command
        .first()
        .and_then(|name| which::which_in(name, target.variable("PATH"), &cwd).ok());
    let found = found.map(|program| target.follow(&cwd.join(program).to_string_lossy()));
    let workspace = target.real_workspace();
    found.is_some_and(|found| found.steps().any(|step| workspace.contains(step)))
}

/// Whether it, or a template that it extends, names a host, a secret or a protected group.
fn opens_hosts_or_secrets(template: &Template) -> bool {
    template
        .document()
        .all_sections()
        .into_iter()
        .any(|section| {
            let mut extended = section
                .extends
                .iter()
                .filter_map(|name| Template::named(name).ok());
            section.network != Default::default()
                || section.open_urls
                || !(section.env.pass.is_empty()
                    && section.unprotect.is_empty()
                    && section.home.is_empty())
                || extended.any(|template| opens_hosts_or_secrets(&template))
        })
}

/// The files near the top of the workspace and on the way to the current directory, each with its
/// path from the top and its name.
fn project_files(workspace: &AbsPath) -> Vec<(String, String)> {
    let here = AbsPath::real(Path::new(".")).filter(|here| workspace.contains(here));
    let way = here.iter().flat_map(AbsPath::upward);
    let mut pending = VecDeque::from_iter(
        way.take_while(|step| step != workspace)
            .map(|step| (step, MAX_DEPTH)),
    );
    pending.push_front((workspace.clone(), 0));
    let mut files = Vec::new();
    for _ in 0..MAX_DIRECTORIES {
        let Some((directory, depth)) = pending.pop_front() else {
            break;
        };
        for (path, kind) in children(&directory) {
            if !kind.is_dir() {
                files.extend(
                    workspace
                        .way_to(&path)
                        .map(|way| (way.to_owned(), path.name().to_owned())),
                );
            } else if depth < MAX_DEPTH
                && !path.name().starts_with('.')
                && path.name() != "node_modules"
            {
                pending.push_back((path, depth + 1));
            }
        }
    }
    files
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Reason::Always => f.write_str("every project gets it"),
            Reason::Command(name) => write!(f, "the command is {name}"),
            Reason::File(path) => write!(f, "the project has {path}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Os;
    use crate::enforced::Enforced;
    use crate::policy::Policy;
    use crate::policy::catalogue::CATALOGUE;

    #[test]
    fn no_file_chooses_a_host_a_secret_or_a_way_out() {
        let by_files = TEMPLATES.iter().filter(|template| {
            (template.document().detect)
                .is_some_and(|detect| detect.always || !detect.files.is_empty())
        });
        assert!(
            by_files.clone().count() > 5 && opens_hosts_or_secrets(&Template::named("gh").unwrap())
        );
        for (template, os) in by_files.flat_map(|one| [(one, Os::Macos), (one, Os::Linux)]) {
            assert!(!opens_hosts_or_secrets(template), "{}", template.name);
            let policy = Policy {
                auto: true,
                ..Policy::from_templates([template.name])
            };
            let target = Target::with_env(
                os,
                "/Users/me".as_ref(),
                "/Users/me/app".as_ref(),
                Default::default(),
            );
            let enforced = Enforced::new(&policy, &target.unwrap()).unwrap();
            assert!(
                !enforced
                    .policy()
                    .grants
                    .iter()
                    .any(|grant| grant.names_credential),
                "{}",
                template.name
            );
            let values = enforced
                .policy()
                .rules
                .iter()
                .flat_map(|(_, rule)| rule.only.values().flatten());
            for name in values {
                assert_eq!(
                    CATALOGUE.escapes.service.of_name(name),
                    None,
                    "{}",
                    template.name
                );
            }
        }
    }
}
