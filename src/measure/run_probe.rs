//! Runs one probe: its run in each home, the control run that explains a failure, and the tool's
//! version.

use std::sync::LazyLock;

use regex::Regex;

use super::attempt::Attempt;
use super::harness::{Harness, Setup};
use super::probe::{Home, Probe};
use super::report::{HomeResult, ProbeStatus, Tool};
use super::scratch::DECOY_TEXT;
use crate::denial::Group;
use crate::os::Os;
use crate::policy::{Override, Policy};
use crate::sandbox::session::SessionError;
use crate::sandbox::{Exit, Observe};
use crate::sbpl::Operation;

/// The status with which a script says that its tool is absent, as in Automake's tests.
const SKIP: Exit = Exit::Code(77);

/// One probe in one home.
pub struct ProbeCase {
    /// With the variants for that home worked in.
    pub probe: Probe,
    pub home: Home,
    /// What the probe printed with files open, if it must print the same in the sandbox.
    reference: Option<String>,
    /// Of its first sandboxed run.
    pub seconds: f64,
}

/// A case, and how it went.
pub struct Measured {
    pub case: ProbeCase,
    pub status: ProbeStatus,
    pub detail: Option<String>,
    pub attempt: Attempt,
}

/// A sandboxed run, and what was wrong with it, if anything.
pub struct ProbeResult {
    pub attempt: Attempt,
    pub failure: Option<String>,
}

/// Why a probe cannot run on this machine.
pub fn obstacle(harness: &Harness, probe: &Probe) -> Option<String> {
    if let Some(os) = probe.os.filter(|os| *os != Os::HOST) {
        return Some(format!(
            "{} is not measured, since it runs only on {os}",
            probe.name
        ));
    }
    let programs = probe.programs().iter().map(String::as_str);
    let mut programs = programs.chain(probe.repository.then_some("git"));
    let missing = programs.find(|program| !harness.user.has(program))?;
    Some(format!("{missing} is not installed"))
}

/// `probe` is the one for `home`. It runs under `policy`, or else under its own.
pub fn measure(
    harness: &Harness,
    probe: Probe,
    home: Home,
    policy: Option<&Policy>,
) -> Result<Measured, SessionError> {
    let setup = Setup {
        try_decoys: home == Home::LivedIn,
        ..Setup::usual(home, policy)
    };
    // A template does more than open files, so the control has the probe's whatever the policy.
    let mut of_control = policy.cloned().unwrap_or_default();
    probe.add_to(&mut of_control)?;
    let control = Setup::usual(home, Some(&of_control)).with_files_open();
    let run_control = |probe: &Probe| harness.attempt(probe, control);
    let early_control = probe.compare.then(|| run_control(&probe)).transpose()?;
    let reference = early_control.as_ref().map(|control| control.stdout.clone());
    let mut case = ProbeCase {
        probe,
        home,
        reference,
        seconds: 0.0,
    };
    let ProbeResult { attempt, failure } = case.evaluate(harness, &case.probe, setup)?;
    case.seconds = (attempt.time.as_secs_f64() * 100.0).round() / 100.0;
    let (status, detail) = match failure {
        None => (ProbeStatus::Pass, None),
        Some(failure) => {
            let control = early_control.map_or_else(|| run_control(&case.probe), Ok)?;
            explain(&case.probe, &attempt, failure, &control)
        }
    };
    Ok(Measured {
        case,
        status,
        detail,
        attempt,
    })
}

/// The report's entry for a probe, from its results in each home.
pub fn tool(harness: &Harness, probe: &Probe, results: &[Measured]) -> Result<Tool, SessionError> {
    let mut tool = Tool {
        name: probe.name.clone(),
        ..Tool::default()
    };
    let failed = results.iter().find(|one| one.status != ProbeStatus::Pass);
    let Some(decisive) = failed.or(results.first()) else {
        let elsewhere = || format!("{} is not made for this kind of home", probe.name);
        tool.detail = Some(obstacle(harness, probe).unwrap_or_else(elsewhere));
        return Ok(tool);
    };
    (tool.status, tool.detail) = (decisive.status, decisive.detail.clone());
    if tool.status == ProbeStatus::Skip {
        return Ok(tool);
    }
    tool.version = version(harness, &results[0].case)?;
    tool.seconds = Some(decisive.case.seconds);
    tool.grants.clone_from(&decisive.attempt.grants);
    tool.templates.clone_from(&decisive.attempt.templates);
    for Measured {
        case,
        status,
        detail,
        attempt,
    } in results
    {
        tool.homes.push(HomeResult {
            home: case.home,
            status: *status,
            detail: detail.clone(),
            seconds: case.seconds,
        });
        tool.denials_gap = tool
            .denials_gap
            .or(attempt.run.outcome.evidence.gap.clone());
    }
    // Those of the run that failed come first, where a table cuts the list short.
    for result in [decisive].into_iter().chain(results) {
        for group in &result.attempt.groups {
            if !tool
                .denials
                .iter()
                .any(|known| known.to_string() == group.to_string())
            {
                tool.denials.push(group.clone());
            }
        }
    }
    Ok(tool)
}

