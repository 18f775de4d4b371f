//! The hosts from which a toolchain downloads, as the tool itself tells.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use crate::measure::Suite;
use crate::policy::builtin::Template;
use crate::policy::host::Endpoint;
use crate::policy::{Policy, Target};
use crate::sandbox::session::{self, Job};
use crate::sandbox::{Backend, Io};

const TIME_LIMIT: Duration = Duration::from_secs(20);

/// The tool runs confined, reaches no host, and works in an empty directory, so that it goes by
/// the user's settings and not by a clone's.
pub fn of(template: &str, backend: &dyn Backend, target: &Target) -> Result<BTreeSet<Endpoint>> {
    let suite = Suite::builtin()?;
    let probes = suite
        .probes
        .iter()
        .filter(|probe| probe.templates.iter().any(|name| name == template));
    let prints = probes.filter_map(|probe| probe.registries.clone());
    let detect = Template::named(template)?.document().detect;
    let fetches = detect
        .and_then(|detect| detect.fetch)
        .map(|fetch| format!("({fetch}) > /dev/null"));
    let script = Vec::from_iter(prints.chain(fetches)).join("\n");
    if script.is_empty() {
        return Ok(BTreeSet::new());
    }
    let empty = tempfile::tempdir()?;
    let target = Target::with_env(
        target.os,
        target.home.as_path(),
        empty.path(),
        target.env.clone(),
    )?;
    let job = Job {
        io: Io::Capture,
        time_limit: Some(TIME_LIMIT),
        always_proxy: true,
        ..Job::new(["/bin/sh", "-c", &script])
    };
    let run = session::run(backend, &Policy::from_templates([template]), &target, job)?;
    let printed = String::from_utf8_lossy(&run.outcome.stdout);
    let tried = run.failures.into_iter().map(|failure| failure.endpoint);
    Ok(printed
        .split_whitespace()
        .filter_map(Endpoint::of_url)
        .chain(tried)
        .collect())
}
