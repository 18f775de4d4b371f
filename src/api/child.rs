//! A running command. Each has a thread, which reads its output and keeps its time limit.

use std::io::{self, PipeReader, PipeWriter};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::panic::resume_unwind;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use super::command::BACKEND;
use super::{Error, Finished, Stdio};
use crate::sandbox::session::{Run, STACK_BYTES, Session};
use crate::sandbox::{Control, EnforcementStatus, LaunchError, Observe};

/// A running command. When it ends, the processes that it started are killed.
///
/// Unlike with [`std::process::Child`], dropping this kills the command and waits for it.
#[derive(Debug)]
#[must_use = "dropping a `Child` kills its command"]
pub struct Child {
    /// The command's input, if that is [piped](Stdio::piped).
    pub stdin: Option<PipeWriter>,
    /// The command's output, if that is piped.
    pub stdout: Option<PipeReader>,
    /// The command's error output, if that is piped.
    pub stderr: Option<PipeReader>,
    enforcement: EnforcementStatus,
    observe: Observe,
    worker: Worker,
}

/// Kills a command from any thread, while another waits for it.
#[derive(Clone, Debug)]
pub struct KillHandle(Arc<UnixStream>);

#[derive(Debug)]
struct Worker {
    kill: KillHandle,
    /// Until it has been joined.
    thread: Option<JoinHandle<Result<Run, LaunchError>>>,
}

impl Child {
    pub(super) fn start(
        [stdin, stdout, stderr]: &[Stdio; 3],
        observe: Observe,
        prepare: impl FnOnce(Control) -> Result<Session, Error>,
    ) -> Result<Child, Error> {
        let failed = || Error::io("open the command's streams");
        let (input, stdin) = stdin.open_input().map_err(failed())?;
        let (output, stdout) = stdout.open_output(io::stdout()).map_err(failed())?;
        let (errors, stderr) = stderr.open_output(io::stderr()).map_err(failed())?;
        let (kill, killed) = UnixStream::pair().map_err(Error::io("open a socket"))?;
        let (started, status) = mpsc::channel();
        let session = prepare(Control {
            streams: [input, output, errors],
            kill: Some(Arc::new(killed)),
            started,
        })?;
        let thread = thread::Builder::new()
            .name("sbgen".to_owned())
            .stack_size(STACK_BYTES)
            .spawn(move || session.run(BACKEND.as_ref()));
        let worker = Worker {
            kill: KillHandle(Arc::new(kill)),
            thread: Some(thread.map_err(Error::io("start a thread"))?),
        };
        let Ok(enforcement) = status.recv() else {
            worker.join()?;
            return Err(Error::not_started());
        };
        Ok(Child {
            stdin,
            stdout,
            stderr,
            enforcement,
            observe,
            worker,
        })
    }

    /// How well this host enforces the policy.
    pub fn enforcement(&self) -> &EnforcementStatus {
        &self.enforcement
    }

    /// Kills the command and all that it started, as [`KillHandle::kill`] does.
    pub fn kill(&self) {
        self.worker.kill.kill();
    }

    /// A handle that can kill the command during [`wait`](Child::wait).
    pub fn kill_handle(&self) -> KillHandle {
        self.worker.kill.clone()
    }

    /// Whether the run is over, so that [`wait`](Child::wait) returns at once.
    pub fn is_finished(&self) -> bool {
        (self.worker.thread.as_ref()).is_none_or(JoinHandle::is_finished)
    }

    /// Waits for the command to end.
    ///
    /// First closes the pipes that are still in this value, so that the command cannot block on
    /// one. Take a pipe out to keep using it.
    pub fn wait(self) -> Result<Finished, Error> {
        drop((self.stdin, self.stdout, self.stderr));
        let run = self.worker.join()?;
        Ok(Finished::new(run, self.observe, self.enforcement))
    }
}

impl KillHandle {
    /// Has the command and all that it started killed with `SIGKILL`, and returns at once. Does
    /// nothing if the command has ended.
    pub fn kill(&self) {
        // Closing would not do: a process that was just forked may hold a copy of the socket.
        let _ = self.0.shutdown(Shutdown::Write);
    }
}

impl Worker {
    fn join(mut self) -> Result<Run, Error> {
        let thread = self.thread.take().expect("only `join` and `drop` take it");
        let result = thread.join().unwrap_or_else(|panic| resume_unwind(panic));
        result.map_err(Error::of_session)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.kill.kill();
            let _ = thread.join();
        }
    }
}
