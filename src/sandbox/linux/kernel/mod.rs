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
mod probe;
mod relay;
mod remount;
mod ruleset;
mod saved;
mod snapshot;
mod supervisor;
mod sys;

use std::io;
use std::os::fd::AsFd;
use std::sync::Arc;

use nix::sched::CloneFlags;
use nix::unistd::{Pid, getegid, geteuid};

use self::channel::{Channel, is_refusal};
use self::command::ExecArgs;
use self::init::Init;
use self::launcher::Sandbox;
use super::host::{HostFeatures, NO_LANDLOCK};
use super::plan::Plan;
use super::profile_query::ProfileQuery;
use crate::sandbox::process::{ChildStreams, Waiter};
use crate::sandbox::{
    Backend, Capability, Coverage, EnforcementStatus, Launch, LaunchError, Mechanism, Observe,
    Outcome, Support,
};

/// Enforces a profile with Landlock, private namespaces and a seccomp observer.
#[derive(Clone, Copy, Debug, Default)]
pub struct Landlock {
    announce: Option<fn(&str)>,
}

impl Backend for Landlock {
    fn name(&self) -> &'static str {
        "landlock"
    }

    fn announce_with(&mut self, announce: fn(&str)) {
        self.announce = Some(announce);
    }

    fn run(&self, mut launch: Launch) -> Result<Outcome, LaunchError> {
        let query = Arc::new(ProfileQuery::new(&launch.profile)?);
        // Only an attempt shows whether namespaces work, so the first one assumes that they do.
        let mut host = host_features(landlock_abi()?, None);
        let mut weaknesses = Vec::new();
        loop {
            let plan = Arc::new(Plan::new(&query, &host, launch.observe));
            self.accept_weaknesses(
                host.weaknesses(plan.network.private),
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
            match attempt(&mut launch, &query, plan, &host, status) {
                Err(StartError::NoNamespaces(reason)) => host.no_namespaces = Some(reason),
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
        let mut capabilities = host.capabilities();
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

fn attempt(
    launch: &mut Launch,
    query: &Arc<ProfileQuery>,
    plan: Arc<Plan>,
    host: &HostFeatures,
    status: EnforcementStatus,
) -> Result<Outcome, StartError> {
    let (waiter, streams) = Waiter::new(&launch.io, launch.time_limit, launch.control.as_ref())?;
    let (init, channel) = start(launch, query, &plan, host, streams)?;
    let mut sandbox = Sandbox::new(launch, init, channel, status);
    if !plan.network.private {
        sandbox.start_services()?;
    }
    // Freeing it takes a while, and this process has nothing else to do until the command ends.
    drop(plan);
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

fn start(
    launch: &Launch,
    query: &Arc<ProfileQuery>,
    plan: &Arc<Plan>,
    host: &HostFeatures,
    streams: ChildStreams,
) -> Result<(Pid, Channel), StartError> {
    let (channel, child_end) = Channel::pair().map_err(LaunchError::setup("open a channel"))?;
    let ports = launch
        .services
        .iter()
        .map(|service| Ok(service.listener.local_addr()?.port()));
    let ports: io::Result<Vec<u16>> = ports.collect();
    let outer_root = sys::open_root().map_err(LaunchError::setup("open /"))?;
    let copies = match host.has_namespaces() {
        true => owner_checked::snapshots(
            &launch.owner_checked,
            outer_root.as_fd(),
            query,
            &plan.files,
        ),
        false => Vec::new(),
    };
    let init = Init {
        launch,
        exec_args: &ExecArgs::of(launch)
            .map_err(LaunchError::setup("pass the command to the kernel"))?,
        query,
        plan,
        host,
        streams: &streams,
        channel: &child_end,
        service_ports: &ports.map_err(LaunchError::setup("find a service's port"))?,
        copies: &copies,
        ids: (geteuid(), getegid()),
    };
    let namespaces = match host.has_namespaces() {
        true => init::NAMESPACES,
        false => CloneFlags::empty(),
    };
    match fork::fork_into(namespaces, |mask| init.run(outer_root, mask)) {
        Ok(pid) => Ok((pid, channel)),
        Err(cause) if host.has_namespaces() && is_refusal(&cause) => {
            Err(StartError::NoNamespaces(cause.to_string()))
        }
        Err(cause) => Err(LaunchError::setup("start a process")(cause).into()),
    }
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
