use serde_json::{Value, json};

use crate::support::{Answer, Scratch};

const READ: &str = "Sandbox: vim(41) deny(1) file-read-data /Users/zoë/my notes";
const REPEATS: &str = "3 duplicate reports for Sandbox: vim(41) deny(1) mach-lookup org.example";
const BANNER: &str = "Filtering the log data using \"sender == \"Sandbox\"\"\n";

fn event(message: &str) -> Value {
    json!({
        "eventType": "logEvent",
        "backtrace": {"frames": [{"imageOffset": 1}]},
        "processImagePath": "/kernel",
        "senderImagePath": "/System/Library/Extensions/Sandbox.kext/Contents/MacOS/Sandbox",
        "eventMessage": message,
        "processID": 0,
    })
}

/// As `log` writes it, with each slash escaped.
fn ndjson(events: impl IntoIterator<Item = Value>) -> String {
    let line = |event: Value| event.to_string().replace('/', r"\/") + "\n";
    events.into_iter().map(line).collect()
}

fn denials(log: impl Into<Vec<u8>>, format: &str) -> Answer {
    let scratch = Scratch::new();
    scratch.write("saved.log", log.into());
    scratch.sbgen(&["denials", "--format", format, "saved.log"])
}

fn events(answer: &Answer) -> Vec<Value> {
    let parse = |line| serde_json::from_str(line).unwrap();
    answer.stdout.lines().map(parse).collect()
}

/// The same two tagged denials in every style.
fn styles() -> Vec<String> {
    let messages = [READ, REPEATS].map(|message| format!("{message}\nrun-1"));
    let objects = messages.each_ref().map(|message| event(message));
    let text = |columns: &str| format!("{columns}{}\n{columns}{}\n", messages[0], messages[1]);
    vec![
        format!(
            "{BANNER}{}{{\"count\":2,\"finished\":1}}\n",
            ndjson(objects.clone())
        ),
        format!("{BANNER}{:#}\n", json!(objects)),
        json!(objects).to_string(),
        format!(
            "Timestamp               Ty Process[PID:TID]\n{}",
            text("2026-01-02 03:04:05.678 E  kernel[0:1a2b] (Sandbox) ")
        ),
        text("2026-01-02 03:04:05.678901+0100  localhost kernel[0]: (Sandbox) "),
        text(
            "2026-01-02 03:04:05.678901+0100 0x1a2b     Error       0x0                  0      0    kernel: (Sandbox) ",
        ),
        text("error\t03:04:05.678901+0100\tkernel\t"),
        text("Jan  2 03:04:05 phone kernel(Sandbox)[0] <Error>: "),
    ]
}

#[test]
fn every_style_gives_the_same_events_however_it_was_saved() {
    let expected = [
        json!({"process": "vim", "pid": 41, "operation": "file-read-data",
            "target": "/Users/zoë/my notes", "count": 1, "tag": "run-1", "origin": "profile"}),
        json!({"process": "vim", "pid": 41, "operation": "mach-lookup",
            "target": "org.example", "count": 3, "tag": "run-1", "origin": "profile"}),
    ];
    for log in styles() {
        let on_windows = format!("\u{feff}{}", log.replace('\n', "\r\n"));
        for saved in [&log, &on_windows, log.trim_end()] {
            let answer = denials(saved, "jsonl");
            assert_eq!(events(&answer), expected, "{saved}");
            assert_eq!((answer.status, &*answer.stderr), (0, ""), "{saved}");
        }
    }
}

#[test]
fn pasted_messages_need_no_columns() {
    let pasted = format!("It fails with:\n\n    {READ}\nand\nls(7) deny(1) sysctl-read hw.ncpu\n");
    let found = events(&denials(pasted, "jsonl"));
    let summary = found.iter().map(|e| json!([e["process"], e["tag"]]));
    let expected = [json!(["vim", null]), json!(["ls", null])];
    assert_eq!(summary.collect::<Vec<_>>(), expected);
}

#[test]
fn the_table_groups_denials_and_puts_noise_last() {
    let log = "50 duplicate reports for Sandbox: sh(1) deny(1) sysctl-read kern.bootargs\n\
        System Policy: ls(2) deny(1) file-read-data /Users/ann/Desktop\n\
        Sandbox: sh(1) deny(1) file-read-data /etc/motd\n\
        Sandbox: cat(3) deny(1) file-read-data /etc/motd\n";
    let answer = Answer::of(Scratch::new().command(&["denials"]).write_stdin(log));
    let expected = "\
COUNT  OPERATION       TARGET              PROCESSES  NOTE
2      file-read-data  /etc/motd           cat, sh
1      file-read-data  /Users/ann/Desktop  ls         refused by macOS, not by a profile
50     sysctl-read     kern.bootargs       sh         noise: system libraries look for special boot modes
";
    assert_eq!(answer.stdout, expected);
}

