//! Messages that are worth reading once, and not at every launch.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::policy::AbsPath;
use crate::state;

/// The oldest are forgotten, and so said again.
const MAX_REMEMBERED: usize = 500;

#[derive(Default, Deserialize, Serialize)]
struct Said {
    digests: VecDeque<String>,
}

/// Whether `message` has not been said before, as remembered in `directory` of sbgen's state.
/// Where nothing can be remembered, every message is new.
pub fn is_new(directory: &AbsPath, message: &str) -> bool {
    let (file, digest) = (
        directory.join("said.json"),
        state::digest(message.as_bytes()),
    );
    let Ok(mut said) = state::load::<Said>(&file) else {
        return true;
    };
    if said.digests.contains(&digest) {
        return false;
    }
    said.digests.push_front(digest);
    said.digests.truncate(MAX_REMEMBERED);
    let _ = state::save(&file, &said);
    true
}
