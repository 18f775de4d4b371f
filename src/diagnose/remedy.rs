//! Changes to a policy that would let a command through.

use serde::Serialize;

use crate::denial::Group;
use crate::learn::{Advisor, Need};
use crate::policy::builtin::TEMPLATES;
use crate::policy::catalogue::CATALOGUE;
use crate::policy::{AbsPath, Access, Document, Entry, Policy, Target};
use crate::sbpl::Operation;
use crate::text::{code_span, shell_word};

/// One change to a policy, as flags and as a policy file.
#[derive(Clone, Debug, Serialize)]
pub struct Remedy {
    /// Quoted for a shell. Absent if only a policy file can say it.
    pub flags: Option<String>,
    /// A policy file with just this change.
    pub policy: String,
    /// The change, to follow "add".
    #[serde(skip)]
    words: String,
    /// A sentence to append to the fix, about what may serve better.
    #[serde(skip)]
    pub hint: Option<String>,
    /// Directories that must exist before a flag can grant them.
    #[serde(skip)]
    missing: Vec<AbsPath>,
    #[serde(skip)]
    pub applied: Policy,
    /// What `applied` is resolved for.
    #[serde(skip)]
    pub target: Target,
}

/// Each remedy for `denials`, the one that grants nothing first.
pub fn all(
    advisor: &Advisor,
    denials: &[Group],
    program: Option<&str>,
    cache_dir: &str,
) -> Vec<Remedy> {
    let remedies = [
        by_variable(advisor, denials, cache_dir),
        by_grants(advisor, denials, program),
    ];
    remedies.into_iter().flatten().collect()
}

/// Where variables move caches to.
pub fn cache_in_workspace(advisor: &Advisor) -> String {
    advisor.target().workspace.join(".cache").to_string()
}

/// Stands for that directory where the workspace is unknown. Flags leave it for the shell to expand.
pub const CACHE_IN_CWD: &str = "\"$PWD\"/.cache";

/// Variables that avoid all of `denials`, if they are known. They move caches into `cache_dir`.
pub fn by_variable(advisor: &Advisor, denials: &[Group], cache_dir: &str) -> Option<Remedy> {
    let mut document = Document::default();
    for denial in denials {
        let path = denial.path().filter(|_| denial.operation.writes_file())?;
        let (name, value) = CATALOGUE.redirect(&advisor.limits.spell(&path), cache_dir)?;
        document.env.set.insert(name, value);
    }
    let set = &document.env.set;
    let flag = |(name, value): (&String, &String)| match cache_dir {
        CACHE_IN_CWD => format!("--env {name}={value}"),
        _ => format!("--env {name}={}", shell_word(value)),
    };
    let flags = Vec::from_iter(set.iter().map(flag)).join(" ");
    let mut applied = advisor.policy_with([]);
    applied.exact_env.extend(set.clone());
    (!flags.is_empty()).then(|| Remedy {
        words: code_span(&flags),
        flags: Some(flags),
        policy: document.to_toml(&[]),
        hint: None,
        missing: Vec::new(),
        applied,
        target: advisor.target().clone(),
    })
}

/// The templates and grants that end `denials`, of a command that started as `program`.
pub fn by_grants(advisor: &Advisor, denials: &[Group], program: Option<&str>) -> Option<Remedy> {
    let top = enclosing_checkout(advisor, denials);
    let is_left = |denial: &&Group| !top.as_ref().is_some_and(|top| lies_in(denial, top));
    let groups = Vec::from_iter(denials.iter().filter(is_left).map(intent));
    let mut wanted = advisor.propose(&groups).wanted;
    advisor.add_installs_of_scripts(&mut wanted);
    let grants = advisor.prefer_templates(advisor.merge_grants(&wanted), program);
    let needs: Vec<_> = grants.into_iter().map(|grant| grant.need).collect();
    let program = program.unwrap_or("the command");
    (!needs.is_empty() || top.is_some()).then(|| granting(advisor, top, &needs, program))
}

