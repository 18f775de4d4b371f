//! A probe whose every run starts afresh at the same paths, so that a grant that one run asks for
//! fits the next. The test of `why`'s accuracy drives it.

use std::cell::RefCell;
use std::slice;

use super::harness::{self, Harness, Setup};
use super::probe::{Home, Probe};
use super::probe_env::ProbeEnv;
use super::run_probe::{self, ProbeCase};
use crate::policy::{Policy, Target};
use crate::sandbox::session::{Run, SessionError};
use crate::sandbox::{Exit, LaunchError, Observe};

pub struct RepeatedProbe<'a> {
    harness: &'a Harness<'a>,
    case: ProbeCase,
    /// The probe's own.
    pub policy: Policy,
    pub target: Target,
    /// As the last run left it, since advice depends on which files exist.
    last: RefCell<Option<ProbeEnv>>,
}

impl<'a> RepeatedProbe<'a> {
    /// It runs in a scratch `home` once, for its usual time and output.
    pub fn new(
        harness: &'a Harness<'a>,
        probe: &Probe,
        home: Home,
    ) -> Result<RepeatedProbe<'a>, SessionError> {
        let case = run_probe::measure(harness, probe.in_home(home), home, None)?.case;
        let (env, _) = harness.resolve(&case.probe, Setup::usual(home, None))?;
        Ok(RepeatedProbe {
            harness,
            policy: harness::policy_of(slice::from_ref(probe))?,
            target: env.target.clone(),
            last: RefCell::new(Some(env)),
            case,
        })
    }

    pub fn script(&self) -> &str {
        &self.case.probe.script
    }

    /// Its status is 0 only if the probe passed.
    pub fn run(&self, policy: &Policy) -> Result<Run, SessionError> {
        let (harness, home) = (self.harness, self.case.home);
        let probe = self.case.with_short_limit();
        let last = self.last.take().expect("no earlier run failed to start");
        let (env, service) = (last.scratch.reset())
            .and_then(|scratch| ProbeEnv::new(scratch, &probe, home, harness.suite, &harness.user))
            .map_err(LaunchError::setup("reset the probe's files"))?;
        let setup = Setup {
            observe: Observe::Denials,
            ..Setup::usual(home, Some(policy))
        };
        let attempt = harness.attempt_in(&env, service, &probe, setup);
        self.last.replace(Some(env));
        let mut attempt = attempt?;
        if attempt.exit == Exit::Code(0) && self.case.failure(&attempt).is_some() {
            attempt.run.outcome.exit = Exit::Code(1);
        }
        Ok(attempt.run)
    }
}