#[test]
fn a_path_cannot_steer_the_terminal_or_break_a_table() {
    let log = ndjson([event(
        "Sandbox: x(1) deny(1) file-read-data /a|\x1b[2J\u{9b}\nb\ntag",
    )]);
    for format in ["table", "markdown", "json", "jsonl"] {
        let shown = denials(&*log, format).stdout;
        assert!(
            shown.contains("/a") && !shown.contains(['\x1b', '\u{9b}']),
            "{shown}"
        );
    }
    assert_eq!(denials(&*log, "markdown").stdout.lines().count(), 3);
    let target = &denials(log, "json").json()["groups"][0]["target"];
    assert_eq!(target, "/a|\x1b[2J\u{9b}\nb");
}

#[test]
fn only_the_kernel_is_believed() {
    let forged = ["processID", "processImagePath", "senderImagePath"].map(|field| {
        let mut event = event(READ);
        event[field] = if field == "processID" {
            json!(77)
        } else {
            json!("/usr/bin/logger")
        };
        event
    });
    let log = format!(
        "{}2026-01-02 03:04:05.678 E  logger[77:1a2b] kernel[0:1] (Sandbox) {READ}\n\
         2026-01-02 03:04:05.678901+0100  localhost kernel[77]: (Sandbox) {READ}\n\
         2026-01-02 03:04:05.678901+0100 0x1a2b  Error  0x0  77  0  kernel: (Sandbox) {READ}\n\
         error\t03:04:05.678901+0100\tlogger\t{READ}\n",
        ndjson(forged)
    );
    let warnings = ["look-alikes ignored, as not from the kernel: 7"];
    let expected = json!({"format": 1, "groups": [], "warnings": warnings});
    assert_eq!(denials(log, "json").json(), expected);
}

#[test]
fn sandboxd_does_not_count_a_denial_twice() {
    let mut report = event(&format!(
        "{READ}\nViolation: deny(1) file-read-data /x\nProcess: vim"
    ));
    report["processImagePath"] = json!("/usr/libexec/sandboxd");
    let answer = denials(ndjson([event(READ), report]), "jsonl");
    assert_eq!((events(&answer).len(), &*answer.stderr), (1, ""));
}

#[test]
fn what_was_lost_is_reported_and_the_rest_is_read() {
    let whole = ndjson([event(READ)]);
    let cut = &whole[..whole.len() / 2];
    let huge = ndjson([event(&format!("{READ}{}", "x".repeat(1 << 20)))]);
    let log = format!(
        "{cut}\n{whole}{huge}=== Messages dropped during live streaming\n\
         {{\"eventType\":\"lossEvent\"}}\n{whole}{cut}"
    );
    let answer = denials(log, "json");
    assert_eq!(answer.json()["groups"][0]["count"], 2);
    answer.assert_error(
        0,
        &[
            "dropped events: 2",
            "malformed: 2",
            "too long for a denial: 1",
        ],
    );
}

#[test]
fn mangled_text_is_not_misread() {
    for log in [READ.replace(' ', "\u{a0}"), format!("{READ}\r{REPEATS}\r")] {
        denials(log, "table").assert_error(2, &["malformed: 1"]);
    }
}

#[test]
fn groups_past_the_limit_are_counted() {
    let line = |n| format!("Sandbox: find(9) deny(1) file-read-data /{n}\n");
    let answer = denials((0..5_003).map(line).collect::<String>(), "json");
    assert_eq!(answer.json()["groups"].as_array().unwrap().len(), 5_000);
    answer.assert_error(0, &["5000 groups: 3", "--format jsonl"]);
}

#[test]
fn a_quiet_log_is_told_from_a_file_that_is_no_log() {
    let quiet = denials(format!("{BANNER}{{\"count\":0,\"finished\":1}}"), "table");
    assert_eq!(
        (quiet.status, &*quiet.stderr),
        (0, "sbgen: found no denials\n")
    );
    denials("", "table").assert_error(0, &["the log is empty"]);

    let utf16: Vec<u8> = READ.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for other in [b"Dear diary".to_vec(), br#"{"name": "x"}"#.to_vec(), utf16] {
        denials(other, "table").assert_error(2, &["nothing in saved.log", "UTF-8"]);
    }
}

#[test]
fn unreadable_input_is_named() {
    for file in ["absent.log", "/usr"] {
        let answer = Scratch::new().sbgen(&["denials", file]);
        answer.assert_error(2, &[&format!("cannot read {file}")]);
    }
}

#[test]
fn what_other_wrappers_print_is_read_and_other_timed_lines_are_no_clean_log() {
    let printed = "=== Sandbox denials ===\n(my tool) file-write-create /a (b)\n(sh) process-fork\n(note) on something\n\
        [fence:logstream] 10:20:30 ✗ file-read-data /c (d) (node:9)\n[fence:logstream] 10:20:31 ✗ lsopen (open:12)\n";
    let fields = |event: &Value| json!([event["process"], event["operation"], event["target"]]);
    assert_eq!(
        Value::from_iter(events(&denials(printed, "jsonl")).iter().map(fields)),
        json!([
            ["my tool", "file-write-create", "/a (b)"],
            ["sh", "process-fork", null],
            ["node", "file-read-data", "/c (d)"],
            ["open", "lsopen", null]
        ])
    );
    denials("[other] 10:20:30 blocked /a", "table").assert_error(2, &["nothing in"]);
    let mixed = denials(format!("{BANNER}10:20:30 blocked /a"), "table");
    assert!(!mixed.stderr.contains("no denials"), "{mixed:?}");
}
