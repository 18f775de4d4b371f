//! Daily work under `--auto`.

use std::fs;

use libtest_mimic::Trial;
use sbgen::Os;
use sbgen::internals::measure::server::{Content, Server};

use crate::harness::{sbgen, sh, trials};
use crate::network::{HTTP_ANSWER, serve};
use crate::support::{Answer, Scratch};

pub const AUTO: &[&str] = &["--auto"];

pub fn trials() -> Vec<Trial> {
    let mut trials = trials! {
        "auto":
        init_proposes_the_users_registries_and_not_the_clones ["git", "npm", "python3", "cargo"],
        a_warning_is_given_once_and_verbose_fits_a_screen ["git"],
        a_failure_names_the_template_that_would_mend_it ["git"],
        an_exception_to_a_deny_is_readable,
        claude_works_a_day ["claude", "git", "npm"],
    };
    if Os::HOST == Os::Linux {
        trials.extend(trials!("auto": a_command_talks_to_itself_and_to_no_one_else ["python3"]));
    }
    trials
}

pub fn run(scratch: &Scratch, args: &[&str]) -> Answer {
    Answer::of(&mut sbgen(scratch, args))
}

pub fn repository() -> Scratch {
    let scratch = Scratch::new();
    scratch.write(
        "../.gitconfig",
        "[user]\nname = a\nemail = a@example.invalid\n",
    );
    assert!(
        sh(&scratch, &["-c", "git init -q -b main"])
            .status()
            .unwrap()
            .success()
    );
    scratch
}

fn init_proposes_the_users_registries_and_not_the_clones() {
    let scratch = repository();
    for file in ["package.json", "requirements.txt", "Cargo.toml"] {
        scratch.write(file, "");
    }
    scratch.write(".npmrc", "registry=https://clone.invalid/\n");
    scratch.write(
        "../.npmrc",
        "registry=https://npm.invalid/\n//npm.invalid/:_authToken=decoy\n",
    );
    scratch.write(
        "../.pip/pip.conf",
        "[global]\nindex-url = https://me:decoy@pip.invalid:8443/\n",
    );
    scratch.write("../.cargo/config.toml", "source.crates-io.replace-with = 'own'\nsource.own.registry = 'sparse+https://cargo.invalid/'\n");

    run(&scratch, &["init", "--yes"]).assert_error(0, &["alias "]);

    let policy = fs::read_to_string(scratch.workspace.join("sbgen.toml")).unwrap();
    assert!(!policy.contains("decoy"), "{policy}");
    for (host, status) in [
        ("npm.invalid:443", 0),
        ("pip.invalid:8443", 0),
        ("cargo.invalid:443", 0),
        ("clone.invalid:443", 1),
    ] {
        let checked = run(
            &scratch,
            &[
                "check",
                "--auto",
                "network-outbound",
                &format!("tcp:{host}"),
            ],
        );
        assert_eq!(checked.status, status, "{host}\n{policy}");
    }
    run(&scratch, &["init", "--yes"]).assert_error(2, &["exists already"]);
}

fn a_warning_is_given_once_and_verbose_fits_a_screen() {
    let scratch = repository();
    scratch.write("sbgen.toml", "read = ['~/sdk']");
    let launch = |rest: &[&str]| {
        run(
            &scratch,
            &[&["run", "--auto", "--read", "~/none"], rest].concat(),
        )
    };
    launch(&["true"]).assert_error(0, &["does not exist", "not trusted"]);
    assert_eq!(launch(&["true"]).stderr, "");
    launch(&["false"]).assert_error(1, &["not trusted"]);
    let verbose = launch(&["-v", "true"]);
    verbose.assert_error(0, &["does not exist", "Workspace"]);
    assert!(verbose.stderr.lines().count() < 40, "{}", verbose.stderr);
}

fn a_failure_names_the_template_that_would_mend_it() {
    let scratch = repository();
    let commit = ["git", "commit", "-q", "--allow-empty", "-m", "a"];
    run(&scratch, &[&["run"], &commit[..]].concat()).assert_error(128, &["--auto or -t git"]);
    assert_eq!(
        run(&scratch, &[&["run", "-t", "git"], &commit[..]].concat()).status,
        0
    );
}

fn an_exception_to_a_deny_is_readable() {
    let scratch = Scratch::new();
    scratch.write("sbgen.toml", "format = 2\ndeny = [{ path = '.', glob = '.env*', except = ['.env.example'] }, { path = 'keys', except = ['*.pub'] }]");
    let files = [".env", ".env.example", "keys/a", "keys/a.pub"];
    files
        .iter()
        .for_each(|file| _ = scratch.write(file, format!("{file}\n")));
    let answer = run(&scratch, &[&["run", "--auto", "cat"], &files[..]].concat());
    assert_eq!(answer.stdout, ".env.example\nkeys/a.pub\n");
}

