//! How often `why` is right. Each template's grant that has a recorded witness is taken away in
//! turn, `why --verify` is asked about the probe that then fails, and its fix is tried in a fresh home.

use std::collections::BTreeMap;
use std::io::Write;
use std::time::Duration;
use std::{env, fs};

use libtest_mimic::Trial;
use sbgen::internals::diagnose::{Basis, CheckStatus, WhyCommand, WhyVerdict};
use sbgen::internals::measure::repeated::RepeatedProbe;
use sbgen::internals::measure::{Harness, Home, MeasureReport, Suite, parallel};
use sbgen::internals::policy::builtin::Template;
use sbgen::internals::policy::{Environment, Origin, Override, Policy};
use sbgen::internals::sandbox::session::DEFAULT_HELPER;
use sbgen::internals::sandbox::{self, Exit};

use crate::harness::{self, trial};
use crate::support::{self, Scratch};

/// Names the probes to use, or is `all`. Without it, only those that take under this many seconds.
const PROBES_VARIABLE: &str = "SBGEN_TEST_WHY_PROBES";
const QUICK_SECONDS: f64 = 1.0;
const LEAST_PERCENT: usize = 95;

pub fn trials() -> Vec<Trial> {
    let name = "why_accuracy::the_fix_restores_a_probe_that_lacks_one_grant";
    // The witnesses were recorded on Linux.
    Vec::from_iter(cfg!(target_os = "linux").then(|| trial(name, &["git", "bash", "zsh"], measure)))
}

#[derive(Debug)]
struct Case {
    template: &'static str,
    entry: String,
    /// Right if the fix restored the probe.
    is_right: bool,
    /// Whether the first fix that `--verify` tried did, which is the one that `why` alone gives.
    is_right_at_once: bool,
    verdict: WhyVerdict,
    said: String,
}

fn measure() {
    let recorded = include_str!("../../baselines/results/linux.json");
    let recorded: MeasureReport = serde_json::from_str(recorded).unwrap();
    let chosen = env::var(PROBES_VARIABLE).ok();
    let is_chosen = |name: &str| match &chosen {
        Some(names) => names.split(',').any(|one| one == name || one == "all"),
        None => (recorded.tools.iter()).any(|tool| {
            tool.name == name && tool.homes.iter().all(|home| home.seconds < QUICK_SECONDS)
        }),
    };
    let mut by_probe = BTreeMap::<_, Vec<_>>::new();
    for entry in &recorded.minimization.as_ref().unwrap().templates {
        if let Some(witness) = entry.witness.as_ref().filter(|one| is_chosen(&one.tool)) {
            let template = Template::named(entry.template.as_ref().unwrap()).unwrap();
            let entries = by_probe.entry(&witness.tool).or_default();
            entries.push((template.name, &entry.path));
        }
    }

    DEFAULT_HELPER.set(support::binary()).unwrap();
    let (scratch, suite) = (Scratch::new(), Suite::builtin().unwrap());
    let user = [
        ("HOME".into(), scratch.home.clone().into()),
        ("PATH".into(), harness::search_path()),
    ];
    let backend = sandbox::host_backend();
    let harness = Harness::new(backend.as_ref(), &suite, Environment::from(user), &|_| ());
    let is_installed = |name: &String| {
        let programs = suite.named(name).unwrap().programs();
        programs.iter().all(|one| harness::find(one).is_some())
    };
    by_probe.retain(|name, _| is_installed(name));
    let cases = parallel::try_map(&Vec::from_iter(by_probe), |(name, entries)| {
        let (mut entries, mut cases) = (entries.clone(), Vec::new());
        // A witness does not say in which home it failed.
        for home in [Home::LivedIn, Home::Empty] {
            if !entries.is_empty() {
                let mut probe = suite.named(name).unwrap().clone();
                // `--verify` would make it, but here each run has a fresh home.
                probe.setup += "\nmkdir -p \"${XDG_CACHE_HOME:-$HOME/.cache}\"";
                let probe = RepeatedProbe::new(&harness, &probe, home)?;
                entries.retain(|(template, entry)| {
                    let case = ask(&harness, &probe, template, entry);
                    case.map(|case| cases.push(case)).is_none()
                });
            }
        }
        Ok::<_, sandbox::session::SessionError>(cases)
    });
    let cases = Vec::from_iter(cases.unwrap().into_iter().flatten());

    let count = |test: fn(&Case) -> bool| cases.iter().filter(|case| test(case)).count();
    let (right, at_once) = (
        count(|case| case.is_right),
        count(|case| case.is_right_at_once),
    );
    let mut report = format!(
        "of {} grants taken away, the verified fix restored {right}, and the first fix {at_once}\n",
        cases.len()
    );
    for case in &cases {
        let mark = if case.is_right { "right" } else { "WRONG" };
        let Case {
            template,
            entry,
            verdict,
            said,
            ..
        } = case;
        report += &format!("{mark} {template} {entry}: {verdict}: {said}\n");
    }
    std::io::stderr().write_all(report.as_bytes()).unwrap();
    assert!(!cases.is_empty() && right * 100 >= cases.len() * LEAST_PERCENT);
    assert_eq!(count(|case| case.verdict == WhyVerdict::NotSandbox), 0);
}

/// `None` if the probe passes without the entry, as it may where `stat` is not refused.
fn ask(
    harness: &Harness,
    probe: &RepeatedProbe,
    template: &'static str,
    entry: &str,
) -> Option<Case> {
    let mut policy = probe.policy.clone();
    policy.overrides.push(Override::Revoke {
        origin: Origin::Template(template),
        entry: entry.to_owned(),
    });
    let question = WhyCommand {
        backend: harness.backend,
        policy: policy.clone(),
        target: probe.target.clone(),
        command: ["sh", "-ec", probe.script()].map(Into::into).into(),
        cwd: None,
        time_limit: Duration::ZERO,
        verify: true,
    };
    let report = question
        .answer_with(&|policy, _| probe.run(policy))
        .unwrap();
    let Basis::Measurement(observed) = report.basis else {
        panic!("nothing was run");
    };
    if observed.exit_status == Some(0) {
        return None;
    }
    let passes = |policy: &Policy| probe.run(policy).unwrap().outcome.exit == Exit::Code(0);
    let is_right = observed.remedies.last().is_some_and(|remedy| {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &remedy.policy).unwrap();
        policy.add_file(file.path()).unwrap();
        passes(&policy)
    });
    let first_trial = observed.checks.iter().find(|check| check.name == "verify");
    Some(Case {
        template,
        entry: entry.to_owned(),
        is_right,
        is_right_at_once: first_trial.is_some_and(|check| check.status == CheckStatus::Ok),
        verdict: report.diagnosis.verdict,
        said: format!("{} {}", report.diagnosis.cause, report.diagnosis.fix),
    })
}
