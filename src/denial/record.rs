//! One record of the unified log, as JSON or as a line of text: what it says, and who said it.

use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use super::{Denial, message, wrappers};

/// Twice what the kernel writes. A longer message is not the kernel's, and would make reports long.
const MAX_MESSAGE: usize = 2048;

/// The process's column: in the compact and syslog styles, the default style, a Console copy.
static PROCESS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"\[[0-9]+(:[0-9a-f]+)?\]|0x[0-9a-f]+ +[0-9]+ +[0-9]+ |[0-9]\t[^\t]+\t")
});

/// What a record turned out to be.
#[derive(Debug)]
pub enum LogRecord {
    Denial(Denial),
    /// Reads like a denial, but any process can log such a message.
    Forged,
    /// sandboxd's long report, which repeats one of the kernel's.
    Repeat,
    /// The log's own note that it dropped events.
    Loss,
    /// Log output of any other kind.
    Unrelated,
    /// Invalid JSON, or text that was a denial before something cut or mangled it.
    Damaged,
    Oversized,
    /// Not something that the log writes.
    Foreign,
}

/// The fields of `--style ndjson` and `--style json` that matter here.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogEvent {
    event_type: Option<EventType>,
    event_message: Option<String>,
    #[serde(rename = "processID")]
    process_id: Option<i64>,
    process_image_path: Option<Image>,
    sender_image_path: Option<Image>,
    /// Only in the object that ends a stream.
    finished: Option<u8>,
}

#[derive(Deserialize, PartialEq)]
#[serde(field_identifier)]
enum EventType {
    #[serde(rename = "lossEvent")]
    Loss,
    #[serde(other)]
    Other,
}

#[derive(Deserialize, PartialEq)]
#[serde(field_identifier)]
enum Image {
    #[serde(rename = "/kernel")]
    Kernel,
    #[serde(rename = "/System/Library/Extensions/Sandbox.kext/Contents/MacOS/Sandbox")]
    SandboxExtension,
    #[serde(rename = "/usr/libexec/sandboxd")]
    Sandboxd,
    #[serde(other)]
    Other,
}

enum Sender {
    Kernel,
    Sandboxd,
    Other,
}

impl LogRecord {
    pub fn from_event(event: &LogEvent) -> LogRecord {
        let sender = match (&event.process_image_path, &event.sender_image_path) {
            (Some(Image::Kernel), Some(Image::SandboxExtension)) if event.process_id == Some(0) => {
                Sender::Kernel
            }
            (Some(Image::Sandboxd), _) => Sender::Sandboxd,
            _ => Sender::Other,
        };
        match &event.event_message {
            _ if event.event_type == Some(EventType::Loss) => LogRecord::Loss,
            Some(message) => {
                LogRecord::from_message(message, sender).unwrap_or(LogRecord::Unrelated)
            }
            None if event.event_type.is_some() || event.finished.is_some() => LogRecord::Unrelated,
            None => LogRecord::Foreign,
        }
    }

    /// A line in any of the text styles, or pasted without the log's columns.
    pub fn from_line(line: &str) -> LogRecord {
        if line.starts_with('"') {
            // A field of a damaged JSON object. As text it would escape the check of its sender.
            return LogRecord::Foreign;
        }
        if line.split('\r').skip(1).any(looks_like_denial) {
            // Several lines that end in a bare carriage return.
            return LogRecord::Damaged;
        }
        let denial = message::split_columns(line).and_then(|(columns, message)| {
            LogRecord::from_message(message, sender(columns, message))
        });
        let is_short = line.len() <= MAX_MESSAGE;
        match denial.or_else(|| is_short.then(|| wrappers::parse(line))?) {
            Some(record) => record,
            None if line.starts_with("=== Messages dropped") => LogRecord::Loss,
            None if looks_like_denial(line) => LogRecord::Damaged,
            // Any program's output can have a time in it.
            None if is_heading(line) || is_log_line(line) && PROCESS.is_match(line) => {
                LogRecord::Unrelated
            }
            None => LogRecord::Foreign,
        }
    }

    fn from_message(message: &str, sender: Sender) -> Option<LogRecord> {
        let denial = message::parse(message)?;
        Some(match sender {
            Sender::Kernel if message.len() > MAX_MESSAGE => LogRecord::Oversized,
            Sender::Kernel => LogRecord::Denial(denial),
            Sender::Sandboxd => LogRecord::Repeat,
            Sender::Other => LogRecord::Forged,
        })
    }
}

fn looks_like_denial(line: &str) -> bool {
    line.contains("Sandbox:") && line.contains("deny(")
}

/// Whether `line` is a heading of the log's or has a time of day, as each of its records does.
pub fn is_log_line(line: &str) -> bool {
    static TIME: LazyLock<Regex> = LazyLock::new(|| pattern("[0-9]{2}:[0-9]{2}:[0-9]{2}[. ]"));
    is_heading(line) || TIME.is_match(line)
}

fn is_heading(line: &str) -> bool {
    let headings = ["Filtering the log data", "Timestamp  ", "Skipping info"];
    headings.iter().any(|heading| line.starts_with(heading))
}

/// Who logged a line, going by its `columns`. A line that was pasted without them counts as the
/// kernel's.
fn sender(columns: &str, message: &str) -> Sender {
    let Some(process) = PROCESS.find(columns).map(|found| found.as_str()) else {
        return Sender::Kernel;
    };
    let is_kernel = process.starts_with("[0")
        || process.ends_with("\tkernel\t")
        || process.split_whitespace().nth(1) == Some("0");
    match columns.contains("sandboxd") {
        _ if is_kernel => Sender::Kernel,
        true if message.starts_with("Sandbox: ") => Sender::Sandboxd,
        // In early releases only sandboxd reported denials, and without the `Sandbox: ` prefix.
        true => Sender::Kernel,
        false => Sender::Other,
    }
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}
