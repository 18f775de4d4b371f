//! The files through which the user, outside, reaches a workspace's running commands. They lie in
//! sbgen's state, which no sandbox can read or write. A lock shows that a file's process still runs.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::policy::host::{Endpoint, HostPattern};
use crate::policy::{AbsPath, Target, children};
use crate::state::{self, State};

const HOSTS_FILE: &str = "hosts.json";
const DENIALS_FILE: &str = "denials.jsonl";
/// How often the files are checked for a new question or answer.
pub const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Inbox(AbsPath);

/// A running command's part of the inbox, removed when this is dropped.
pub struct RunFiles {
    directory: AbsPath,
    _lock: File,
}

#[derive(Default, Deserialize, Serialize)]
struct HostList {
    hosts: Vec<HostPattern>,
}

#[derive(Default, Deserialize, Serialize)]
struct LastNumber {
    last: u64,
}

/// What the user is asked. Each text is fit for a terminal.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Question {
    pub number: u64,
    /// The host that a connection waits for. Otherwise it is about a command.
    pub host: Option<String>,
    pub command: String,
    pub folder: String,
    pub opens: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    Allowed,
    Refused,
    /// Nobody answered in time, or the asker left.
    Expired,
}

/// A question that waits, until this is dropped.
pub struct Pending {
    pub number: u64,
    inbox: Inbox,
    _lock: File,
}

