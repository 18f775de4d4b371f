//! The advisor's answers as the sentences that both forms of `why` print.

use std::fmt::Display;

use super::remedy::Remedy;
use super::{Diagnosis, WhyVerdict};
use crate::denial::Group;
use crate::learn::{Advisor, Refusal};
use crate::policy::catalogue::CATALOGUE;
use crate::sbpl::Operation;
use crate::text::shell_word;

/// The verdict if a denial that gets no grant stopped the command.
pub fn verdict(refusal: &Refusal) -> WhyVerdict {
    match refusal {
        Refusal::Credential(_) | Refusal::Protected(_) | Refusal::Denied(_) => {
            WhyVerdict::Protected
        }
        Refusal::Truncated
        | Refusal::TooBroad(_)
        | Refusal::LocalAddress(_)
        | Refusal::DirectNetwork
        | Refusal::Udp
        | Refusal::PortAlreadyOpen => WhyVerdict::Sandbox,
        Refusal::Escape(_) | Refusal::AlreadyAllowed | Refusal::NoGrant => WhyVerdict::NoFix,
        Refusal::SystemPolicy | Refusal::Permissions => WhyVerdict::NotSandbox,
    }
}

/// What to do about a denial that gets no grant.
pub fn without_grant(refusal: &Refusal, group: &Group, advisor: &Advisor) -> String {
    let outside = |why: &dyn Display| {
        format!("Do this step outside the sandbox. No grant is offered: {why}.")
    };
    let path = &group.target_text();
    match refusal {
        // The refusal's own text would name the flag that lifts the protection.
        Refusal::Protected(protected) => outside(&format_args!(
            "it is in the protected group {}",
            protected.name
        )),
        Refusal::NoGrant if group.operation.starts_setuid_program() => {
            outside(&"setuid programs never start in a sandbox")
        }
        Refusal::SystemPolicy => {
            "Give the terminal access in System Settings, under Privacy & Security.".to_owned()
        }
        Refusal::Permissions => format!(
            "No grant would help: {refusal}. Use another path, or look at the owner and mode of this one and of its directory."
        ),
        Refusal::TooBroad(directory)
            if CATALOGUE.places.temporary.hold(directory.as_str()) && directory.depth() <= 2 =>
        {
            format!("Have it use $TMPDIR: a grant would open all of {directory}.")
        }
        Refusal::TooBroad(directory) if group.operation == Operation::FILE_WRITE_CREATE => {
            let word = shell_word(path);
            let is_shared_itself = directory.as_str() == path;
            if is_shared_itself || advisor.is_new_directory(path) {
                format!(
                    "Make it first with `mkdir -p {word}`, then ask again what is needed inside it: a grant to create it would open all of {directory}."
                )
            } else {
                format!(
                    "Make it first with `touch {word}`, then add `--write {word}`: a grant to create it would open all of {directory}."
                )
            }
        }
        Refusal::TooBroad(directory) => {
            format!("Point it at something narrower: a grant would open all of {directory}.")
        }
        _ if verdict(refusal) == WhyVerdict::Sandbox => {
            format!("No grant is derived from it: {refusal}.")
        }
        _ => outside(refusal),
    }
}

/// Makes `remedies`, if there are any, the fix of `diagnosis`.
pub fn propose(diagnosis: &mut Diagnosis, remedies: &[Remedy]) {
    diagnosis.fix = match (diagnosis.verdict, remedies) {
        (_, []) => return,
        (WhyVerdict::Unknown, [.., last]) => format!(
            "{} To settle it, --verify tries {}.",
            diagnosis.fix,
            last.in_words()
        ),
        (_, [only]) => format!("Add {}.", only.in_words()),
        (_, [first, .., last]) => format!(
            "Try {}, which grants nothing. Otherwise add {}.",
            first.in_words(),
            last.in_words()
        ),
    };
    diagnosis
        .fix
        .extend(remedies.iter().filter_map(|remedy| remedy.hint.as_deref()));
}
