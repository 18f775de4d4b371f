//! What `run` says about a launch.

use std::collections::BTreeMap;
use std::ffi::OsString;

use anyhow::Result;

use crate::auto::detect;
use crate::cli::output;
use crate::diagnose::doctor;
use crate::enforced::Enforced;
use crate::policy::builtin::TEMPLATES;
use crate::policy::{Access, Origin, Policy, Resolved};
use crate::render;
use crate::sandbox::Backend;
use crate::sandbox::session::{Run, Session};
use crate::text::Table;

pub fn launch(session: &Session, backend: &dyn Backend, each_rule: bool) -> Result<()> {
    let enforced = session.enforced();
    output::note(format_args!(
        "this run has:\n{}",
        render::summary(enforced.policy()).join("\n")
    ));
    let rules = match each_rule {
        true => {
            let mut table = Table::new(["enforced", "rule", "note"]);
            for rule in backend.coverage(enforced.text())? {
                table.row([
                    rule.enforcement.to_string(),
                    rule.rule,
                    rule.note.unwrap_or_default(),
                ]);
            }
            format!("\n{}", table.to_text(Some(120)))
        }
        false => format!(" {}", doctor::enforcement(backend, enforced).detail),
    };
    output::note(format_args!(
        "rules of the {} back end:{rules}",
        backend.name()
    ));
    if !session.dropped_env.is_empty() {
        let names = session.dropped_env.join(", ");
        output::note(format_args!(
            "dropped from the environment (--env NAME passes one): {names}"
        ));
    }
    Ok(())
}

/// What each program's install opens in the home directory, a sentence each.
pub fn installs_in_home(policy: &Resolved) -> Vec<String> {
    let (home, mut installs) = (policy.target.real_home(), BTreeMap::<_, Vec<_>>::new());
    for grant in policy
        .grants
        .iter()
        .filter(|grant| grant.access == Access::Read)
    {
        if let (Origin::Install(program), Some(path)) =
            (&grant.origin, grant.region.path.spelled_from(&home, "~"))
        {
            installs.entry(program).or_default().push(path);
        }
    }
    let sentence = |(program, paths): (_, Vec<_>)| {
        format!("readable as the install of {program}: {}", paths.join(", "))
    };
    installs.into_iter().map(sentence).collect()
}

/// For a failed command: its template, if that would have granted a file of the user's that was closed.
pub fn missing_template(policy: &Policy, run: &Run, command: &[OsString]) -> Option<String> {
    let had = run.enforced.policy();
    let unused = TEMPLATES
        .iter()
        .filter(|template| !had.templates.contains(&template.name));
    let mut named = unused.filter_map(|template| {
        Some((
            template.name,
            detect::by_command(&template.document(), &had.target, command)?,
        ))
    });
    let (template, program) = named.next()?;
    let mut wider = policy.clone();
    wider.flags.extends.push(template.to_owned());
    let wider = Enforced::new(&wider, &had.target).ok()?;
    let (readable, home) = (had.granted(Access::Read), had.target.real_home());
    let mut gained = wider.policy().grants.iter().filter(|grant| {
        let path = &grant.region.path;
        grant.access >= Access::Read
            && home.contains(path)
            && !readable.holds(path)
            && (grant.create.is_some() || path.as_path().exists())
    });
    let path = gained.next()?.named.with_tilde(Some(&home));
    Some(format!(
        "{program} could not use {path}; if that is why it failed, add --auto or -t {template}"
    ))
}