/// Whether another process, or another file of this one, holds the lock on `path`.
fn is_locked(path: &AbsPath) -> bool {
    File::open(path)
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

impl Inbox {
    pub fn of(target: &Target) -> Inbox {
        Inbox(State::of(target).workspace)
    }

    fn lock(&self) -> io::Result<File> {
        state::lock(&self.0.join("inbox.lock"))
    }

    /// Also clears what killed runs have left.
    pub fn start_run(&self) -> io::Result<RunFiles> {
        let _lock = self.lock()?;
        for (directory, _) in children(&self.0.join("runs")) {
            if !is_locked(&directory.join("lock")) {
                let _ = fs::remove_dir_all(directory);
            }
        }
        let directory = self.0.join(&format!("runs/{:016x}", fastrand::u64(..)));
        let _lock = state::lock(&directory.join("lock"))?;
        Ok(RunFiles { directory, _lock })
    }

    fn runs(&self) -> impl Iterator<Item = AbsPath> {
        let all = children(&self.0.join("runs"))
            .into_iter()
            .map(|(directory, _)| directory);
        all.filter(|directory| is_locked(&directory.join("lock")))
    }

    /// The file of denials of each running command that has one.
    pub fn denial_logs(&self) -> Vec<AbsPath> {
        let logs = self.runs().map(|directory| directory.join(DENIALS_FILE));
        logs.filter(|log| log.as_path().exists()).collect()
    }

    /// Allows `host` for the commands that run now with live hosts. Returns how many they are.
    pub fn allow_now(&self, host: &HostPattern) -> io::Result<usize> {
        let _lock = self.lock()?;
        let files = self.runs().map(|directory| directory.join(HOSTS_FILE));
        let files = Vec::from_iter(files.filter(|file| file.as_path().exists()));
        files.iter().try_for_each(|file| add_host(file, host))?;
        Ok(files.len())
    }

    pub fn saved_file(&self) -> AbsPath {
        self.0.join(HOSTS_FILE)
    }

    pub fn saved_hosts(&self) -> io::Result<Vec<HostPattern>> {
        state::load(&self.saved_file()).map(|saved: HostList| saved.hosts)
    }

    pub fn save_host(&self, host: &HostPattern) -> io::Result<()> {
        let _lock = self.lock()?;
        add_host(&self.saved_file(), host)
    }

    /// Returns whether it was saved.
    pub fn forget_host(&self, host: &HostPattern) -> io::Result<bool> {
        let _lock = self.lock()?;
        let (same, hosts): (Vec<_>, _) =
            self.saved_hosts()?.into_iter().partition(|one| one == host);
        state::save(&self.saved_file(), &HostList { hosts }).map(|()| !same.is_empty())
    }

    /// While the file is held, refused connections wait for an answer.
    pub fn watch(&self) -> io::Result<File> {
        let file = state::lock_file(&self.0.join("watch.lock"))?;
        // Those who test the lock hold it for a moment.
        for _ in 0..10 {
            if file.try_lock().is_ok() {
                return Ok(file);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Err(io::Error::other(
            "`sbgen allow --watch` already runs for this workspace",
        ))
    }

    pub fn is_watched(&self) -> bool {
        is_locked(&self.0.join("watch.lock"))
    }

    fn request_file(&self, number: u64, kind: &str) -> AbsPath {
        self.0.join(&format!("requests/{number}.{kind}"))
    }

    /// A number is never used twice, so an answer cannot reach another question than the one read.
    pub fn submit(&self, question: Question) -> io::Result<Pending> {
        let _lock = self.lock()?;
        for (file, _) in children(&self.0.join("requests")) {
            let number = file
                .name()
                .split('.')
                .next()
                .and_then(|number| number.parse().ok());
            if number.is_none_or(|number| !is_locked(&self.request_file(number, "lock"))) {
                let _ = fs::remove_file(file);
            }
        }
        let counter = self.0.join("counter.json");
        let number = state::load::<LastNumber>(&counter)?.last + 1;
        state::save(&counter, &LastNumber { last: number })?;
        state::save(
            &self.request_file(number, "json"),
            &Question { number, ..question },
        )?;
        let _lock = state::lock(&self.request_file(number, "lock"))?;
        Ok(Pending {
            number,
            inbox: self.clone(),
            _lock,
        })
    }

    fn question(&self, number: u64) -> Option<Question> {
        let is_open = is_locked(&self.request_file(number, "lock"))
            && !self.request_file(number, "answer").as_path().exists();
        is_open.then(|| state::load(&self.request_file(number, "json")).ok())?
    }

    /// Oldest first.
    pub fn waiting(&self) -> Vec<Question> {
        let files = children(&self.0.join("requests"));
        let numbers = files
            .iter()
            .filter_map(|(file, _)| file.name().strip_suffix(".json")?.parse().ok());
        let mut questions = Vec::from_iter(numbers.filter_map(|number| self.question(number)));
        questions.sort_by_key(|question| question.number);
        questions
    }

    /// Only a question that waits can be answered, so nothing is approved in advance.
    pub fn answer(&self, number: u64, answer: Answer) -> io::Result<Question> {
        let _lock = self.lock()?;
        let missing = || {
            io::Error::new(
                ErrorKind::NotFound,
                format!(
                    "no request {number} is waiting; `sbgen allow --list` shows those that are"
                ),
            )
        };
        let question = self.question(number).ok_or_else(missing)?;
        state::replace(
            &self.request_file(number, "answer"),
            &serde_json::to_vec(&answer)?,
        )?;
        Ok(question)
    }
}

fn add_host(file: &AbsPath, host: &HostPattern) -> io::Result<()> {
    let mut known: HostList = state::load(file)?;
    known.hosts.retain(|one| one != host);
    known.hosts.push(host.clone());
    state::save(file, &known)
}

impl Pending {
    /// Waits for the answer until `deadline`, and for as long as `is_wanted`.
    pub fn wait(self, deadline: Instant, is_wanted: impl Fn() -> bool) -> Answer {
        while Instant::now() < deadline && is_wanted() {
            if let Ok(bytes) = fs::read(self.inbox.request_file(self.number, "answer")) {
                return serde_json::from_slice(&bytes).unwrap_or(Answer::Refused);
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Answer::Expired
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        for kind in ["lock", "json", "answer"] {
            let _ = fs::remove_file(self.inbox.request_file(self.number, kind));
        }
    }
}

impl RunFiles {
    /// From now on `sbgen allow` reaches this run.
    pub fn enable_live_hosts(&self) -> io::Result<()> {
        state::save(&self.directory.join(HOSTS_FILE), &HostList::default())
    }

    pub fn hosts(&self) -> Vec<HostPattern> {
        state::load::<HostList>(&self.directory.join(HOSTS_FILE))
            .unwrap_or_default()
            .hosts
    }

    pub fn add_host(&self, inbox: &Inbox, endpoint: &Endpoint) -> io::Result<()> {
        let _lock = inbox.lock()?;
        add_host(&self.directory.join(HOSTS_FILE), &endpoint.clone().into())
    }

    /// For the paths that the run's flags grant, as a policy file.
    pub fn flags_file(&self) -> AbsPath {
        self.directory.join("flags.toml")
    }

    pub fn denial_log(&self) -> AbsPath {
        self.directory.join(DENIALS_FILE)
    }
}

impl Drop for RunFiles {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.directory);
    }
}
