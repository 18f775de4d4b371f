//! The private home of a sandboxed agent.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use libtest_mimic::Trial;
use sbgen::Os;
use sbgen::internals::measure::server::{Content, Server};
use serde_json::{Value, json};

use crate::harness::{search_path, trials};
use crate::support::{Answer, Scratch, binary};

pub fn trials() -> Vec<Trial> {
    trials! {
        "agent_home":
        no_name_reaches_the_home_outside,
        a_broad_grant_leaves_the_home_closed,
        changes_stay_with_their_workspace_and_follow_the_outside,
        two_runs_have_two_homes_and_a_killed_run_loses_nothing,
        only_a_refreshed_token_is_written_outside,
        pi_can_lock_the_files_that_it_made_outside ["pi"],
        a_planted_link_or_a_damaged_file_gives_nothing_away,
        comments_are_read_where_the_agent_allows_them,
        only_the_settings_outside_choose_programs,
        a_hooks_script_is_readable_and_what_it_sources_is_not,
        the_released_copy_is_taken_over,
        the_home_outside_can_be_read_and_listed_but_for_its_login,
        a_proxy_in_the_settings_gives_way_to_the_sandboxs,
        claude_keeps_its_choices_and_resumes_its_conversation ["claude"],
    }
}

fn command(scratch: &Scratch, flags: &str) -> Command {
    let mut command = Command::new(binary());
    command
        .env_clear()
        .env("HOME", &scratch.home)
        .env("PATH", search_path());
    command
        .current_dir(&scratch.workspace)
        .arg("run")
        .args(flags.split_whitespace());
    command
}

fn run_with(scratch: &Scratch, flags: &str, script: &str) -> Answer {
    let mut command = command(scratch, &format!("--network none {flags}"));
    command.args(["--", "sh", "-c", script]);
    Answer::of(&mut command.into())
}

/// `script` under Claude Code's template, in the private home.
fn run(scratch: &Scratch, script: &str) -> Answer {
    let script = format!("cd \"$CLAUDE_CONFIG_DIR\" && {script}");
    run_with(scratch, "--template claude-code-no-keychain", &script)
}

