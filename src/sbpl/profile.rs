//! A loaded profile, and the options for loading one.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::decide::{Chain, ChainEntry, Decision, Verdict, has_built_in};
use super::error::ProfileError;
use super::filter::{Filter, Query};
use super::operation::Operation;
use super::pattern::PathMatching;
use super::rule::{Action, Rule};
use super::scheme;
use super::span::{SourceFile, Span};
use super::target::Target;

/// How to load a profile: its parameters, where its imports are, and how paths compare.
#[derive(Clone, Debug, Default)]
pub struct Loader {
    pub(super) params: Vec<(String, String)>,
    pub(super) import_dirs: Vec<PathBuf>,
    pub(super) matching: PathMatching,
}

impl Loader {
    /// No parameters, macOS's own import directories and its path matching.
    pub fn new() -> Loader {
        Loader::default()
    }

    /// Sets what `(param "KEY")` gives, as `sandbox-exec -D` does.
    pub fn param(mut self, key: impl Into<String>, value: impl Into<String>) -> Loader {
        self.params.push((key.into(), value.into()));
        self
    }

    /// Adds a directory in which `(import ...)` looks before macOS's own.
    pub fn import_dir(mut self, directory: impl Into<PathBuf>) -> Loader {
        self.import_dirs.push(directory.into());
        self
    }

    /// Chooses how paths compare. Takes an [`Os`](crate::Os) too.
    pub fn path_matching(mut self, matching: impl Into<PathMatching>) -> Loader {
        self.matching = matching.into();
        self
    }

    /// Evaluates a profile, which errors and rules will call `name`.
    ///
    /// It can read the files that it imports and has no other effect. An import that is not found,
    /// or one of Apple's that does not load, is no error: verdicts that it could change are unknown.
    pub fn load(&self, name: &str, text: &str) -> Result<Profile, ProfileError> {
        let (profile, errors) = scheme::run(self, SourceFile::new(name, text), 1);
        errors.into_iter().next().map_or(Ok(profile), Err)
    }
}

/// A Seatbelt profile that can be asked what it allows, on any operating system.
#[derive(Debug)]
pub struct Profile {
    pub(super) rules: Vec<Rule>,
    pub(super) gaps: Vec<Gap>,
    /// The profile itself, then its imports.
    pub(super) files: Vec<Arc<SourceFile>>,
    pub(super) matching: PathMatching,
    /// For each operation, whether a rule names it, and its chain once that is asked for.
    operations: Vec<(bool, OnceLock<Box<Chain>>)>,
}

/// A place where rules may be missing: an import that was not loaded, or a use of its definitions.
#[derive(Debug)]
pub(super) struct Gap {
    /// How many rules precede it.
    pub position: usize,
    pub span: Span,
    pub cause: GapCause,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum GapCause {
    MissingImport(String),
    /// One of Apple's files, in a dialect that this evaluator does not know.
    UnloadedImport {
        name: String,
        error: String,
    },
    /// `(entitlement ...)`, which only the App Sandbox defines.
    Entitlements,
    /// A form that needs what an earlier gap would have defined.
    EarlierGap,
}

impl Gap {
    pub fn fix(&self) -> &'static str {
        match self.cause {
            GapCause::MissingImport(_) => {
                "pass -I DIR with a copy of /System/Library/Sandbox/Profiles"
            }
            _ => "try the access on a Mac, with sandbox-exec",
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cause {
            GapCause::MissingImport(name) => {
                write!(f, "the import \"{name}\", which is not on this machine")
            }
            GapCause::UnloadedImport { name, error } => write!(
                f,
                "the import \"{name}\", which sbgen cannot load ({error})"
            ),
            GapCause::Entitlements => f.write_str("the application's entitlements"),
            GapCause::EarlierGap => f.write_str("a definition that was not loaded"),
        }
    }
}

impl Profile {
    /// Loads a profile that needs no parameters, as macOS would. See [`Loader`] for more.
    pub fn parse(text: &str) -> Result<Profile, ProfileError> {
        Loader::new().load("profile", text)
    }

    pub(super) fn new(
        rules: Vec<Rule>,
        gaps: Vec<Gap>,
        files: Vec<Arc<SourceFile>>,
        matching: PathMatching,
    ) -> Profile {
        let mut operations: Vec<_> = Operation::all().map(|_| (false, OnceLock::new())).collect();
        for operation in rules.iter().flat_map(Rule::operations) {
            operations[operation.index()].0 = true;
        }
        Profile {
            rules,
            gaps,
            files,
            matching,
            operations,
        }
    }

    /// The rules in the order of evaluation, those of imports included.
    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// Decides one access as the kernel would.
    pub fn decide(&self, operation: Operation, target: &Target) -> Decision<'_> {
        self.decide_by(operation, target, |_, _| true)
    }

    /// The decision of a profile that has only the filters that `counts` picks.
    pub(crate) fn decide_by(
        &self,
        operation: Operation,
        target: &Target,
        counts: impl Fn(Action, &Filter) -> bool,
    ) -> Decision<'_> {
        let chain = self.chain(operation);
        let query = Query {
            operation,
            target,
            key: &target.key(self.matching),
            assumed: &[],
        };
        let outcome = chain.follow(&query, counts);
        let certain = &chain.entries[outcome.certain];
        let action = certain.effect.action();
        let doubt = outcome.doubt(|effect| effect.action() != action);
        let shown = doubt.map_or(certain, |(index, _)| &chain.entries[index]);
        let gap = self.gaps.first();
        let gap = gap.filter(|_| !self.outranks_gaps(certain, operation));
        let is_known = gap.is_none() && doubt.is_none();
        Decision {
            verdict: match is_known {
                true => action.into(),
                false => Verdict::Unknown,
            },
            rule: shown.rule.map(|index| &self.rules[index]),
            filter: shown.filter.as_ref(),
            missing: doubt.map(|(_, missing)| missing),
            gap,
            otherwise: action,
        }
    }

    /// A gap may hide a filtered rule on the very operation, which only a later one beats.
    fn outranks_gaps(&self, entry: &ChainEntry, operation: Operation) -> bool {
        let is_later = entry.rule >= self.gaps.last().map(|gap| gap.position);
        is_later && entry.operation == operation && entry.filter.is_some()
    }

    /// Whether a rule names exactly `operation`.
    pub(super) fn names(&self, operation: Operation) -> bool {
        self.operations[operation.index()].0
    }

    /// The most general operation whose chain is that of `operation`.
    pub(super) fn chain_owner(&self, operation: Operation) -> Operation {
        let alike = |level: &Operation| level.subject() == operation.subject();
        let mut owner = operation;
        for level in operation.lineage().take_while(alike) {
            owner = level;
            if self.names(level) || has_built_in(level) {
                break;
            }
        }
        owner
    }

    pub(super) fn chain(&self, operation: Operation) -> &Chain {
        let owner = self.chain_owner(operation);
        let chain = &self.operations[owner.index()].1;
        chain.get_or_init(|| Box::new(Chain::new(&self.rules, owner, owner)))
    }
}
