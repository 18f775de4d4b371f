//! Hosts that the user allows while the command runs.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::ParentState;
use super::history::Asked;
use super::inbox::{Answer, Question};
use crate::policy::host::{Endpoint, HostPattern};
use crate::sandbox::proxy::{LiveHosts, host_denial};

/// Less than most clients wait for a connection.
const WAIT_LIMIT: Duration = Duration::from_secs(25);
/// Each holds one of the threads that the proxy looks names up on.
const MAX_WAITING: usize = 16;

#[derive(Default)]
pub struct Questions {
    waiting: AtomicUsize,
    /// Held while the user is asked, so that they get one question at a time.
    refused: Mutex<HashSet<Endpoint>>,
}

impl LiveHosts for ParentState {
    fn allowed(&self) -> Vec<HostPattern> {
        self.files.hosts()
    }

    fn ask(&self, endpoint: &Endpoint) -> bool {
        let has_room = self.questions.waiting.fetch_add(1, Ordering::Relaxed) < MAX_WAITING;
        let is_allowed = has_room && self.inbox.is_watched() && self.ask_watcher(endpoint);
        self.questions.waiting.fetch_sub(1, Ordering::Relaxed);
        is_allowed
    }

    fn record(&self, endpoint: &Endpoint, was_reached: bool) {
        let is_new = self.entry().add_host(endpoint.to_string(), was_reached);
        if is_new && !was_reached {
            host_denial(endpoint.clone()).append_to(&self.denials);
        }
        if is_new {
            let _ = self.save_entry();
        }
    }
}

impl ParentState {
    fn ask_watcher(&self, endpoint: &Endpoint) -> bool {
        let deadline = Instant::now() + WAIT_LIMIT;
        let mut refused = self.questions.refused.lock().unwrap();
        let is_allowed = || self.allowed().iter().any(|host| host.matches(endpoint));
        if is_allowed() || refused.contains(endpoint) || !self.count_request() {
            return is_allowed();
        }
        let opens = vec![format!("connect to {endpoint}")];
        let question = Question {
            host: Some(endpoint.to_string()),
            command: self.entry().program.clone(),
            folder: super::ask::quoted(self.target.workspace.as_str()),
            opens: opens.clone(),
            number: 0,
        };
        let Ok(pending) = self.inbox.submit(question) else {
            return false;
        };
        let number = pending.number;
        let answer = match pending.wait(deadline, || {
            self.inbox.is_watched() && !is_allowed() && !self.has_ended()
        }) {
            Answer::Expired if is_allowed() => Answer::Allowed,
            answer => answer,
        };
        self.entry().add_request(Asked {
            number,
            program: None,
            opens,
            answer,
        });
        match answer {
            Answer::Allowed => return self.files.add_host(&self.inbox, endpoint).is_ok(),
            Answer::Refused => _ = refused.insert(endpoint.clone()),
            Answer::Expired => {}
        }
        false
    }
}