/// The top of a checkout above the workspace, if a tool that needs its whole repository was
/// denied something in its `.git`.
fn enclosing_checkout(advisor: &Advisor, denials: &[Group]) -> Option<AbsPath> {
    let needs_repository = |denial: &Group| {
        let mut templates = TEMPLATES.iter().map(|template| template.document());
        templates.any(|one| {
            one.repository
                && one
                    .programs
                    .iter()
                    .any(|name| denial.processes.contains(name))
        })
    };
    let is_wanted = |top: &AbsPath| {
        let git_dir = top.join(".git");
        let is_for_it = |denial| lies_in(denial, &git_dir) && needs_repository(denial);
        git_dir.as_path().exists() && denials.iter().any(is_for_it)
    };
    let workspace = advisor.target().real_workspace();
    workspace
        .ancestors()
        .take_while(|top| !top.contains(advisor.home()))
        .find(is_wanted)
}

fn lies_in(denial: &Group, directory: &AbsPath) -> bool {
    denial.path().is_some_and(|path| directory.contains(&path))
}

fn hint(advisor: &Advisor, need: &Need) -> Option<String> {
    let need = need
        .as_path()
        .filter(|need| need.access != Access::Metadata)?;
    let (short, is_write) = (
        advisor.limits.spell(&need.path),
        need.access == Access::Write,
    );
    let cache = CATALOGUE.places.cache_above(&short);
    if let Some(cache) = cache.filter(|cache| is_write && *cache != short) {
        Some(format!(
            " If the file names there change, grant all of {cache}."
        ))
    } else if is_write && CATALOGUE.places.temporary.hold(&short) {
        Some(" A program that uses $TMPDIR needs no grant.".to_owned())
    } else {
        advisor.limits.holds_sensitive(&need.path)
            .then(|| format!(" Prefer the one thing that is needed in {short}: the whole holds credentials or protected files."))
    }
}

/// Treats a denied `stat` of a file as a denied read, which would be the next denial.
fn intent(group: &Group) -> Group {
    let mut group = group.clone();
    let is_file = group.path().is_some_and(|path| path.as_path().is_file());
    if group.operation == Operation::FILE_READ_METADATA && is_file {
        group.operation = Operation::FILE_READ_DATA.into();
    }
    group
}

/// With a `workspace`, that takes the place of the target's.
fn granting(
    advisor: &Advisor,
    workspace: Option<AbsPath>,
    needs: &[Need],
    program: &str,
) -> Remedy {
    let (mut document, target) = (Document::default(), advisor.target());
    // A policy file cannot name the workspace, but it can grant the same.
    let checkout =
        |top: &AbsPath| Entry::new(top.as_str()).because("git needs the whole repository");
    document.write.extend(workspace.iter().map(checkout));
    for need in needs {
        need.add_to(
            &mut document,
            advisor.home(),
            &format!("needed by {program}"),
        );
    }
    let moved = workspace
        .iter()
        .map(|top| Some(format!("--workspace {}", shell_word(top.as_str()))));
    let flags: Option<Vec<_>> = moved.chain(needs.iter().map(Need::flag)).collect();
    let missing = needs
        .iter()
        .filter_map(Need::as_path)
        .filter(|need| need.create);
    let flags = flags.map(|flags| flags.join(" "));
    Remedy {
        words: match (&flags, needs) {
            (Some(flags), _) => code_span(flags),
            (None, [only]) if workspace.is_none() => only.in_words(),
            (None, _) => "the policy lines of this report".to_owned(),
        },
        flags,
        hint: needs.iter().find_map(|need| hint(advisor, need)),
        policy: document.to_toml(&[]),
        missing: missing.map(|need| need.path.clone()).collect(),
        applied: advisor.policy_with(needs),
        target: Target {
            workspace: workspace.unwrap_or_else(|| target.workspace.clone()),
            ..target.clone()
        },
    }
}

impl Remedy {
    /// A run with the remedy makes them.
    pub(super) fn forget_made_directories(&mut self) {
        self.missing.retain(|path| !path.as_path().exists());
    }

    /// To follow "add".
    pub fn in_words(&self) -> String {
        let missing: Vec<_> = self
            .missing
            .iter()
            .map(|path| shell_word(path.as_str()))
            .collect();
        match self.flags.is_none() || missing.is_empty() {
            true => self.words.clone(),
            false => format!(
                "{}, after {}",
                self.words,
                code_span(&format!("mkdir -p {}", missing.join(" ")))
            ),
        }
    }
}
