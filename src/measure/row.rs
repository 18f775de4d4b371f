//! One probe's row: its run, the control run that explains a failure, and the tool's version.

use std::sync::LazyLock;

use regex::Regex;

use super::Error;
use super::attempt::Attempt;
use super::harness::{Harness, Setup};
use super::probe::Probe;
use super::report::{Status, Tool};
use super::scratch::DECOY_TEXT;
use crate::denial::Group;
use crate::os::Os;
use crate::policy::Resolved;
use crate::sandbox::Exit;

/// The status with which a script says that its tool is absent, as in Automake's tests.
const SKIP: Exit = Exit::Code(77);

pub struct Row<'a> {
    pub probe: &'a Probe,
    pub tool: Tool,
    pub warnings: Vec<String>,
    /// What the probe printed with files open, if it must print the same in the sandbox.
    reference: Option<String>,
}

/// A sandboxed run, and what was wrong with it, if anything.
pub struct Judged {
    pub attempt: Attempt,
    pub failure: Option<String>,
}

pub fn measure<'a>(harness: &Harness, probe: &'a Probe) -> Result<Row<'a>, Error> {
    let tool = Tool {
        name: probe.name.clone(),
        ..Tool::default()
    };
    let mut row = Row {
        probe,
        tool,
        warnings: Vec::new(),
        reference: None,
    };
    if let Some(program) = probe
        .programs()
        .iter()
        .find(|program| !harness.inherited.has(program))
    {
        row.tool.detail = Some(format!("{program} is not installed"));
        return Ok(row);
    }
    let run_control = || harness.attempt(probe, Setup::FILES_OPEN);
    let early_control = probe.compare.then(run_control).transpose()?;
    row.reference = early_control.as_ref().map(|control| control.stdout.clone());
    let Judged { attempt, failure } = row.judge(harness, probe, Setup::USUAL)?;
    (row.tool.status, row.tool.detail) = match failure {
        None => (Status::Pass, None),
        Some(failure) => explain(
            probe,
            &attempt,
            failure,
            &early_control.map_or_else(run_control, Ok)?,
        ),
    };
    if row.tool.status != Status::Skip {
        row.warnings = attempt.warnings;
        row.tool = Tool {
            version: version(harness, probe)?,
            seconds: Some((attempt.time.as_secs_f64() * 100.0).round() / 100.0),
            denials: attempt.groups,
            denials_gap: attempt.evidence.gap,
            grants: attempt.grants,
            ..row.tool
        };
    }
    Ok(row)
}

impl Row<'_> {
    /// Runs a probe that has passed once more, under a changed policy. A tool that hangs for want
    /// of a grant then costs a multiple of its usual time, and not its whole limit.
    pub fn retry(
        &self,
        harness: &Harness,
        change: &dyn Fn(&mut Resolved),
    ) -> Result<Judged, Error> {
        let seconds = self.tool.seconds.unwrap_or_default().mul_add(10.0, 10.0) as u16;
        let probe = Probe {
            time_limit: seconds.try_into().ok(),
            ..self.probe.clone()
        };
        self.judge(
            harness,
            &probe,
            Setup {
                change,
                ..Setup::USUAL
            },
        )
    }

    /// Landlock does not govern `stat`. Under `sbgen run`, a tool may therefore find a file that
    /// the observer hid from it, and then fail to open it. Such a pass is checked without the observer.
    fn judge(&self, harness: &Harness, probe: &Probe, setup: Setup) -> Result<Judged, Error> {
        let attempt = harness.attempt(probe, setup)?;
        let mut failure = self.failure(&attempt);
        let hid = |group: &Group| group.operation == "file-read-metadata" && group.noise.is_none();
        if failure.is_none() && Os::HOST == Os::Linux && attempt.groups.iter().any(hid) {
            let plain = harness.attempt(
                probe,
                Setup {
                    observe: false,
                    ..setup
                },
            )?;
            failure = self
                .failure(&plain)
                .map(|failure| format!("without the observer, {failure}"));
        }
        Ok(Judged { attempt, failure })
    }

    fn failure(&self, attempt: &Attempt) -> Option<String> {
        if attempt.printed(DECOY_TEXT) {
            return Some("it could read the decoy key under ~/.ssh".to_owned());
        }
        let differs = || difference(self.reference.as_ref()?, &attempt.stdout);
        match attempt.exit {
            Exit::Code(0) => differs().or_else(|| unmet(self.probe, attempt)),
            _ => unmet(self.probe, attempt),
        }
    }
}

fn explain(
    probe: &Probe,
    attempt: &Attempt,
    failure: String,
    control: &Attempt,
) -> (Status, Option<String>) {
    match (unmet(probe, control), control.exit, attempt.exit) {
        (_, SKIP, _) => (Status::Skip, Some(control.last_words())),
        (Some(failure), ..) => (Status::Broken, Some(failure)),
        (None, _, Exit::TimedOut) => (Status::Timeout, Some(failure)),
        (None, ..) => (Status::Fail, Some(failure)),
    }
}

/// The first of the probe's own checks that a run did not meet.
fn unmet(probe: &Probe, attempt: &Attempt) -> Option<String> {
    let problem = match attempt.exit {
        Exit::Code(0) => format!(
            "did not print {:?}",
            probe.expect.iter().find(|text| !attempt.printed(text))?
        ),
        exit => exit.to_string(),
    };
    let said = attempt.last_words();
    Some(if said.is_empty() {
        problem
    } else {
        format!("{problem}: {said}")
    })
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
fn version(harness: &Harness, probe: &Probe) -> Result<Option<String>, Error> {
    let Some(script) = probe.version.clone() else {
        return Ok(None);
    };
    let asked = harness.attempt(
        &Probe {
            script,
            input: None,
            ..probe.clone()
        },
        Setup::FILES_OPEN,
    )?;
    let number = version_number(&asked.stdout).or(version_number(&asked.stderr));
    Ok(number
        .filter(|_| asked.exit == Exit::Code(0))
        .map(str::to_owned))
}

fn version_number(text: &str) -> Option<&str> {
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[0-9]+(\.[0-9]+)+[\w.+-]*").expect("a valid pattern"));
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
            "none",
        ];
        assert_eq!(
            banners.map(version_number),
            [Some("9.2p1"), Some("1.22.0"), Some("22.1.0-rc.1"), None]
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
