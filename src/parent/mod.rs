//! What `sbgen run` does outside for its command. The sandbox asks over one socket, and can never
//! approve: answers come through the [`inbox`], which it cannot reach.

mod ask;
mod browser;
pub mod git_config;
pub mod history;
mod hosts;
pub mod inbox;
pub mod protocol;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::net::Shutdown;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, Weak, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result, ensure};

use self::history::RunRecord;
use self::inbox::{Inbox, RunFiles};
use self::protocol::{PROFILE, Printed, Reply, Request};
use crate::diagnose::{WhyCommand, WhyReport};
use crate::enforced::Enforced;
use crate::git_wrapper;
use crate::policy::{AbsPath, NetworkMode, Override, Policy, PolicyFile, Target};
use crate::sandbox::session::{self, BIN, Change, Job, PrivateDir, Run, SOCKET, STACK_BYTES};
use crate::sandbox::{self, Control, PRIVATE_PREFIX};
use crate::state;

const MAX_CONNECTIONS: usize = 8;
/// Counts the requests that start a command or ask the user.
const MAX_REQUESTS_PER_MINUTE: usize = 30;
const SOCKET_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Parent {
    shared: Arc<ParentState>,
    channel: Option<(PrivateDir, UnixListener)>,
}

/// What the threads of the channel and of the proxy share.
pub struct ParentState {
    /// For the sandboxes of `ask` and `why`.
    policy: Policy,
    target: Target,
    strict: bool,
    inbox: Inbox,
    files: RunFiles,
    denials: File,
    entry: Mutex<RunRecord>,
    entry_file: AbsPath,
    questions: hosts::Questions,
    git: Mutex<git_config::Recorder>,
    recent: Mutex<VecDeque<Instant>>,
    has_ended: AtomicBool,
}

impl Parent {
    /// Registers a run. Under `--auto`, gives `job` the channel and the live hosts.
    pub fn new(policy: &Policy, target: &Target, job: &mut Job) -> Result<Parent> {
        let inbox = Inbox::of(target);
        let unwritable = || {
            format!(
                "cannot write in {} (SBGEN_STATE_DIR moves that)",
                state::root(target)
            )
        };
        let files = inbox.start_run().with_context(unwritable)?;
        let (entry_file, started) = history::new_file(target);
        let mut merged = policy.merged();
        merged.env.set.values_mut().for_each(String::clear);
        let program = job
            .command
            .first()
            .map(std::path::Path::new)
            .and_then(|path| path.file_name());
        let shared = Arc::new(ParentState {
            entry: Mutex::new(RunRecord {
                started,
                program: ask::quoted(&program.unwrap_or_default().to_string_lossy()),
                policy_sha256: state::digest(merged.to_toml(&[]).as_bytes()),
                ..RunRecord::default()
            }),
            entry_file,
            denials: state::lock_file(&files.denial_log()).with_context(unwritable)?,
            policy: distrusting_flags(policy, &files.flags_file()).with_context(unwritable)?,
            target: target.clone(),
            strict: job.strict,
            inbox,
            files,
            questions: hosts::Questions::default(),
            git: Mutex::default(),
            recent: Mutex::default(),
            has_ended: AtomicBool::new(false),
        });
        job.denial_file = Some(shared.files.denial_log().as_path().to_owned());
        if !policy.auto {
            return Ok(Parent {
                shared,
                channel: None,
            });
        }
        let mode = merged
            .sections(target.os)
            .filter_map(|section| section.network.mode)
            .last();
        if !matches!(mode, Some(NetworkMode::None | NetworkMode::Open)) {
            shared.files.enable_live_hosts().with_context(unwritable)?;
            job.live_hosts = Some(shared.clone());
        }
        let directory = PrivateDir::new(PRIVATE_PREFIX)?;
        let listener = open_channel(&directory.path, target)
            .context("cannot open the channel to the sandbox")?;
        job.channel = Some(directory.path.clone());
        Ok(Parent {
            shared,
            channel: Some((directory, listener)),
        })
    }

