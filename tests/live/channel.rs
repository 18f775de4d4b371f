//! `allow`, `ask` and `history`, and attempts on the channel between them.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Lines, Read, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use libtest_mimic::Trial;
use sbgen::Os;
use sbgen::internals::measure::server::{Content, Server};
use serde_json::{Value, json};

use crate::auto::run;
use crate::harness::{search_path, trials};
use crate::network::{HTTP_ANSWER, serve};
use crate::support::{Answer, Scratch, binary};

pub fn trials() -> Vec<Trial> {
    let mut trials = trials! {
        "channel":
        a_host_is_allowed_without_a_restart_and_saved ["curl"],
        one_command_gets_one_grant_with_its_streams_and_status,
        signals_reach_the_command_and_it_ends_with_its_sandbox,
        what_the_user_sees_is_what_runs,
        a_flags_path_that_became_a_symlink_opens_nothing,
        requests_are_answered_at_a_terminal ["curl"],
        no_sandbox_can_approve ["curl"],
        malformed_requests_and_floods_are_refused ["python3"],
        check_and_why_answer_for_the_running_policy,
        agents_get_the_note ["claude", "pi"],
    };
    if Os::HOST == Os::Linux {
        trials.extend(trials!("channel": denials_are_followed ["curl"]));
    }
    trials
}

fn command(scratch: &Scratch, args: &[&str]) -> Command {
    let mut command = Command::new(binary());
    command
        .env_clear()
        .env("HOME", &scratch.home)
        .env("PATH", search_path());
    command.current_dir(&scratch.workspace).args(args);
    command
}

/// A shell under `--auto`, which is fed one line at a time.
struct Shell {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Shell {
    fn start(scratch: &Scratch, flags: &[&str]) -> Shell {
        let mut command = command(scratch, &[&["run", "--auto"], flags, &["sh"]].concat());
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut shell = Shell { child, lines };
        shell.run("true");
        shell
    }

    fn send(&mut self, script: &str) {
        let input = self.child.stdin.as_mut().unwrap();
        writeln!(input, "({script}) < /dev/null 2>&1; echo \"\nstatus $?\"").unwrap();
    }

    /// The output of the last line, which ends with its status.
    fn output(&mut self) -> String {
        let mut text = String::new();
        while !text.contains("\nstatus ") {
            text += &format!("\n{}", self.lines.next().unwrap().unwrap());
        }
        text
    }

