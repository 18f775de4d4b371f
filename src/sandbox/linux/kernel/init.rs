//! The sandbox's first process. It builds the sandbox, starts the command, and then stays outside
//! the Landlock domain as its observer until the last process has ended, even if the launcher exits.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use nix::sched::CloneFlags;
use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::SigSet;
use nix::unistd::{Gid, Uid, chdir, dup2_stderr, dup2_stdin, dup2_stdout, getpgrp, getpid, setsid};

use super::changes::Changes;
use super::channel::{Channel, Failure, Report};
use super::command::{ExecArgs, Spawner};
use super::mounts::Arranged;
use super::network::NewNetwork;
use super::observer::Observer;
use super::relay::Relay;
use super::remount::Remounter;
use super::saved::{SavedFiles, Spares};
use super::snapshot::Snapshot;
use super::supervisor::Supervisor;
use super::{filter, mounts, ruleset, sys};
use crate::sandbox::Launch;
use crate::sandbox::linux::host::HostFeatures;
use crate::sandbox::linux::plan::Plan;
use crate::sandbox::linux::profile_query::ProfileQuery;
use crate::sandbox::process::ChildStreams;

/// What the launcher prepared before the fork. The child drops none of it.
pub struct Init<'a> {
    pub launch: &'a Launch,
    pub exec_args: &'a ExecArgs,
    pub query: &'a Arc<ProfileQuery>,
    pub plan: &'a Arc<Plan>,
    pub host: &'a HostFeatures,
    pub streams: &'a ChildStreams,
    pub channel: &'a Channel,
    pub service_ports: &'a [u16],
    /// What to mount over owner-checked files.
    pub copies: &'a [(PathBuf, Snapshot)],
    pub ids: (Uid, Gid),
}

