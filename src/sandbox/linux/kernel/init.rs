//! The sandbox's first process. It builds the sandbox, starts the command, and then stays outside
//! the Landlock domain as its observer until the last process has ended, even if the launcher exits.
//!
//! It knows nothing of the run when it is forked, so that it can make the namespaces while the
//! launcher resolves the policy. Two messages follow: the profile's text, and a [`Setup`].

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_child_subreaper;
use nix::sys::signal::SigSet;
use nix::unistd::{Gid, Uid, chdir, dup2_stderr, dup2_stdin, dup2_stdout, getpgrp, getpid, setsid};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::changes::Changes;
use super::channel::{Channel, Failure, Report};
use super::command::{self, ExecArgs, Spawner};
use super::mounts::NewMounts;
use super::network::NewNetwork;
use super::observer::Observer;
use super::relay::Relay;
use super::remount::Remounter;
use super::saved::{SavedFiles, Spares};
use super::snapshot::FileId;
use super::supervisor::Supervisor;
use super::{filter, mounts, owner_checked, ruleset, sys};
use crate::sandbox::linux::plan::Plan;
use crate::sandbox::linux::profile_query::ProfileQuery;
use crate::sandbox::linux::socket_table::SocketTable;
use crate::sandbox::process::ChildStreams;

/// What the launcher prepared before the fork. The child drops none of it.
pub struct Init<'a> {
    pub streams: &'a ChildStreams,
    pub channel: &'a Channel,
    pub has_namespaces: bool,
    pub ids: (Uid, Gid),
}

/// The command, and how to confine it. The descriptor that comes with it is the file for denials.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub exec_args: ExecArgs,
    pub plan: Arc<Plan>,
    pub abi: u32,
    pub service_ports: Vec<u16>,
    pub owner_checked: Vec<PathBuf>,
    /// Those of `owner_checked` that get a copy mounted over them.
    pub to_copy: Vec<(PathBuf, FileId)>,
    pub leaves_daemons: bool,
}

