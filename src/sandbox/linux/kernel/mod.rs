//! Applying a plan. Everything that needs Linux itself is below this module.

mod calls;
mod capabilities;
mod changes;
mod channel;
mod command;
mod filter;
mod fork;
mod init;
mod launcher;
mod mounts;
mod network;
mod observer;
mod owner_checked;
mod placement;
mod probe;
mod relay;
mod remount;
mod ruleset;
mod saved;
mod snapshot;
mod supervisor;
mod sys;

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use self::channel::{Failure, is_refusal};
use self::command::ExecArgs;
use self::init::Setup;
use self::launcher::{InitProcess, Sandbox};
use super::host::{HostFeatures, NO_LANDLOCK};
use super::plan::Plan;
use super::profile_query::ProfileQuery;
use crate::sandbox::process::Waiter;
use crate::sandbox::{
    Backend, Capability, Coverage, EnforcementStatus, Io, Launch, LaunchError, Mechanism, Observe,
    Outcome, Support,
};

/// Enforces a profile with Landlock, private namespaces and a seccomp observer.
#[derive(Default)]
pub struct Landlock {
    announce: Option<fn(&str)>,
    /// Forked for a run that is expected, with this process's own streams.
    early: Mutex<Option<InitProcess>>,
}

impl Backend for Landlock {
    fn name(&self) -> &'static str {
        "landlock"
    }

    fn announce_with(&mut self, announce: fn(&str)) {
        self.announce = Some(announce);
    }

    fn expect_run(&mut self) {
        // If this fails, the run tries again and has the error.
        self.early = Mutex::new(InitProcess::fork_early().ok());
    }

    fn check_not_nested(&self) -> Result<(), LaunchError> {
        match probe::is_nested() {
            true => Err(LaunchError::Nested(Failure::Nested.to_string())),
            false => Ok(()),
        }
    }

    fn run(&self, mut launch: Launch) -> Result<Outcome, LaunchError> {
        let mut early = (self.early.lock().unwrap_or_else(PoisonError::into_inner))
            .take_if(|_| launch.io == Io::Inherit)
            .map(|init| init.with_profile(&launch.profile))
            .transpose()?;
        let query = ProfileQuery::new(&launch.profile)?;
        // Only an attempt shows whether namespaces work, so the first one assumes that they do.
        let mut host = host_features(landlock_abi()?, None);
        let mut weaknesses = Vec::new();
        loop {
            let setup = setup(&launch, &query, &host)?;
            self.accept_weaknesses(
                host.weaknesses(setup.plan.network.private),
                &mut weaknesses,
                launch.strict,
            )?;
            let status = EnforcementStatus {
                mechanism: Mechanism::Landlock {
                    abi: host.abi,
                    namespaces: host.has_namespaces(),
                },
                weaknesses: weaknesses.clone(),
            };
            match attempt(&mut launch, early.take(), setup, &host, status) {
                Err(StartError::NoNamespaces(reason)) => {
                    // An outer sandbox refuses namespaces too, and no setting of the host mends that.
                    self.check_not_nested()?;
                    host.no_namespaces = Some(reason);
                }
                Err(StartError::Fatal(error)) => return Err(error),
                Ok(mut outcome) => {
                    outcome
                        .warnings
                        .extend(weaknesses.into_iter().filter(|_| self.announce.is_none()));
                    return Ok(outcome);
                }
            }
        }
    }

    fn coverage(&self, profile: &str) -> Result<Vec<Coverage>, LaunchError> {
        let host = host_features(landlock_abi()?, probe::namespaces().err());
        let query = ProfileQuery::new(profile)?;
        Ok(Plan::new(&query, &host, Observe::Nothing).coverage(&query, &host))
    }

    fn inspect(&self) -> Vec<Capability> {
        let host = host_features(probe::landlock_abi(), probe::namespaces().err());
        let (support, detail) = match probe::observer() {
            Ok(()) => (Support::Full, "seccomp user notification".to_owned()),
            Err(reason) => (Support::Missing, reason),
        };
        let mut capabilities = host.capabilities(probe::is_nested());
        capabilities.push(Capability {
            name: "observer",
            support,
            detail,
        });
        capabilities
    }
}