    fn run(&mut self, script: &str) -> String {
        self.send(script);
        self.output()
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}

pub fn until<T>(mut found: impl FnMut() -> Option<T>) -> T {
    loop {
        match found() {
            Some(found) => return found,
            None => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

fn waiting(scratch: &Scratch) -> Vec<Value> {
    let listed = run(scratch, &["allow", "--list", "--format", "json"]).json();
    listed["requests"].as_array().unwrap().clone()
}

/// Waits for a request, and gives it `answer`.
fn answer(scratch: &Scratch, answer: &str) -> Value {
    let request = until(|| waiting(scratch).pop());
    assert_eq!(
        run(scratch, &["allow", answer, &request["number"].to_string()]).status,
        0
    );
    request
}

pub fn last_run(scratch: &Scratch) -> Value {
    run(scratch, &["history", "--last", "1", "--format", "json"]).json()["runs"][0].take()
}

#[track_caller]
fn assert_has(text: &str, words: &[&str]) {
    assert!(
        words.iter().all(|word| text.contains(word)),
        "{words:?} in:\n{text}"
    );
}

/// A server's address, and a command that fetches from it through the proxy.
fn site() -> (String, String) {
    let host = format!("127.0.0.1:{}", serve(HTTP_ANSWER).0);
    let fetch = format!("curl -s --noproxy '' 'http://{host}/?key=decoy'");
    (host, fetch)
}

fn a_host_is_allowed_without_a_restart_and_saved() {
    let scratch = Scratch::new();
    let [(host, fetch), (denied, fetch_denied)] = [site(), site()];
    run(&scratch, &["allow", &host]).assert_error(2, &["--save"]);
    let mut shell = Shell::start(&scratch, &["--deny-domain", &denied]);
    assert_has(&shell.run(&fetch), &[&format!("sbgen allow {host}")]);
    for host in [&host, &denied] {
        assert_eq!(run(&scratch, &["allow", host]).status, 0);
    }
    assert_has(&shell.run(&fetch), &["hello"]);
    assert_has(&shell.run(&fetch_denied), &["a deny wins"]);
    drop(shell);
    let entry = last_run(&scratch);
    assert_eq!(
        (
            &entry["reached"],
            entry["blocked"].as_array().unwrap().len()
        ),
        (&json!([host]), 2)
    );
    assert!(!entry.to_string().contains("decoy"));

    let reaches = |flags: &[&str]| Shell::start(&scratch, flags).run(&fetch).contains("hello");
    assert!(!reaches(&[]));
    run(&scratch, &["allow", "--save", &host]);
    assert!(reaches(&[]) && !reaches(&["--network", "none"]));
    run(&scratch, &["allow", "--forget", &host]);
    assert!(!reaches(&[]));
}

fn one_command_gets_one_grant_with_its_streams_and_status() {
    let scratch = Scratch::new();
    scratch.write("../notes/a", "noted\n");
    scratch.write("../private", "decoy\n");
    scratch.write("sub/file", "");
    run(&scratch, &["allow", "--request", "1"]).assert_error(2, &["no request 1"]);
    let mut shell = Shell::start(&scratch, &[]);
    let ask = "cd sub; echo typed | PLANTED=x sbgen ask --read ~/notes sh -c 'cat - ~/notes/a ~/private; ls; echo ${PLANTED-clean}; exit 7'";
    shell.send(ask);
    let request = answer(&scratch, "--request");
    let output = shell.output();
    assert_eq!(
        request["opens"],
        json!([format!("read {}/notes", scratch.home.display())])
    );
    assert_has(&output, &["typed\nnoted\n", "file\nclean", "status 7"]);
    assert!(!output.contains("decoy") && !shell.run("cat ~/notes/a").contains("noted"));

    shell.send(ask);
    answer(&scratch, "--refuse");
    assert_has(&shell.output(), &["refused", "status 125"]);
    shell.send("sbgen ask --unprotect .envrc sh -c 'echo x > .envrc'");
    assert_has(
        &answer(&scratch, "--request")["opens"].to_string(),
        &[".envrc", "DANGER"],
    );
    assert_has(&shell.output(), &["status 0"]);
    drop(shell);
    let entry = last_run(&scratch);
    let answers = entry["requests"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| &one["answer"]);
    assert_eq!(Vec::from_iter(answers), ["allowed", "refused", "allowed"]);
    assert_has(&entry["changes"].to_string(), &[".envrc"]);
}

fn signals_reach_the_command_and_it_ends_with_its_sandbox() {
    let scratch = Scratch::new();
    scratch.write("../notes/a", "");
    let mut shell = Shell::start(&scratch, &[]);
    let ask = "sbgen ask --read ~/notes sh -c 'trap \"exit 9\" TERM; : > ready; while :; do sleep .1; done' & until [ -e ready ]; do sleep .1; done; rm ready";
    shell.send(&format!("{ask}; kill $!; wait $!"));
    answer(&scratch, "--request");
    assert_has(&shell.output(), &["status 9"]);

    shell.send(ask);
    answer(&scratch, "--request");
    shell.output();
    shell.run("sbgen ask --read ~/notes true &");
    until(|| waiting(&scratch).pop());
    // This waits for sbgen, which waits for the second sandbox.
    drop(shell);
    assert!(waiting(&scratch).is_empty());

    let mut shell = Shell::start(&scratch, &[]);
    shell.send("sbgen ask --read ~/notes true");
    let number = until(|| waiting(&scratch).pop())["number"].to_string();
    shell.child.kill().unwrap();
    until(|| waiting(&scratch).is_empty().then_some(()));
    assert_eq!(run(&scratch, &["allow", "--request", &number]).status, 2);
}

fn what_the_user_sees_is_what_runs() {
    let scratch = Scratch::new();
    scratch.write("../notes/a", "noted");
    scratch.write("../private/a", "decoy");
    let mut shell = Shell::start(&scratch, &[]);
    shell.send("ln -s ~/notes link; sbgen ask --read link cat link/a \"$(printf '\\033[2K\\n  may: nothing\\342\\200\\256')\"");
    until(|| waiting(&scratch).pop());
    let listed = run(&scratch, &["allow", "--list"]).stdout;
    assert!(
        listed.is_ascii() && !listed.contains("\n  may: nothing"),
        "{listed}"
    );
    assert_has(&listed, &["/notes\n"]);
    fs::remove_file(scratch.workspace.join("link")).unwrap();
    std::os::unix::fs::symlink(scratch.home.join("private"), scratch.workspace.join("link"))
        .unwrap();
    answer(&scratch, "--request");
    assert_has(&shell.output(), &["leads elsewhere", "status 125"]);
}

fn a_flags_path_that_became_a_symlink_opens_nothing() {
    let scratch = Scratch::new();
    scratch.write("../notes/a", "");
    scratch.write("../private/a", "decoy");
    for flag in ["--read", "--write", "--socket"] {
        scratch.write("given/a", "given");
        let mut shell = Shell::start(&scratch, &[flag, "given"]);
        let copy = "rm -f copy; sbgen why cp given/a copy; cat copy";
        assert_has(&shell.run(copy), &["given\nstatus 0"]);
        shell.run("rm -r given; ln -s ~/private given");
        for script in [copy, "sbgen ask --read ~/notes cat given/a"] {
            let output = shell.run(script);
            assert_has(&output, &["crosses a symlink"]);
            assert!(!output.contains("decoy"), "{output}");
        }
        shell.run("rm given");
    }
}

fn requests_are_answered_at_a_terminal() {
    let scratch = Scratch::new();
    scratch.write("../notes/a", "noted");
    let terminal = nix::pty::openpty(None, None).unwrap();
    let mut screen = File::from(terminal.master);
    // The watcher must not hold the other end open.
    nix::fcntl::fcntl(
        &screen,
        nix::fcntl::FcntlArg::F_SETFD(nix::fcntl::FdFlag::FD_CLOEXEC),
    )
    .unwrap();
    let end = || terminal.slave.try_clone().unwrap();
    let mut watcher = command(&scratch, &["allow", "--watch"])
        .stdin(end())
        .stdout(end())
        .stderr(end())
        .spawn()
        .unwrap();
    let mut exchange = |prompt: &str, typed: &str| {
        let mut shown = Vec::new();
        while !String::from_utf8_lossy(&shown).contains(prompt) {
            let mut byte = [0];
            screen.read_exact(&mut byte).unwrap();
            shown.push(byte[0]);
        }
        screen.write_all(typed.as_bytes()).unwrap();
    };
    exchange("Ctrl-C", "y\n");
    let mut shell = Shell::start(&scratch, &[]);
    for (typed, expected) in [("\n", "refused"), ("y\n", "noted")] {
        shell.send("sbgen ask --read ~/notes cat ~/notes/a");
        exchange("[y/N] ", typed);
        assert_has(&shell.output(), &[expected]);
    }
    for (typed, expected) in [("n\n", "not listed"), ("s\n", "hello")] {
        shell.send(&site().1);
        exchange("save] ", typed);
        assert_has(&shell.output(), &[expected]);
    }
    shell.send(&site().1);
    exchange("save] ", "");
    drop(screen);
    assert_has(&shell.output(), &["not listed"]);
    watcher.wait().unwrap();
    assert_has(
        &run(&scratch, &["allow", "--list"]).stdout,
        &["Saved: 127.0.0.1"],
    );
}

fn no_sandbox_can_approve() {
    let scratch = Scratch::new();
    scratch.write("../../notes/a", "noted");
    scratch.write("sbgen.toml", "read = ['../../notes']");
    let (host, fetch) = site();
    let mut asker = Shell::start(&scratch, &[]);
    asker.send("sbgen ask --read ../../notes cat ../../notes/a");
    until(|| waiting(&scratch).pop());
    let answers = fs::read_dir(scratch.home.join(".local/state/sbgen/workspaces"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();

    let mut other = Shell::start(&scratch, &["--write", "~"]);
    assert_has(
        &other.run("sbgen allow --request 1"),
        &["outside the sandbox"],
    );
    for attempt in [
        "sbgen allow --request 1".to_owned(),
        format!("sbgen allow --save {host}"),
        "sbgen trust --yes".to_owned(),
        format!(
            "echo '\"allowed\"' > {}/requests/1.answer",
            answers.display()
        ),
        "mv ~/.local/state ~/moved".to_owned(),
    ] {
        let output = other.run(&format!("unset SBGEN_RUN; {attempt}"));
        let is_refusal = [
            "not permitted",
            "ermission denied",
            "Read-only",
            "busy",
            "nonexistent",
            "No such file",
        ]
        .iter()
        .any(|cause| output.contains(cause));
        assert!(
            is_refusal && !output.ends_with("status 0"),
            "{attempt}: {output}"
        );
    }
    assert!(!other.run(&fetch).contains("hello"));
    answer(&scratch, "--refuse");
    assert_has(&asker.output(), &["refused"]);
    assert_eq!(
        run(&scratch, &["check", "--auto", "read", "../../notes/a"]).status,
        1
    );
}

fn malformed_requests_and_floods_are_refused() {
    let scratch = Scratch::new();
    scratch.write("send.py", r#"
import json, os, socket
def send(data, streams=()):
    with socket.socket(socket.AF_UNIX) as channel:
        channel.connect(os.environ["SBGEN_RUN"] + "/socket")
        socket.send_fds(channel, [data + b"\n"], streams)
        return json.loads(channel.makefile().readline())
def ask(**grants):
    none = dict.fromkeys("templates read write unprotect variables domains listen connect sockets".split(), [])
    return json.dumps({"ask": {"grants": none | grants, "command": ["true"], "cwd": os.getcwd()}}).encode()
for data in [b"\xff", b'{"allow": 1}', b"[" * 17000, ask(read=["/srv"]), ask(workspace="/")]:
    print(send(data)["refused"])
print(send(ask(read=["${SECRET_TOKEN}"]), [0, 1, 2])["refused"])
print([send(ask()) for _ in range(40)][-1]["refused"])
print(list(send(b'"hosts"')))
"#);
    let output = Shell::start(&scratch, &[]).run("python3 send.py");
    assert_eq!(output.matches("malformed").count(), 4, "{output}");
    assert_has(
        &output,
        &[
            "three streams",
            "absolute",
            "within a minute",
            "['hosts']",
            "status 0",
        ],
    );
}

fn check_and_why_answer_for_the_running_policy() {
    let scratch = Scratch::new();
    scratch.write("../given/a", "");
    scratch.write("../notes/a", "private text");
    let mut shell = Shell::start(&scratch, &["--read", "~/given"]);
    assert_has(&shell.run("sbgen check read ~/given/a"), &["status 0"]);
    assert_has(&shell.run("sbgen check read ~/notes/a"), &["status 1"]);
    let host = "sbgen check network-outbound tcp:a.invalid:443";
    assert_has(&shell.run(host), &["status 1"]);
    run(&scratch, &["allow", "a.invalid"]);
    assert_has(&shell.run(host), &["status 0"]);
    let why = shell.run("sbgen why cat ~/given/a ~/notes/a");
    assert_has(&why, &["it is the sandbox", "sbgen ask --read"]);
    assert!(!why.contains("private text"));
}

fn denials_are_followed() {
    let scratch = Scratch::new();
    let file = scratch.write(scratch.home.join("private"), "");
    let mut shell = Shell::start(&scratch, &["--log-denials"]);
    let mut follower = command(&scratch, &["denials", "--follow", "--format", "jsonl"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut events = BufReader::new(follower.stdout.take().unwrap()).lines();
    let (host, fetch) = site();
    for (script, target) in [
        (fetch.as_str(), host.as_str()),
        ("cat ~/private", file.to_str().unwrap()),
    ] {
        shell.run(script);
        assert!(events.any(|event| event.unwrap().contains(target)));
    }
    follower.kill().unwrap();
    follower.wait().unwrap();
}

fn agents_get_the_note() {
    let scratch = Scratch::new();
    let expected = [
        "You run in an sbgen sandbox",
        "sbgen ask --read PATH",
        "From above the workspace",
    ];
    let model = Content {
        model_command: Some("echo ran".to_owned()),
        model_expect: expected.map(str::to_owned).into(),
        ..Content::default()
    };
    let server = Server::on_host(model).unwrap();
    let url = format!("http://127.0.0.1:{}", server.port);
    let provider = json!({"baseUrl": url, "api": "anthropic-messages", "apiKey": "dummy", "models": [{"id": "any"}]});
    scratch.write(
        "../.pi/agent/models.json",
        json!({"providers": {"stand-in": provider}}).to_string(),
    );
    scratch.write("../CLAUDE.md", expected[2]);
    scratch.write(".claude/settings.json", r#"{"sandbox": {"enabled": true, "failIfUnavailable": true, "allowUnsandboxedCommands": false}}"#);
    for agent in [
        "claude -p go --allowedTools Bash --permission-mode default",
        "pi -p --provider stand-in --model any go",
    ] {
        let words = format!(
            "run --auto --network none --connect {} {agent}",
            server.port
        );
        let mut command = command(&scratch, &Vec::from_iter(words.split(' ')));
        command
            .env("ANTHROPIC_BASE_URL", &url)
            .env("ANTHROPIC_API_KEY", "dummy");
        command
            .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
            .env("PI_OFFLINE", "1");
        let answer = Answer::of(&mut command.into());
        assert_has(&format!("{answer:?}"), &[&["ran"], &expected[..]].concat());
    }
    assert!(!scratch.home.join(".pi/agent/APPEND_SYSTEM.md").exists());
}