impl Init<'_> {
    pub fn run(&self, signal_mask: SigSet) {
        if let Err(failure) = self.start_and_supervise(signal_mask) {
            // An outer sandbox can fail any step, and is then the cause to name.
            let failure = match command::try_filter() {
                Err(nested @ Failure::Nested) => nested,
                _ => failure,
            };
            let _ = self.channel.send(&Report::Failed(failure), None);
        }
    }

    fn start_and_supervise(&self, signal_mask: SigSet) -> Result<(), Failure> {
        self.streams
            .redirect()
            .map_err(Failure::setup("set up the standard streams"))?;
        #[allow(unsafe_code)]
        // SAFETY: this process ends with `_exit`, and uses no other descriptor of the launcher's.
        unsafe { sys::close_all_but(&mut [self.channel.as_fd().as_raw_fd()]) }
            .map_err(Failure::setup("close descriptors"))?;
        let null = File::options().read(true).write(true).open("/dev/null");
        let null = null.map_err(Failure::setup("open /dev/null"))?;
        let outer_root = sys::open_root().map_err(Failure::setup("open /"))?;
        let network = self.isolate()?;
        let children =
            Supervisor::watch_children().map_err(Failure::setup("watch for children"))?;

        let query = self.receive_profile()?;
        // Only now, since resolving the policy can trigger an automount, and not every host
        // propagates new mounts into a namespace.
        let new_mounts = self.has_namespaces.then(NewMounts::enter).transpose()?;
        let (setup, denial_file): (Setup, _) = self.receive()?;
        let plan = &setup.plan;

        let arranged = new_mounts.map(|new_mounts| {
            let copies = owner_checked::snapshots(&setup.to_copy, outer_root.as_fd());
            mounts::arrange(new_mounts, &plan.files, &copies)
        });
        let (_terminal, private_tmpfs) = (arranged.transpose()?)
            .map(|all| (all.terminal, all.private_tmpfs))
            .unzip();
        let masks = private_tmpfs.as_ref().map(OwnedFd::try_clone).transpose();
        let masks = masks.map_err(Failure::setup("open the private tmpfs"))?;
        let (ruleset, saved) = make_rules(&setup, private_tmpfs, &outer_root)
            .map_err(Failure::setup("make the Landlock rules"))?;
        let start = Spawner {
            exec_args: &setup.exec_args,
            streams: self.streams,
            signal_mask,
            ruleset,
            filter: filter::build(plan, self.has_namespaces),
        };
        // Before this thread leaves the host's network.
        let host_sockets = plan.records.then(SocketTable::read);
        let relay = match network.filter(|_| plan.network.private) {
            Some(network) => self.enter_network(network, &setup)?,
            None => None,
        };
        let mut observer = Observer::new(query, plan.clone(), setup.abi, outer_root, relay, saved);
        observer.host_sockets = host_sockets.unwrap_or_default();
        observer.denial_log.file = denial_file.map(File::from);
        let (command, listener) = start.spawn().map_err(|mut failure| {
            if let Failure::Exec { denied, .. } = &mut failure {
                *denied = observer.unreadable_part_of(setup.exec_args.program());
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
            changes: match self.has_namespaces {
                true => Changes::of(&plan.files),
                false => Changes::default(),
            },
            remounter: masks.map(|masks| Remounter::new(&plan.files.mounts, masks)),
            observer: Arc::new(Mutex::new(observer)),
            leaves_daemons: setup.leaves_daemons,
            has_pid_namespace: self.has_namespaces,
        };
        supervisor.run(listener)
    }

    /// Loading uses `LazyLock` tables, and one that another thread was filling at the fork would
    /// stay locked. So a launcher that has other threads loads the same text before it forks.
    fn receive_profile(&self) -> Result<ProfileQuery, Failure> {
        let (profile, _): (String, _) = self.receive()?;
        let query = ProfileQuery::new(&profile).map_err(io::Error::other);
        query.map_err(Failure::setup("load the profile"))
    }

    fn receive<T: DeserializeOwned>(&self) -> Result<(T, Option<OwnedFd>), Failure> {
        (self.channel.receive()).map_err(Failure::setup("read from the launcher"))
    }

    fn isolate(&self) -> Result<Option<NewNetwork>, Failure> {
        if !self.has_namespaces {
            check_proc().map_err(Failure::setup("observe through /proc"))?;
            set_child_subreaper(true).map_err(Failure::setup("adopt orphans"))?;
            return Ok(None);
        }
        start_namespaces(self.ids).map(Some)
    }

    /// Returns the relay to the host's network, if the plan needs one.
    fn enter_network(&self, network: NewNetwork, setup: &Setup) -> Result<Option<Relay>, Failure> {
        let needs_relay = setup.plan.network.needs_relay(&setup.service_ports);
        let relay = needs_relay.then(Relay::start).transpose();
        let relay = relay.map_err(Failure::setup("start the port relay"))?;
        network.enter()?;
        for &port in &setup.service_ports {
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

/// The ruleset, and the state that keeps a granted file readable after it is replaced.
fn make_rules(
    setup: &Setup,
    private_tmpfs: Option<OwnedFd>,
    outer_root: &OwnedFd,
) -> io::Result<(OwnedFd, SavedFiles)> {
    let paths = &setup.plan.files.read_alone;
    let private_tmpfs = private_tmpfs.filter(|_| !paths.is_empty());
    let made = private_tmpfs.map(Spares::make);
    let (spares, opened) = made.transpose()?.unzip();
    let rules = ruleset::build(&setup.plan, setup.abi, opened.unwrap_or_default())?;
    let saved = SavedFiles::new(
        paths,
        &setup.owner_checked,
        rules.readable_files,
        spares,
        outer_root.try_clone()?,
    );
    Ok((rules.ruleset, saved))
}

/// What the first process is cloned into. It makes its other namespaces itself, so that the launcher
/// does not wait for them.
pub const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWUSER.union(CloneFlags::CLONE_NEWPID);

/// Maps the ids, enters an IPC namespace and starts making a network namespace. The plan says later
/// whether the command uses that network.
pub fn start_namespaces(ids: (Uid, Gid)) -> Result<NewNetwork, Failure> {
    map_ids(ids)?;
    unshare(CloneFlags::CLONE_NEWIPC).map_err(Failure::no_namespaces("make an IPC namespace"))?;
    NewNetwork::start()
}

/// In a `/proc` of another PID namespace, the observer would look at the wrong processes.
fn check_proc() -> io::Result<()> {
    match fs::read_link("/proc/self")? == Path::new(&getpid().to_string()) {
        true => Ok(()),
        false => Err(io::Error::other("it belongs to another PID namespace")),
    }
}

/// The user keeps their own ids in the new user namespace.
fn map_ids((user, group): (Uid, Gid)) -> Result<(), Failure> {
    fs::write("/proc/self/setgroups", "deny")
        .and_then(|()| fs::write("/proc/self/gid_map", format!("{group} {group} 1")))
        .and_then(|()| fs::write("/proc/self/uid_map", format!("{user} {user} 1")))
        .map_err(Failure::no_namespaces("map the user's ids"))
}