fn a_command_talks_to_itself_and_to_no_one_else() {
    let scratch = Scratch::new();
    let [(closed, requests), (granted, _)] = [serve(HTTP_ANSWER), serve(HTTP_ANSWER)];
    scratch.write("talk.py", r#"
import socket, sys
server = socket.create_server(("", 0))
socket.create_connection(("127.0.0.1", server.getsockname()[1])).send(b"tcp")
datagrams = socket.socket(type=socket.SOCK_DGRAM)
datagrams.bind(("127.0.0.1", 0))
socket.socket(type=socket.SOCK_DGRAM).sendto(b"udp", datagrams.getsockname())
print(server.accept()[0].recv(9).decode(), datagrams.recv(9).decode(), *(socket.socket().connect_ex(("127.0.0.1", int(port))) for port in sys.argv[1:]))
"#);
    let (closed, granted) = (closed.to_string(), granted.to_string());
    let talk = ["python3", "talk.py", &closed, &granted];
    let answer = run(
        &scratch,
        &[
            &["run", "--auto", "--log-denials", "--connect", &granted],
            &talk[..],
        ]
        .concat(),
    );
    assert_eq!(answer.stdout, format!("tcp udp {} 0\n", libc::ECONNREFUSED));
    assert_eq!(
        (
            answer.stderr.matches("network-outbound").count(),
            answer.stderr.contains(&closed)
        ),
        (1, true),
        "{answer:?}"
    );
    assert!(requests.try_recv().is_err());
    assert_ne!(run(&scratch, &[&["run"], &talk[..]].concat()).status, 0);
    assert_eq!(
        run(
            &scratch,
            &["check", "--auto", "network-bind", "tcp:127.0.0.1:81"]
        )
        .status,
        0
    );
}

fn claude_works_a_day() {
    let scratch = repository();
    let day = "set -e; git switch -qc feature; echo 'console.log(require(\"dep\"))' > test.js; npm install --no-audit dep; npm test
        git add -A ..; git commit -qm 'Use dep'; git push -qu origin feature; git status -sb";
    let registry = scratch.home.join("registry");
    let model = Content {
        files: Some(registry.clone()),
        model_command: Some(day.to_owned()),
        ..Content::default()
    };
    let server = Server::on_host(model).unwrap();
    let host = format!("127.0.0.1:{}", server.port);
    let version = serde_json::json!({"name": "dep", "version": "1.0.0", "dist": {"tarball": format!("http://{host}/dep.tgz")}});
    scratch.write(registry.join("dep/index.html"), serde_json::json!({"name": "dep", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}).to_string());
    scratch.write(
        registry.join("package/package.json"),
        r#"{"name": "dep", "version": "1.0.0"}"#,
    );
    scratch.write(
        registry.join("package/index.js"),
        "module.exports = 'the test passed'",
    );
    scratch.write("../.npmrc", format!("registry=http://{host}/\n"));
    scratch.write(
        "web/package.json",
        r#"{"scripts": {"test": "node test.js"}}"#,
    );
    scratch.write(".gitignore", "node_modules\nremote.git\n");
    let setup = "tar -C ~/registry -czf ~/registry/dep.tgz package; git add .; git commit -qm first; git init -q --bare remote.git; git remote add origin \"$PWD/remote.git\"";
    assert!(sh(&scratch, &["-ec", setup]).status().unwrap().success());
    run(&scratch, &["init", "--yes"]).assert_error(0, &["alias claude="]);

    let mut claude = sbgen(
        &scratch,
        &[
            "run",
            "--auto",
            "claude",
            "-p",
            "go",
            "--allowedTools",
            "Bash",
            "--permission-mode",
            "default",
        ],
    );
    claude
        .env("ANTHROPIC_BASE_URL", format!("http://{host}"))
        .env("ANTHROPIC_API_KEY", "dummy");
    claude
        .env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        .current_dir(scratch.workspace.join("web"));
    let answer = Answer::of(&mut claude);

    assert!(
        answer.stdout.contains("the test passed")
            && answer.stdout.contains("## feature...origin/feature"),
        "{answer:?}"
    );
    assert!(
        scratch
            .workspace
            .join("remote.git/refs/heads/feature")
            .exists()
    );
}