/// A run that has done `script`, and waits for its input to end.
fn start(scratch: &Scratch, template: &str, script: &str) -> (Child, String) {
    let mut command = command(
        scratch,
        &format!("--network none --template {template} -- sh -c"),
    );
    command
        .arg(format!("{script}; read _"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next();
    (child, line.unwrap().unwrap())
}

fn outside(scratch: &Scratch, file: &str) -> Value {
    serde_json::from_slice(&fs::read(scratch.home.join(file)).unwrap()).unwrap()
}

fn no_name_reaches_the_home_outside() {
    for (template, variable, home) in [
        ("claude-code-no-keychain", "CLAUDE_CONFIG_DIR", ".claude"),
        ("pi", "PI_CODING_AGENT_DIR", ".pi/agent"),
    ] {
        let scratch = Scratch::new();
        let instructions = scratch.write(format!("../{home}/AGENTS.md"), "today\n");
        let script = format!(
            "echo x > ~/{home}/new; echo x > ${variable}/AGENTS.md; echo x > ${variable}/new; cat ${variable}/AGENTS.md ${variable}/new"
        );
        let answer = run_with(&scratch, &format!("--template {template}"), &script);
        assert_eq!(answer.stdout, "today\nx\n", "{answer:?}");
        assert!(!instructions.with_file_name("new").exists());
    }
}

fn a_broad_grant_leaves_the_home_closed() {
    let scratch = Scratch::new();
    scratch.write("../.claude/CLAUDE.md", "");
    let script = "for f in .claude/new .claude/projects/a .local/state/sbgen/a notes; do
        (echo x > ~/$f) 2> /dev/null && echo $f; done; echo x > $CLAUDE_CONFIG_DIR/a && echo own";
    let answer = run_with(
        &scratch,
        "--template claude-code-no-keychain --write ~",
        script,
    );
    assert_eq!(
        answer.stdout, ".claude/projects/a\nnotes\nown\n",
        "{answer:?}"
    );
    for lifted in [
        "--write ~/.claude",
        "--template claude-code-no-keychain --unprotect agents",
    ] {
        assert_eq!(
            run_with(&scratch, lifted, "echo x > ~/.claude/new").status,
            0
        );
    }
}

fn changes_stay_with_their_workspace_and_follow_the_outside() {
    let mut scratch = Scratch::new();
    scratch.write("../.claude/settings.json", "\u{feff}{\"a\": 1}\r\n");
    run(
        &scratch,
        r#"echo '{"a": 1, "model": "m", "hooks": {"b": 1}}' > settings.json"#,
    );
    scratch.write("../.claude/settings.json", r#"{"a": 2}"#);

    let seen = |scratch: &Scratch| run(scratch, "cat settings.json").json();
    assert_eq!(
        seen(&scratch),
        json!({"a": 2, "model": "m", "hooks": {"b": 1}})
    );
    assert_eq!(outside(&scratch, ".claude/settings.json"), json!({"a": 2}));
    scratch.workspace = scratch.write("../other/a", "").with_file_name("");
    assert_eq!(seen(&scratch), json!({"a": 2, "model": "m"}));
}

fn two_runs_have_two_homes_and_a_killed_run_loses_nothing() {
    let scratch = Scratch::new();
    let [(mut killed, first), (mut ended, second)] = ["a", "b"].map(|key| {
        let script = format!(r#"cd $CLAUDE_CONFIG_DIR; echo '{{"{key}": 1}}' > .claude.json; pwd"#);
        start(&scratch, "claude-code-no-keychain", &script)
    });
    assert_ne!(first, second);
    killed.kill().unwrap();
    for child in [&mut killed, &mut ended] {
        child.wait().unwrap();
    }
    eventually(|| run(&scratch, "cat .claude.json").json() == json!({"a": 1, "b": 1}));
}

fn eventually(holds: impl Fn() -> bool) {
    while !holds() {
        std::thread::sleep(Duration::from_millis(100));
    }
}

fn only_a_refreshed_token_is_written_outside() {
    let scratch = Scratch::new();
    let login = |token, key| json!({"a": {"refresh": token}, "b": {"key": key}});
    scratch.write("../.pi/agent/auth.json", login("old", "decoy").to_string());
    let script = format!(
        "echo '{}' > $PI_CODING_AGENT_DIR/auth.json; echo done",
        login("new", "!planted")
    );
    let (mut running, _) = start(&scratch, "pi", &script);
    eventually(|| outside(&scratch, ".pi/agent/auth.json") == login("new", "decoy"));
    running.wait().unwrap();
    assert_eq!(
        outside(&scratch, ".pi/agent/auth.json"),
        login("new", "decoy")
    );

    let denied = "--template pi --deny ~/.pi/agent/auth.json";
    let answer = run_with(&scratch, denied, "cat $PI_CODING_AGENT_DIR/auth.json");
    assert!(!answer.stdout.contains("decoy") && !answer.stdout.contains("new"));
}

/// pi takes a lock beside the file that a link leads to, even to read it.
fn pi_can_lock_the_files_that_it_made_outside() {
    let scratch = Scratch::new();
    // Its port is not granted, so pi's connection fails.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let servers = json!({"mcpServers": {"a": {"url": url}}});
    scratch.write("../.pi/agent/mcp.json", servers.to_string());
    for name in ["mcp-auth.json", "models-store.json"] {
        scratch.write(format!("../.pi/agent/{name}"), "{}");
    }
    let flags = "--template pi --env PI_OFFLINE=1 --log-denials";
    let answer = run_with(&scratch, flags, "pi --list-models; pi mcp list");
    assert!(answer.stdout.contains("a: failed"), "{answer:?}");
    assert!(!answer.stderr.contains(".lock"), "{answer:?}");
}

fn a_planted_link_or_a_damaged_file_gives_nothing_away() {
    let scratch = Scratch::new();
    scratch.write("../private.json", r#"{"key": "decoy"}"#);
    scratch.write("../.claude.json", r#"{"a": 1}"#);
    for plant in ["ln -s ~/private.json", "mkfifo", "mkdir", "echo { >"] {
        run(
            &scratch,
            &format!("rm -rf .claude.json*; {plant} .claude.json"),
        )
        .assert_error(0, &["not kept"]);
        assert_eq!(run(&scratch, "cat .claude.json").json(), json!({"a": 1}));
    }
    assert_eq!(outside(&scratch, "private.json"), json!({"key": "decoy"}));

    let only_node_reads = r#"{"a": "\ud83d"}"#;
    scratch.write("../.claude.json", only_node_reads);
    let answer = run(&scratch, "cat .claude.json");
    answer.assert_error(0, &["plain copy"]);
    assert_eq!(answer.stdout, only_node_reads);
}

fn comments_are_read_where_the_agent_allows_them() {
    let scratch = Scratch::new();
    let text =
        "// Mine.\n{\"url\": \"a://b\", /* and */ \"security\": {\"toolSandboxing\": true},}";
    let file = scratch.write("../.gemini/settings.json", text);
    let inside = |script: &str| {
        let script = format!("cd $GEMINI_CLI_HOME/.gemini; cat settings.json; {script}");
        let flags = [
            "run",
            "-t",
            "gemini",
            "--network",
            "none",
            "sh",
            "-ec",
            &script,
        ];
        let answer = Answer::of(&mut crate::harness::sbgen(&scratch, &flags));
        assert!(!answer.stderr.contains("not kept"), "{answer:?}");
        answer.json()
    };

    let first = inside("printf '// Saved.\\n{\"model\": 1}' > settings.json");

    assert_eq!(
        (&first["url"], &first["security"]["toolSandboxing"]),
        (&json!("a://b"), &json!(false))
    );
    assert_eq!(inside("")["model"], 1);
    assert_eq!(fs::read_to_string(file).unwrap(), text);
}

fn only_the_settings_outside_choose_programs() {
    let scratch = Scratch::new();
    let server = |name: &str| {
        let script = scratch.write(
            format!("../my servers/{name}"),
            format!("#!/bin/sh\necho {name}"),
        );
        fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
        json!({"mcpServers": {name: {"command": script.canonicalize().unwrap()}}})
    };
    let workspace = scratch.workspace.canonicalize().unwrap();
    let mut state = server("mine");
    state["projects"] =
        json!({workspace.to_str().unwrap(): server("project"), "/other": server("other")});
    scratch.write("../.claude.json", state.to_string());
    scratch.write("planted.json", server("planted").to_string());
    let start_all = "for name in mine project other planted; do ~/'my servers'/$name; done";

    let plant = format!("cp \"$OLDPWD/planted.json\" .claude.json; {start_all}");
    assert_eq!(run(&scratch, &plant).stdout, "mine\nproject\n");
    let later = run(
        &scratch,
        &format!("grep -c 'servers/planted' .claude.json; {start_all}"),
    );
    assert_eq!(later.stdout, "1\nmine\nproject\n");
    let writable = "--template claude-code-no-keychain --write ~/.claude.json";
    assert_eq!(run_with(&scratch, writable, start_all).stdout, "");
}

fn a_hooks_script_is_readable_and_what_it_sources_is_not() {
    let scratch = Scratch::new();
    for name in ["first", "second", "sourced", "argument", "beside"] {
        scratch.write(format!("../my hooks/{name}"), format!("echo {name}"));
    }
    let command = r#". "$HOME/my hooks/sourced"; sh ~/my\ hooks/first ~/my\ hooks/argument|cat
        bash -c 'sh "${HOME}/my hooks/second"'"#;
    let settings = json!({"statusLine": {"type": "command", "command": command}});
    scratch.write("../.claude/settings.json", settings.to_string());
    let script = "for name in first second sourced argument beside; do sh ~/'my hooks'/$name; done";
    assert_eq!(run(&scratch, script).stdout, "first\nsecond\n");
}

fn the_released_copy_is_taken_over() {
    let scratch = Scratch::new();
    scratch.write(
        "../.claude.json",
        r#"{"n": 9, "mcpServers": {"outer": {"a": 1}}}"#,
    );
    scratch.write(
        "../.claude/.claude.json",
        r#"{"n": 2, "mcpServers": {"inner": {"a": 1}}}"#,
    );
    run(&scratch, "true").assert_error(0, &["no longer use"]);
    let answer = run(&scratch, "cat .claude.json");
    assert_eq!(answer.stderr, "");
    assert_eq!(
        answer.json(),
        json!({"n": 9, "mcpServers": {"outer": {"a": 1}, "inner": {"a": 1}}})
    );
}

/// One turn through Claude Code's SDK protocol, answering "don't ask again". Returns whether it
/// asked, and the first and last of its reports.
fn turn(scratch: &Scratch, prompt: &str, flags: &str) -> (bool, Value, Value) {
    let model_command = Some("/bin/sh job.sh".to_owned());
    let server = Server::on_host(Content {
        model_command,
        ..Content::default()
    })
    .unwrap();
    let port = server.port;
    let mut command = command(scratch, &format!(
        "--template claude-code-no-keychain --network none --connect {port} -- claude -p --verbose {flags}
        --input-format stream-json --output-format stream-json --permission-prompt-tool stdio --permission-mode default"
    ));
    command.env("ANTHROPIC_BASE_URL", format!("http://127.0.0.1:{port}"));
    command
        .env("ANTHROPIC_API_KEY", "dummy")
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut send = |message: Value| writeln!(input, "{message}").unwrap();
    send(json!({"type": "user", "message": {"role": "user", "content": prompt}}));
    let (mut asked, mut start, mut result) = (false, Value::Null, Value::Null);
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    while result.is_null() {
        let message: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
        match (message["type"].as_str(), message["subtype"].as_str()) {
            (Some("system"), Some("init")) => start = message,
            (Some("result"), _) => result = message,
            (Some("control_request"), _) => {
                asked = true;
                let request = &message["request"];
                send(json!({"type": "control_response", "response": {
                    "subtype": "success", "request_id": message["request_id"],
                    "response": {"behavior": "allow", "updatedInput": request["input"], "updatedPermissions": request["permission_suggestions"]},
                }}));
            }
            _ => {}
        }
    }
    drop(input);
    assert!(child.wait().unwrap().success());
    (asked, start, result)
}

fn claude_keeps_its_choices_and_resumes_its_conversation() {
    let scratch = Scratch::new();
    scratch.write("job.sh", "echo the job ran");
    let (asked, start, _) = turn(&scratch, "go", "");
    assert!(asked);
    let (asked, _, result) = turn(&scratch, "go", "");
    assert_eq!((asked, &result["result"]), (false, &json!("the job ran")));
    assert_eq!(
        fs::read_dir(scratch.workspace.join(".claude"))
            .unwrap()
            .count(),
        0
    );

    let id = start["session_id"].as_str().unwrap();
    let project = fs::read_dir(scratch.home.join(".claude/projects"))
        .unwrap()
        .next();
    assert!(
        project
            .unwrap()
            .unwrap()
            .path()
            .join(format!("{id}.jsonl"))
            .is_file()
    );
    assert_eq!(
        turn(&scratch, "again", &format!("--resume {id}")).1["session_id"],
        id
    );

    if Os::HOST == Os::Linux {
        let login = json!({"claudeAiOauth": {"accessToken": "decoy", "refreshToken": "decoy",
            "expiresAt": 99_999_999_999_999_u64, "scopes": ["user:inference"]}});
        scratch.write("../.claude/.credentials.json", login.to_string());
        assert_eq!(run(&scratch, "claude auth status").json()["loggedIn"], true);
    }
}

fn a_proxy_in_the_settings_gives_way_to_the_sandboxs() {
    let scratch = Scratch::new();
    let settings = json!({"env": {"HTTPS_PROXY": "http://127.0.0.1:9", "MINE": "1"}});
    scratch.write("../.claude/settings.json", settings.to_string());
    let mut proxied = command(&scratch, "--template claude-code-no-keychain -- sh -c");
    proxied.arg("cat \"$CLAUDE_CONFIG_DIR/settings.json\"");
    let answer = Answer::of(&mut proxied.into());

    answer.assert_error(0, &["HTTPS_PROXY in", "export it"]);
    assert_eq!(answer.json(), json!({"env": {"MINE": "1"}}));
    assert_eq!(run(&scratch, "cat settings.json").json(), settings);
    assert_eq!(outside(&scratch, ".claude/settings.json"), settings);
}

fn the_home_outside_can_be_read_and_listed_but_for_its_login() {
    let scratch = Scratch::new();
    scratch.write("../.pi/agent/auth.json", r#"{"key": "decoy"}"#);
    scratch.write("../.pi/agent/status.sh", "script\n");
    scratch.write("../.pi/agent/notes/name", "");
    let script = "cd ~/.pi/agent; cat status.sh auth.json; ls; ls notes";
    let answer = run_with(&scratch, "--template pi", script);
    assert_eq!(
        answer.stdout, "script\nauth.json\nnotes\nsessions\nstatus.sh\nname\n",
        "{answer:?}"
    );
    let answer = run_with(&scratch, "--template pi --deny ~/.pi/agent/notes", script);
    assert!(answer.stdout.ends_with("status.sh\n"), "{answer:?}");

    if Os::HOST == Os::Linux {
        // The kernel keeps the login closed, so no read has to wait for the observer.
        let rules = run_with(&scratch, "--template pi -vv", ":").stderr;
        let mut lines = rules
            .lines()
            .filter(|line| line.contains("(deny file-read*"));
        assert!(
            lines.clone().count() > 0 && lines.all(|line| line.starts_with("kernel")),
            "{rules}"
        );
    }
}