impl Landlock {
    /// Accepts the weaknesses that are not yet `known`, or under `strict` refuses to run.
    fn accept_weaknesses(
        &self,
        mut found: Vec<String>,
        known: &mut Vec<String>,
        strict: bool,
    ) -> Result<(), LaunchError> {
        found.retain(|weakness| !known.contains(weakness));
        if strict && !found.is_empty() {
            let reasons = found.join("; and ");
            return Err(LaunchError::Unenforceable(format!(
                "strict mode (--strict) is on, and {reasons}"
            )));
        }
        if let Some(announce) = self.announce {
            found.iter().for_each(|weakness| announce(weakness));
        }
        known.extend(found);
        Ok(())
    }
}

enum StartError {
    /// Nothing has run, so the run can be retried without namespaces.
    NoNamespaces(String),
    Fatal(LaunchError),
}

impl From<LaunchError> for StartError {
    fn from(error: LaunchError) -> StartError {
        StartError::Fatal(error)
    }
}

/// `early` is a first process that has been given the profile already.
fn attempt(
    launch: &mut Launch,
    early: Option<InitProcess>,
    setup: Setup,
    host: &HostFeatures,
    status: EnforcementStatus,
) -> Result<Outcome, StartError> {
    let (waiter, streams) = Waiter::new(&launch.io, launch.time_limit, launch.control.as_ref())?;
    let init = match early {
        Some(init) => init,
        None => InitProcess::fork(streams, host.has_namespaces())
            .map_err(|cause| match host.has_namespaces() && is_refusal(&cause) {
                true => StartError::NoNamespaces(cause.to_string()),
                false => LaunchError::setup("start a process")(cause).into(),
            })?
            .with_profile(&launch.profile)?,
    };
    let has_own_network = setup.plan.network.private;
    let mut sandbox = Sandbox::start(launch, init, setup, status)?;
    if !has_own_network {
        sandbox.start_services()?;
    }
    let finished = waiter.wait(&mut sandbox);
    if let Some(reason) = sandbox.no_namespaces.take() {
        return Err(StartError::NoNamespaces(reason));
    }
    let finished = finished?;
    let (evidence, warnings) = std::mem::take(&mut sandbox.denial_log).finish();
    Ok(Outcome {
        exit: finished.exit,
        stdout: finished.stdout,
        stderr: finished.stderr,
        evidence,
        warnings,
    })
}

fn setup(launch: &Launch, query: &ProfileQuery, host: &HostFeatures) -> Result<Setup, LaunchError> {
    let plan = Arc::new(Plan::new(query, host, launch.observe));
    let ports = (launch.services.iter()).map(|service| Ok(service.listener.local_addr()?.port()));
    let ports: io::Result<Vec<u16>> = ports.collect();
    Ok(Setup {
        exec_args: ExecArgs::of(launch)
            .map_err(LaunchError::setup("pass the command to the kernel"))?,
        abi: host.abi,
        service_ports: ports.map_err(LaunchError::setup("find a service's port"))?,
        owner_checked: launch.owner_checked.clone(),
        to_copy: match host.has_namespaces() {
            true => owner_checked::select(&launch.owner_checked, query, &plan.files),
            false => Vec::new(),
        },
        leaves_daemons: launch.leaves_daemons(),
        plan,
    })
}

fn host_features(abi: u32, no_namespaces: Option<String>) -> HostFeatures {
    HostFeatures {
        abi,
        no_namespaces,
        can_borrow_descriptors: probe::can_borrow_descriptors(),
    }
}

fn landlock_abi() -> Result<u32, LaunchError> {
    match probe::landlock_abi() {
        0 => Err(LaunchError::Unenforceable(NO_LANDLOCK.to_owned())),
        abi => Ok(abi),
    }
}
