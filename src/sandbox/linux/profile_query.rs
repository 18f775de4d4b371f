//! Asks the profile whether it allows an access to a Linux path or address.

use std::net::SocketAddr;
use std::path::Path;

use crate::Os;
use crate::denial::Resource;
use crate::sandbox::LaunchError;
use crate::sbpl::{
    Action, Decision, Filter, Loader, Operation, PatternKind, Profile, Protocol, Rule, Target,
    Verdict, VnodeType,
};

pub struct ProfileQuery(Profile);

/// An operation that the profile does not allow.
#[derive(Debug, PartialEq, Eq)]
pub struct DeniedAccess {
    pub operation: Operation,
    pub target: Resource,
    pub protocol: Option<Protocol>,
    pub is_directory: bool,
    pub tag: Option<String>,
    /// The rule asks for no report.
    pub is_silent: bool,
}

impl DeniedAccess {
    pub fn new(operation: Operation, target: Resource) -> DeniedAccess {
        DeniedAccess {
            operation,
            target,
            protocol: None,
            is_directory: false,
            tag: None,
            is_silent: false,
        }
    }

    pub fn of_address(
        operation: Operation,
        protocol: Protocol,
        address: SocketAddr,
    ) -> DeniedAccess {
        let side = match operation {
            Operation::NETWORK_OUTBOUND => Resource::Remote,
            _ => Resource::Local,
        };
        DeniedAccess {
            protocol: Some(protocol),
            ..DeniedAccess::new(operation, side(canonical(address).into()))
        }
    }
}

impl ProfileQuery {
    pub fn new(profile: &str) -> Result<ProfileQuery, LaunchError> {
        let loaded = Loader::new()
            .path_matching(Os::Linux)
            .load("profile", profile);
        loaded
            .map(ProfileQuery)
            .map_err(|error| LaunchError::Profile(error.to_string()))
    }

    pub fn rules(&self) -> &[Rule] {
        self.0.rules()
    }

    pub fn decide(&self, operation: Operation, path: &Path, kind: VnodeType) -> Decision<'_> {
        let target = Target::path(path.to_string_lossy()).with_vnode_type(kind);
        self.0.decide(operation, &target)
    }

    /// Whether a regular file at `path` is allowed when only the allows that `counts` picks apply.
    pub fn allows_by(
        &self,
        operation: Operation,
        path: &Path,
        counts: fn(&Filter) -> bool,
    ) -> bool {
        let target = Target::path(path.to_string_lossy()).with_vnode_type(VnodeType::RegularFile);
        let counts = |action, filter: &Filter| action == Action::Deny || counts(filter);
        self.0.decide_by(operation, &target, counts).verdict == Verdict::Allow
    }

    /// Whether a rule for all the directories in a tree allows listing this one.
    pub fn lists_throughout(&self, directory: &Path) -> bool {
        let is_for_directories = |filter: &Filter| match filter {
            Filter::All(all) => matches!(
                &all[..],
                [Filter::Path(tree), Filter::Is(..)] if tree.kind == PatternKind::Subpath
            ),
            _ => false,
        };
        let target =
            Target::path(directory.to_string_lossy()).with_vnode_type(VnodeType::Directory);
        let counts = |action, filter: &Filter| action == Action::Deny || is_for_directories(filter);
        self.0
            .decide_by(Operation::FILE_READ_DATA, &target, counts)
            .verdict
            == Verdict::Allow
    }

    pub fn allows_any_type(&self, operation: Operation, path: &Path) -> bool {
        let target = Target::path(path.to_string_lossy());
        self.0.decide(operation, &target).verdict == Verdict::Allow
    }

    pub fn file(
        &self,
        operation: Operation,
        path: &Path,
        kind: VnodeType,
    ) -> Result<(), DeniedAccess> {
        let decision = self.decide(operation, path, kind);
        require_allowed(decision, || DeniedAccess {
            is_directory: kind == VnodeType::Directory,
            ..DeniedAccess::new(
                operation,
                Resource::Path(path.to_string_lossy().into_owned()),
            )
        })
    }

    pub fn address(
        &self,
        operation: Operation,
        protocol: Protocol,
        address: SocketAddr,
    ) -> Result<(), DeniedAccess> {
        let decision = self
            .0
            .decide(operation, &Target::address(protocol, canonical(address)));
        require_allowed(decision, || {
            DeniedAccess::of_address(operation, protocol, address)
        })
    }
}

/// What the evaluator cannot tell is refused.
fn require_allowed(
    decision: Decision,
    access: impl FnOnce() -> DeniedAccess,
) -> Result<(), DeniedAccess> {
    if decision.verdict == Verdict::Allow {
        return Ok(());
    }
    Err(DeniedAccess {
        tag: decision.rule.and_then(Rule::message).map(str::to_owned),
        is_silent: decision.rule.is_some_and(Rule::is_silent),
        ..access()
    })
}

fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}