    /// Answers requests while `launch` runs, and then ends the commands that they started.
    pub fn during<T>(
        &self,
        enforced: &Enforced,
        print: fn(&WhyReport) -> Printed,
        launch: impl FnOnce() -> T,
    ) -> Result<T> {
        self.shared
            .save_entry()
            .context("cannot write the history")?;
        let Some((directory, listener)) = &self.channel else {
            return Ok(launch());
        };
        fs::write(directory.path.join(PROFILE), enforced.text())?;
        if enforced.policy().opens_urls {
            for name in browser::OPENERS {
                write_script(&directory.path.join(BIN).join(name), browser::SCRIPT)?;
            }
        }
        let shared = &self.shared;
        Ok(thread::scope(|scope| {
            scope.spawn(|| shared.accept(listener, enforced, print));
            let result = launch();
            shared.has_ended.store(true, Ordering::Relaxed);
            // Wakes the thread above.
            let _ = UnixStream::connect(directory.path.join(SOCKET));
            result
        }))
    }

    /// Completes the history. Takes the parent's own edits out of `run`'s changes, and returns what
    /// the user should know of them.
    pub fn finish(self, run: &mut Run) -> Vec<String> {
        let git = self.shared.git.lock().unwrap();
        run.changes.retain(
            |change| !matches!(change, Change::Changed(path, before) if git.wrote(path, before)),
        );
        let added = git.remotes.iter().map(|((file, name), url)| {
            format!("the command added the remote {name}, at {url}, to {file}")
        });
        let mut notes = Vec::from_iter(added);
        {
            let mut entry = self.shared.entry();
            entry.exit = Some(run.outcome.exit.to_string());
            let mut changes = run
                .changes
                .iter()
                .map(ToString::to_string)
                .chain(notes.iter().cloned());
            entry.changes = changes.by_ref().take(history::MAX_ITEMS).collect();
            entry.truncated |= changes.next().is_some();
            for refused in run.failures.iter().filter_map(|failure| failure.refused()) {
                entry.add_host(refused.to_string(), false);
            }
        }
        notes.extend(
            self.shared
                .save_entry()
                .err()
                .map(|error| format!("cannot write the history: {error}")),
        );
        notes
    }
}

/// `policy`, for resolving again while its sandbox runs. A flag's path is followed wherever it
/// leads, and by then the sandbox may have made it a symlink. A policy file's path is refused if it
/// crosses such a link, so the flags' paths are moved to a policy file at `path`.
fn distrusting_flags(policy: &Policy, path: &AbsPath) -> io::Result<Policy> {
    let (mut policy, mut file) = (policy.clone(), PolicyFile::default());
    let (flags, moved) = (&mut policy.flags, &mut file.document);
    moved.read.append(&mut flags.read);
    moved.write.append(&mut flags.write);
    moved.network.sockets.append(&mut flags.network.sockets);
    if !(moved.read.is_empty() && moved.write.is_empty() && moved.network.sockets.is_empty()) {
        (file.path, file.text) = (path.to_string(), file.document.to_toml(&[]));
        state::replace(path, file.text.as_bytes())?;
        policy.files.push(file);
    }
    Ok(policy)
}

fn open_channel(directory: &AbsPath, target: &Target) -> io::Result<UnixListener> {
    let (bin, sbgen) = (
        directory.join(BIN),
        std::env::current_exe()?.canonicalize()?,
    );
    fs::create_dir(&bin)?;
    symlink(&sbgen, bin.join("sbgen"))?;
    if let Some(git) = target.find_program("git") {
        let script = git_wrapper::script(&sbgen.to_string_lossy(), &git);
        write_script(&bin.join("git"), &script)?;
    }
    UnixListener::bind(directory.join(SOCKET))
}

fn write_script(path: &AbsPath, script: &str) -> io::Result<()> {
    let mut file = File::options()
        .write(true)
        .create_new(true)
        .mode(0o700)
        .open(path)?;
    io::Write::write_all(&mut file, script.as_bytes())
}

impl ParentState {
    /// Serves each connection on a thread until the run has ended, and then closes them all.
    fn accept(
        &self,
        listener: &UnixListener,
        enforced: &Enforced,
        print: fn(&WhyReport) -> Printed,
    ) {
        thread::scope(|scope| {
            let mut open = Vec::<Weak<UnixStream>>::new();
            let incoming = listener.incoming().take_while(|_| !self.has_ended());
            for socket in incoming.flatten().map(Arc::new) {
                open.retain(|one| one.strong_count() > 0);
                if open.len() >= MAX_CONNECTIONS {
                    let reason = format!("{MAX_CONNECTIONS} requests are open already");
                    protocol::answer(&socket, &Reply::Refused(reason));
                    continue;
                }
                open.push(Arc::downgrade(&socket));
                let serve = move || {
                    let reply = self.serve(&socket, enforced, print);
                    let reply = reply.unwrap_or_else(|error| Reply::Refused(format!("{error:#}")));
                    protocol::answer(&socket, &reply);
                    // A process that was forked meanwhile holds a copy of the socket.
                    let _ = socket.shutdown(Shutdown::Both);
                };
                let builder = thread::Builder::new().stack_size(STACK_BYTES);
                let _ = builder.spawn_scoped(scope, serve);
            }
            for socket in open.iter().filter_map(Weak::upgrade) {
                let _ = socket.shutdown(Shutdown::Both);
            }
        });
    }