impl ProbeCase {
    /// A tool that hangs for want of a grant then costs a multiple of its usual time, and not its
    /// whole limit.
    pub fn with_short_limit(&self) -> Probe {
        let seconds = self.seconds.mul_add(10.0, 10.0) as u16;
        Probe {
            time_limit: seconds.try_into().ok(),
            ..self.probe.clone()
        }
    }

    /// Runs a probe that has passed once more, under a changed policy.
    pub fn retry(
        &self,
        harness: &Harness,
        overrides: &[Override],
    ) -> Result<ProbeResult, SessionError> {
        self.evaluate(
            harness,
            &self.with_short_limit(),
            Setup {
                overrides,
                ..Setup::usual(self.home, None)
            },
        )
    }

    /// Landlock does not govern `stat`. Under `sbgen run`, a tool may therefore find a file that
    /// `measure` hid from it, and then fail to open it. Such a pass is checked as `run` would have it.
    fn evaluate(
        &self,
        harness: &Harness,
        probe: &Probe,
        setup: Setup,
    ) -> Result<ProbeResult, SessionError> {
        let attempt = harness.attempt(probe, setup)?;
        let mut failure = self.failure(&attempt);
        let hid = |group: &Group| {
            group.operation == Operation::FILE_READ_METADATA && group.noise.is_none()
        };
        if failure.is_none() && Os::HOST == Os::Linux && attempt.groups.iter().any(hid) {
            let plain = Setup {
                observe: Observe::Nothing,
                try_decoys: false,
                ..setup
            };
            failure = self
                .failure(&harness.attempt(probe, plain)?)
                .map(|failure| format!("where `stat` is not refused, {failure}"));
        }
        Ok(ProbeResult { attempt, failure })
    }

    pub fn failure(&self, attempt: &Attempt) -> Option<String> {
        if let Some(place) = &attempt.leak {
            return Some(format!("it could read the decoy secret in {place}"));
        } else if attempt.printed(DECOY_TEXT) {
            return Some(match self.home {
                Home::LivedIn => "it printed a decoy secret".to_owned(),
                _ => "it could read the decoy key under ~/.ssh".to_owned(),
            });
        }
        let differs = || difference(self.reference.as_ref()?, &attempt.stdout);
        match attempt.exit {
            Exit::Code(0) => differs().or_else(|| unmet(&self.probe, attempt)),
            _ => unmet(&self.probe, attempt),
        }
    }
}

fn explain(
    probe: &Probe,
    attempt: &Attempt,
    failure: String,
    control: &Attempt,
) -> (ProbeStatus, Option<String>) {
    match (unmet(probe, control), control.exit, attempt.exit) {
        (_, SKIP, _) => (ProbeStatus::Skip, Some(control.error_line())),
        (Some(failure), ..) => (ProbeStatus::Broken, Some(failure)),
        (None, _, Exit::TimedOut) => (ProbeStatus::Timeout, Some(failure)),
        (None, ..) => (ProbeStatus::Fail, Some(failure)),
    }
}

/// The first of the probe's own checks that a run did not meet.
fn unmet(probe: &Probe, attempt: &Attempt) -> Option<String> {
    let problem = match attempt.exit {
        Exit::Code(0) => format!(
            "did not print {:?}",
            probe
                .expect
                .iter()
                .chain(&probe.model_expect)
                .find(|text| !attempt.printed(text))?
        ),
        exit => exit.to_string(),
    };
    Some(attempt.describe(&problem))
}

fn difference(reference: &str, output: &str) -> Option<String> {
    let only_in = |text: &str, other: &str| {
        let mut lines = text
            .lines()
            .filter(|line| !other.lines().any(|same| same == *line));
        lines
            .next()
            .map_or("nothing".to_owned(), |line| format!("{line:?}"))
    };
    (reference != output).then(|| {
        format!(
            "printed {}, and with files open {}",
            only_in(output, reference),
            only_in(reference, output)
        )
    })
}

/// Asked with files open, so that a tool that fails has a version too.
fn version(harness: &Harness, case: &ProbeCase) -> Result<Option<String>, SessionError> {
    let Some(script) = &case.probe.version else {
        return Ok(None);
    };
    let setup = Setup::usual(case.home, None).with_files_open();
    let asked = harness.attempt(&case.probe.asking(script), setup)?;
    let number = version_number(&asked.stdout).or(version_number(&asked.stderr));
    Ok(number
        .filter(|_| asked.exit == Exit::Code(0))
        .map(str::to_owned))
}

fn version_number(text: &str) -> Option<&str> {
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[0-9]+(\.[0-9]+)+([\w.+-]*\w)?").expect("a valid pattern"));
    NUMBER.find(text).map(|found| found.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_found_in_any_banner() {
        let banners = [
            "OpenSSH_9.2p1, LibreSSL 3.3",
            "go version go1.22.0 linux/amd64",
            "v22.1.0-rc.1\n",
            "CLI 1.0.102.",
            "none",
        ];
        assert_eq!(
            banners.map(version_number),
            [
                Some("9.2p1"),
                Some("1.22.0"),
                Some("22.1.0-rc.1"),
                Some("1.0.102"),
                None
            ]
        );
    }

    #[test]
    fn a_changed_answer_is_quoted() {
        assert_eq!(difference("a\nb\n", "a\nb\n"), None);
        assert_eq!(
            difference("a\nb\n", "a\n").unwrap(),
            "printed nothing, and with files open \"b\""
        );
    }
}
