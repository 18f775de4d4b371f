//! `--mine`: a probe with the user's own settings and policy, in their home made read-only.

use std::path::Path;
use std::slice;

use super::attempt::Attempt;
use super::harness::{self, Harness, Setup};
use super::probe::{Home, Probe};
use super::probe_env::ProbeEnv;
use super::report::ProbeStatus;
use super::run_probe::{self, Measured, ProbeCase};
use crate::denial::Denial;
use crate::enforced::Enforced;
use crate::policy::host::{Endpoint, Listing};
use crate::policy::{AbsPath, Access, Policy, Target};
use crate::sandbox::session::{Run, SessionError};
use crate::sandbox::{Exit, Observe};
use crate::sbpl::Operation;

/// A probe in the user's own home, ready to be run again under other policies.
pub struct OwnCase<'a> {
    harness: &'a Harness<'a>,
    /// The user's policy or, if they gave none, the probe's.
    pub policy: Policy,
    /// It holds a workspace, for questions about the policy.
    env: ProbeEnv,
    pub(super) measured: Measured,
    /// Where the tool would write, were it not told to use scratch folders.
    caches: Vec<AbsPath>,
    /// The registries that the user's settings name, and that the policy does not list.
    pub unlisted_registries: Vec<Endpoint>,
}

impl<'a> OwnCase<'a> {
    pub(super) fn measure(
        harness: &'a Harness<'a>,
        probe: &Probe,
        policy: Option<&Policy>,
    ) -> Result<OwnCase<'a>, SessionError> {
        let mut policy = policy
            .cloned()
            .map_or_else(|| harness::policy_of(slice::from_ref(probe)), Ok)?;
        // Under --auto the tool's own command chooses its template, and its caches are private.
        if policy.auto {
            policy.flags.extends.extend_from_slice(&probe.templates);
        }
        let setup = Setup::usual(Home::Own, Some(&policy));
        let (env, enforced) = harness.resolve(&probe.asking(""), setup)?;
        let ask = |script: &String| {
            let attempt = harness.attempt(&probe.asking(script), setup.with_files_open())?;
            let answer = String::from_utf8_lossy(&attempt.run.outcome.stdout);
            // The run that answered had a workspace of its own, which is gone.
            let lines = answer
                .lines()
                .filter(|line| !Path::new(line).starts_with(&attempt.run.cwd));
            Ok::<_, SessionError>(Vec::from_iter(lines).join("\n"))
        };
        let answers = probe
            .caches
            .values()
            .filter(|_| !policy.auto)
            .map(ask)
            .collect::<Result<Vec<_>, _>>()?;
        let paths = answers
            .iter()
            .flat_map(|answer| answer.lines())
            .filter(|line| line.starts_with('/'));
        let caches = paths
            .map(|path| enforced.target().follow(path).path)
            .collect();
        let urls = probe
            .registries
            .as_ref()
            .map(ask)
            .transpose()?
            .unwrap_or_default();
        let mut unlisted_registries =
            Vec::from_iter(urls.split_whitespace().filter_map(Endpoint::of_url));
        unlisted_registries.retain(|endpoint| {
            !enforced.policy().network.open && enforced.listing(endpoint) != Listing::Allowed
        });
        unlisted_registries.dedup();

        let mut redirected = probe.in_home(Home::Own);
        for name in probe
            .caches
            .keys()
            .map(String::as_str)
            .chain(["SBGEN_STATE_DIR"])
        {
            redirected
                .env
                .insert(name.to_owned(), format!("${{SCRATCH_STATE}}/{name}"));
        }
        let mut own = OwnCase {
            measured: run_probe::measure(harness, redirected, Home::Own, Some(&policy))?,
            harness,
            env,
            policy,
            caches,
            unlisted_registries,
        };
        if let (ProbeStatus::Pass, Some(cache)) = (
            own.measured.status,
            own.unwritable_caches(&enforced).first(),
        ) {
            let detail = format!("the policy does not let it write {cache}");
            (own.measured.status, own.measured.detail) = (ProbeStatus::Fail, Some(detail));
        }
        Ok(own)
    }

    pub fn target(&self) -> &Target {
        &self.env.target
    }

    /// Whether it fails with files open too.
    pub fn is_broken(&self) -> bool {
        self.measured.status == ProbeStatus::Broken
    }

    pub fn passed(&self) -> bool {
        matches!(self.measured.status, ProbeStatus::Pass | ProbeStatus::Skip)
    }

    /// The probe's templates that the policy lacks.
    pub fn missing_templates(&self) -> Vec<String> {
        let mut templates = self.case().probe.templates.clone();
        templates.retain(|name| !self.measured.attempt.templates.contains(name));
        templates
    }

    pub fn name(&self) -> &str {
        &self.case().probe.name
    }

    fn case(&self) -> &ProbeCase {
        &self.measured.case
    }

    /// One more run, which ends with status 0 only if the probe passes.
    pub fn run_under(&self, policy: &Policy, observe: Observe) -> Result<Run, SessionError> {
        let setup = Setup {
            observe,
            ..Setup::usual(Home::Own, Some(policy))
        };
        let attempt = self.harness.attempt(&self.case().probe, setup)?;
        let mut has_failed = self.case().failure(&attempt).is_some();
        let Attempt {
            mut run, scratch, ..
        } = attempt;
        let evidence = &mut run.outcome.evidence;
        // Nothing in the user's policy can be about this run's own folder, or its decoy.
        evidence.denials.retain(|denial| {
            !denial
                .path()
                .is_some_and(|path| path.as_path().starts_with(&scratch))
        });
        // These writes were redirected to scratch folders, so they are added as denials.
        for cache in self.unwritable_caches(&Enforced::new(policy, self.target())?) {
            let program = self
                .case()
                .probe
                .programs()
                .first()
                .cloned()
                .unwrap_or_default();
            evidence.denials.push(Denial::of_profile(
                program,
                Operation::FILE_WRITE_CREATE,
                (&cache).into(),
            ));
            evidence.directories.insert(cache.to_string());
            has_failed = true;
        }
        run.outcome.exit = Exit::Code(has_failed.into());
        Ok(run)
    }

    fn unwritable_caches(&self, enforced: &Enforced) -> Vec<AbsPath> {
        let writable = enforced.policy().granted(Access::Write);
        Vec::from_iter(
            self.caches
                .iter()
                .filter(|cache| !writable.holds(cache))
                .cloned(),
        )
    }
}