    fn serve(
        &self,
        socket: &Arc<UnixStream>,
        enforced: &Enforced,
        print: fn(&WhyReport) -> Printed,
    ) -> Result<Reply> {
        socket.set_read_timeout(Some(SOCKET_TIMEOUT))?;
        socket.set_write_timeout(Some(SOCKET_TIMEOUT))?;
        let (request, streams) = protocol::receive(socket).context("the request is malformed")?;
        if matches!(
            request,
            Request::Why { .. } | Request::Ask { .. } | Request::OpenUrl { .. }
        ) {
            ensure!(
                self.count_request(),
                "there have been {MAX_REQUESTS_PER_MINUTE} requests within a minute; wait"
            );
        }
        match request {
            Request::Hosts => {
                let network = &enforced.policy().network;
                let allow = network
                    .domains
                    .iter()
                    .cloned()
                    .chain(self.files.hosts())
                    .collect();
                Ok(Reply::Hosts {
                    allow,
                    deny: network.deny_domains.iter().cloned().collect(),
                })
            }
            Request::GitConfig { git_dir, changes } => {
                self.git
                    .lock()
                    .unwrap()
                    .record(enforced.policy(), &git_dir, &changes)?;
                Ok(Reply::Done)
            }
            Request::OpenUrl { url } => {
                let host = browser::open(&url, enforced.policy())?;
                self.entry().add_opened(host.to_string());
                self.save_entry()?;
                Ok(Reply::Done)
            }
            Request::Why {
                command,
                cwd,
                seconds,
            } => {
                ensure!(!command.is_empty(), "the request has no command");
                let cwd =
                    AbsPath::real(cwd.as_ref()).context("the working directory does not exist")?;
                let mut policy = self.current_policy();
                // A launch grants its command's install, and nobody has agreed to this one.
                policy.overrides.push(Override::NoInstall);
                let backend = sandbox::host_backend();
                let why = WhyCommand {
                    backend: backend.as_ref(),
                    policy,
                    target: self.target.clone(),
                    command: command.iter().map(Into::into).collect(),
                    cwd: Some(cwd.as_path().to_owned()),
                    time_limit: Duration::from_secs(seconds.clamp(1, 600)),
                    verify: false,
                };
                let report = why.answer_with(&|policy, target| {
                    let job = Job {
                        strict: self.strict,
                        // The command ends with its request, and so with this run.
                        control: Some(Control {
                            streams: [None, None, None],
                            kill: Some(socket.clone()),
                            started: mpsc::channel().0,
                        }),
                        ..why.job()
                    };
                    session::run(why.backend, policy, target, job)
                })?;
                Ok(Reply::Why(print(&report.with_ask_line())))
            }
            Request::Ask {
                grants,
                command,
                cwd,
            } => self.ask(socket, *grants, command, cwd, streams),
        }
    }

    /// The policy at launch, with the hosts that have been allowed since.
    fn current_policy(&self) -> Policy {
        let mut policy = self.policy.clone();
        policy.flags.network.domains.extend(self.files.hosts());
        policy
    }

    /// Returns whether the request is within the rate limit.
    fn count_request(&self) -> bool {
        let mut recent = self.recent.lock().unwrap();
        recent.retain(|time| time.elapsed() < Duration::from_secs(60));
        let has_room = recent.len() < MAX_REQUESTS_PER_MINUTE;
        recent.extend(has_room.then(Instant::now));
        has_room
    }

    fn has_ended(&self) -> bool {
        self.has_ended.load(Ordering::Relaxed)
    }

    fn entry(&self) -> MutexGuard<'_, RunRecord> {
        self.entry.lock().unwrap()
    }

    fn save_entry(&self) -> io::Result<()> {
        state::save(&self.entry_file, &*self.entry())
    }
}
