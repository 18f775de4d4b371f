//! Reading the log around a run: from a canary before it to a canary after it.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{io, panic, thread};

use super::attribution::RunFilter;
use super::canary::{Canary, Marker};
use super::{LogStream, Seatbelt};
use crate::denial::Log;
use crate::sandbox::{Evidence, LaunchError};

/// Most denials are reported to arrive within 3 ms, and the slowest within about this long.
const REPEAT_AFTER: Duration = Duration::from_millis(50);

/// Calls `run`, which says what process it started, and collects the denials tagged `tag`.
///
/// A failure of the log never stops a run. It is reported in [`Evidence::gap`].
pub fn observe<T>(
    driver: &Seatbelt,
    canary: &Canary,
    tag: &str,
    run: impl FnOnce() -> Result<(u32, T), LaunchError>,
) -> Result<(T, Evidence), LaunchError> {
    let (before, after) = (canary.marker("before")?, canary.marker("after")?);
    let stream = driver
        .follow()
        .map_err(LaunchError::setup("start `log stream`"))?;
    let (logged_before, logged_after) = (mpsc::channel(), mpsc::channel());
    let reader = LogReader {
        before: (&before.tag, logged_before.0),
        after: (&after.tag, logged_after.0),
        filter: RunFilter::new(tag),
    };
    thread::scope(|scope| {
        let stop = StopOnDrop(&stream);
        let reading = scope.spawn(|| reader.collect(&stream));
        let start_failure = trigger_until_logged(&before, &logged_before.1, driver.log_timeout)?;
        let (pid, result) = run()?;
        let (consequence, failure) = match start_failure {
            Some(_) => ("denials are unavailable", start_failure),
            None => (
                "later denials may be missing",
                trigger_until_logged(&after, &logged_after.1, driver.log_timeout)?,
            ),
        };
        drop(stop);

        let (filter, read) = reading.join().unwrap_or_else(|p| panic::resume_unwind(p));
        let gaps = match (read, failure) {
            (Err(cause), _) => vec![format!("{consequence}: {cause}")],
            (_, Some(cause)) => vec![format!("{consequence}: {cause}")],
            (Ok(losses), None) => losses,
        };
        Ok((result, filter.into_evidence(pid, gaps)))
    })
}

/// Returns why the log did not show `marker`, if it did not.
fn trigger_until_logged(
    marker: &Marker,
    logged: &Receiver<()>,
    log_timeout: Duration,
) -> Result<Option<String>, LaunchError> {
    let deadline = Instant::now() + log_timeout;
    while Instant::now() < deadline {
        match marker.trigger() {
            Err(LaunchError::Interrupted) => return Err(LaunchError::Interrupted),
            Err(error) => return Ok(Some(format!("a test denial failed: {error}"))),
            Ok(()) => {}
        }
        match logged.recv_timeout(REPEAT_AFTER) {
            Ok(()) => return Ok(None),
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    Ok(Some(
        "the log did not show a test denial in time".to_owned(),
    ))
}

/// The thread that reads the log. Each canary has its tag, and a way to say that it was logged.
struct LogReader<'a> {
    before: (&'a str, Sender<()>),
    after: (&'a str, Sender<()>),
    filter: RunFilter<'a>,
}

impl<'a> LogReader<'a> {
    /// The denials, and what the log is known to have lost or else why it ended.
    fn collect(mut self, stream: &LogStream) -> (RunFilter<'a>, io::Result<Vec<String>>) {
        let mut log = Log::new(stream);
        let read = self.read(&mut log);
        (self.filter, read.map(|()| log.stats().gaps()))
    }

    fn read(&mut self, log: &mut Log<&LogStream>) -> io::Result<()> {
        for denial in log {
            let denial = denial?;
            // A send fails only when nobody waits for it any more.
            match denial.tag.as_deref() {
                Some(tag) if tag == self.before.0 => _ = self.before.1.send(()),
                Some(tag) if tag == self.after.0 => {
                    _ = self.after.1.send(());
                    break;
                }
                _ => self.filter.add(denial),
            }
        }
        Ok(())
    }
}

/// Ends the reader however the run ends, since the scope waits for it.
struct StopOnDrop<'a>(&'a LogStream);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stop();
    }
}