impl Init<'_> {
    pub fn run(&self, outer_root: OwnedFd, signal_mask: SigSet) {
        if let Err(failure) = self.start_and_supervise(outer_root, signal_mask) {
            let _ = self.channel.send(&Report::Failed(failure), None);
        }
    }

    fn start_and_supervise(&self, outer_root: OwnedFd, signal_mask: SigSet) -> Result<(), Failure> {
        self.streams
            .redirect()
            .map_err(Failure::setup("set up the standard streams"))?;
        let mut kept = [self.channel.as_fd().as_raw_fd(), outer_root.as_raw_fd()];
        #[allow(unsafe_code)]
        // SAFETY: this process ends with `_exit`, and uses no other descriptor of the launcher's.
        unsafe { sys::close_all_but(&mut kept) }.map_err(Failure::setup("close descriptors"))?;
        let null = File::options().read(true).write(true).open("/dev/null");
        let null = null.map_err(Failure::setup("open /dev/null"))?;

        // Before a mount can hide it. The run's own record does not depend on it.
        let denial_file = (self.launch.denial_file.as_ref())
            .and_then(|path| File::options().append(true).open(path).ok());
        let (arranged, network) = self.isolate()?;
        let (_terminal, private_tmpfs) = arranged
            .map(|all| (all.terminal, all.private_tmpfs))
            .unzip();
        let masks = private_tmpfs.as_ref().map(OwnedFd::try_clone).transpose();
        let masks = masks.map_err(Failure::setup("open the private tmpfs"))?;
        let (ruleset, saved) = self
            .make_rules(private_tmpfs, &outer_root)
            .map_err(Failure::setup("make the Landlock rules"))?;
        let start = Spawner {
            exec_args: self.exec_args,
            streams: self.streams,
            signal_mask,
            ruleset,
            filter: filter::build(self.plan, self.host.has_namespaces()),
        };
        let relay = network.map_or(Ok(None), |network| self.enter_network(network))?;
        let mut observer = Observer::new(
            self.query.clone(),
            self.plan.clone(),
            self.host.abi,
            outer_root,
            relay,
            saved,
        );
        observer.denial_log.file = denial_file;
        let children =
            Supervisor::watch_children().map_err(Failure::setup("watch for children"))?;
        let (command, listener) = start.spawn().map_err(|mut failure| {
            if let Failure::Exec { denied, .. } = &mut failure {
                *denied = observer.unreadable_part_of(&self.launch.program);
            }
            failure
        })?;

        // This process may outlive the launcher, so it releases the user's streams, terminal,
        // process group and directory.
        let _ = (dup2_stdin(&null), dup2_stdout(&null), dup2_stderr(&null));
        let job = getpgrp();
        let _ = (setsid(), chdir("/"));
        let _ = self.channel.send(&Report::Started, None);
        let supervisor = Supervisor {
            command: Some(command),
            stop: None,
            job,
            launcher: Some(self.channel),
            children,
            changes: match self.host.has_namespaces() {
                true => Changes::of(&self.plan.files),
                false => Changes::default(),
            },
            remounter: masks.map(|masks| Remounter::new(&self.plan.files.mounts, masks)),
            observer: Arc::new(Mutex::new(observer)),
            leaves_daemons: self.launch.leaves_daemons(),
            has_pid_namespace: self.host.has_namespaces(),
        };
        supervisor.run(listener)
    }

    /// The ruleset, and the state that keeps a granted file readable after it is replaced.
    fn make_rules(
        &self,
        private_tmpfs: Option<OwnedFd>,
        outer_root: &OwnedFd,
    ) -> io::Result<(OwnedFd, SavedFiles)> {
        let paths = &self.plan.files.read_alone;
        let private_tmpfs = private_tmpfs.filter(|_| !paths.is_empty());
        let made = private_tmpfs.map(Spares::make);
        let (spares, opened) = made.transpose()?.unzip();
        let rules = ruleset::build(self.plan, self.host.abi, opened.unwrap_or_default())?;
        let saved = SavedFiles::new(
            paths,
            &self.launch.owner_checked,
            rules.readable_files,
            spares,
            outer_root.try_clone()?,
        );
        Ok((rules.ruleset, saved))
    }

    fn isolate(&self) -> Result<(Option<Arranged>, Option<NewNetwork>), Failure> {
        if !self.host.has_namespaces() {
            check_proc().map_err(Failure::setup("observe through /proc"))?;
            set_child_subreaper(true).map_err(Failure::setup("adopt orphans"))?;
            return Ok((None, None));
        }
        map_ids(self.ids)?;
        let network = self.plan.network.private.then(NewNetwork::start);
        let network = network.transpose()?;
        let arranged = mounts::arrange(&self.plan.files, self.copies)?;
        Ok((Some(arranged), network))
    }

    /// Returns the relay to the host's network, if the plan needs one.
    fn enter_network(&self, network: NewNetwork) -> Result<Option<Relay>, Failure> {
        let needs_relay = self.plan.network.needs_relay(self.service_ports);
        let relay = needs_relay.then(Relay::start).transpose();
        let relay = relay.map_err(Failure::setup("start the port relay"))?;
        network.enter()?;
        for &port in self.service_ports {
            self.send_listener(port)?;
        }
        Ok(relay)
    }

    fn send_listener(&self, port: u16) -> Result<(), Failure> {
        TcpListener::bind((Ipv4Addr::LOCALHOST, port))
            .and_then(|listener| self.channel.send(&Report::Listener, Some(listener.as_fd())))
            .map_err(Failure::setup("listen inside the sandbox"))
    }
}

/// What the first process is cloned into. It enters a [`NewNetwork`] later.
pub const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWUSER
    .union(CloneFlags::CLONE_NEWNS)
    .union(CloneFlags::CLONE_NEWPID)
    .union(CloneFlags::CLONE_NEWIPC);

/// In a `/proc` of another PID namespace, the observer would look at the wrong processes.
fn check_proc() -> io::Result<()> {
    match fs::read_link("/proc/self")? == Path::new(&getpid().to_string()) {
        true => Ok(()),
        false => Err(io::Error::other("it belongs to another PID namespace")),
    }
}

/// The user keeps their own ids in the new user namespace.
pub fn map_ids((user, group): (Uid, Gid)) -> Result<(), Failure> {
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
        .map_err(Failure::no_namespaces("map the user's ids"))
}
