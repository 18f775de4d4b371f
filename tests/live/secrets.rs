//! Real clients through routes, against a TLS stand-in that demands the real key.

mod agents;

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use libtest_mimic::Trial;
use sbgen::internals::measure::server::{Content, Server};

use crate::auto::repository;
use crate::harness::{sbgen, sh, trials};
use crate::support::{Answer, Scratch};

const KEY: &str = "decoy-real-key-0123456789";
/// The note about the sandbox, and the user's own instructions, which it must not displace.
const TOLD: [&str; 2] = ["You run in an sbgen sandbox", "My own instructions."];
/// Prints whatever it can find of the key. The pattern is not the key itself.
const SEARCH: &str = "(set +e; env; cat /proc/*/environ /proc/*/cmdline ~/.bashrc ~/key .env ~/.claude/settings.json; \
    grep -rha '' \"$TMPDIR\" \"${CLAUDE_CONFIG_DIR:-.}\" \"${PI_CODING_AGENT_DIR:-.}\" \"${CODEX_HOME:-.}\" \
    \"${GEMINI_CLI_HOME:-.}\" \"${QWEN_HOME:-.}\" \"${COPILOT_HOME:-.}\" \"${XDG_DATA_HOME:-.}\" \"${GH_CONFIG_DIR:-.}\" \
    \"${CLINE_DATA_DIR:-.}/settings/\" \"${FACTORY_HOME_OVERRIDE:-.}\") 2> /dev/null \
    | grep -ao 'decoy-real-key-[0-9]' || true; echo searched";

pub fn trials() -> Vec<Trial> {
    let mut trials = agents::trials();
    trials.extend(trials! {
        "secrets":
        gh_and_git_work_within_their_limits ["openssl", "python3", "git", "gh"],
        a_route_gives_the_key_away_in_no_way ["openssl", "python3", "git", "curl"],
        sources_are_the_users_and_a_failure_stops_the_launch ["openssl", "python3", "git", "curl"],
    });
    trials
}

struct Service {
    scratch: Scratch,
    url: String,
    process: Child,
    _model: Server,
}

impl Service {
    fn start() -> Service {
        let scratch = repository();
        let model = Server::on_host(Content {
            model_command: Some(SEARCH.to_owned()),
            model_expect: TOLD.map(str::to_owned).into(),
            ..Content::default()
        })
        .unwrap();
        scratch.write("../service/service.py", include_str!("secrets/service.py"));
        let script = format!(
            "cd ~/service; key='-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'; exec 2> errors
            openssl req -x509 $key -keyout ca-key.pem -out ca.pem -subj /CN=authority; echo subjectAltName=IP:127.0.0.1 > names
            openssl req $key -keyout key.pem -subj /CN=service | openssl x509 -req -sha256 -CA ca.pem -CAkey ca-key.pem -set_serial 1 -extfile names > cert.pem
            : > requests.log; exec python3 service.py {KEY} {}", model.port
        );
        let mut process = sh(&scratch, &["-ec", &script])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let port = BufReader::new(process.stdout.take().unwrap())
            .lines()
            .next()
            .unwrap()
            .unwrap();
        Service {
            scratch,
            url: format!("https://127.0.0.1:{port}"),
            process,
            _model: model,
        }
    }

    /// Every base URL leads to the stand-in, so that no test can reach a real service.
    fn run(&self, flags: &[&str], variables: &[(&str, &str)]) -> Answer {
        let mut command = sbgen(&self.scratch, &[&["run"], flags].concat());
        command.env("SSL_CERT_FILE", self.scratch.home.join("service/ca.pem"));
        command.envs(
            [
                "ANTHROPIC_BASE_URL",
                "OPENAI_BASE_URL",
                "GOOGLE_GEMINI_BASE_URL",
                "KILO_API_URL",
                "FACTORY_API_BASE_URL",
            ]
            .map(|name| (name, &self.url)),
        );
        command.envs(
            [
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
                "PI_OFFLINE",
                "GH_NO_UPDATE_NOTIFIER",
            ]
            .map(|name| (name, "1")),
        );
        let answer = Answer::of(
            command
                .env("GH_TELEMETRY", "0")
                .envs(variables.iter().copied()),
        );
        assert!(
            !format!("{answer:?}").contains("decoy-real-key-0"),
            "{answer:?}"
        );
        answer
    }

    fn requests(&self) -> String {
        fs::read_to_string(self.scratch.home.join("service/requests.log")).unwrap()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = self.process.wait();
    }
}

/// The tools' own hosts, which their templates list.
const OFFLINE: [&str; 17] = [
    "--deny-domain=*.anthropic.com",
    "--deny-domain=*.openai.com",
    "--deny-domain=chatgpt.com",
    "--deny-domain=github.com",
    "--deny-domain=*.github.com",
    "--deny-domain=*.githubcopilot.com",
    "--deny-domain=*.githubusercontent.com",
    "--deny-domain=*.googleapis.com",
    "--deny-domain=*.aliyuncs.com",
    "--deny-domain=*.qwen.ai",
    "--deny-domain=opencode.ai",
    "--deny-domain=*.opencode.ai",
    "--deny-domain=models.dev",
    "--deny-domain=*.kilo.ai",
    "--deny-domain=*.cline.bot",
    "--deny-domain=*.factory.ai",
    "--deny-domain=*.workos.com",
];

fn gh_and_git_work_within_their_limits() {
    let service = Service::start();
    let setup = "git commit -q --allow-empty -m a; git clone -q --bare . ~/service/Me/app.git; git clone -q --bare . ~/service/Me/app-private.git
        git remote add origin git@github.com:Me/app.git; git commit -q --allow-empty -m b";
    assert!(
        sh(&service.scratch, &["-ec", setup])
            .status()
            .unwrap()
            .success()
    );
    service.scratch.write(
        "../.config/gh/config.yml",
        "version: \"1\"\nhttp_unix_socket:\naliases:\n    mine: pr list --json number\n",
    );
    let run = |settings: &str, script: &str| {
        let url = &service.url;
        let policy = format!(
            "[secret.GH_TOKEN]\nupstreams = {{ 'api.github.com' = '{url}/api', 'github.com' = '{url}/git' }}\n{settings}"
        );
        service
            .scratch
            .write("../.config/sbgen/policy.toml", policy);
        service.run(
            &[
                &["--auto", "-t", "gh"],
                &OFFLINE[..],
                &["sh", "-ec", script],
            ]
            .concat(),
            &[("GITHUB_TOKEN", KEY)],
        )
    };
    let reads = run(
        "",
        &format!("git fetch -q; gh mine; gh api 'repos/{{owner}}/{{repo}}' --jq .served; {SEARCH}"),
    );
    assert_eq!(
        reads.stdout, "[{\"number\":7}]\n/api/repos/Me/app\nsearched\n",
        "{reads:?}"
    );
    reads.assert_error(0, &["to read Me/app"]);

    // The upstream must not take a checked query for a form, and the copy of gh's settings must
    // not hold the token.
    let settings = "../.config/gh/config.yml";
    let own = fs::read_to_string(service.scratch.workspace.join(settings)).unwrap();
    service.scratch.write(settings, format!("{own}# {KEY}\n"));
    let query = "gh api graphql -H 'Connection: content-type' -f query='{ kept }' > /dev/null";
    assert_eq!(run("", &format!("{query}; {SEARCH}")).stdout, "searched\n");
    let requests = service.requests().to_lowercase();
    let query = requests.lines().find(|line| line.contains("{ kept }"));
    assert!(
        query
            .unwrap()
            .contains("'content-type': 'application/json'"),
        "{requests}"
    );

    let (push, issue) = (
        "git push -qu origin main",
        "gh api repos/me/app/issues -f title=a",
    );
    let never = [
        "gh api repos/me/app-private",
        "gh api user/repos",
        "gh api repos/me/app/keys -f key=a",
        "gh api repos/me/app/%2e%2e/other",
        "git ls-remote https://github.com/Me/app-private.git",
    ];
    let writes = [push, issue, "gh api graphql -f query='mutation { a }'"];
    let refused = (writes.iter().map(|script| ("", script)))
        .chain(never.iter().map(|script| ("write = true", script)));
    for (settings, script) in refused.chain([("graphql = false", &"gh mine")]) {
        let answer = run(settings, script);
        assert!(
            answer.status != 0 && format!("{answer:?}").contains("40"),
            "{script}: {answer:?}"
        );
    }
    for word in [
        "private",
        "user/repos",
        "keys",
        "other",
        "mutation",
        "issues",
        "POST /git/Me/app.git/git-receive-pack",
    ] {
        assert!(!service.requests().contains(word), "{word}");
    }
    let answer = run(
        "write = true",
        &format!("{push}; {issue} > /dev/null; git status -sb"),
    );
    assert_eq!(answer.stdout, "## main...origin/main\n", "{answer:?}");
}

fn a_route_gives_the_key_away_in_no_way() {
    let service = Service::start();
    let secrets = [
        "--secret",
        "ANTHROPIC_API_KEY",
        "--secret",
        "GEMINI_API_KEY=env:ANTHROPIC_API_KEY",
        "--secret",
        "OPENAI_API_KEY=env:ANTHROPIC_API_KEY",
    ];
    let script = r#"
        key="x-api-key: $ANTHROPIC_API_KEY"; url=$ANTHROPIC_BASE_URL; status() { curl -s -o /dev/null -w '%{http_code} ' "$@"; }
        status -H "$key" -H 'Host: other.invalid' -d "$ANTHROPIC_API_KEY" $url/a
        status -H "x-goog-api-key: $GEMINI_API_KEY" $GOOGLE_GEMINI_BASE_URL/a
        status -u "me:$OPENAI_API_KEY" $OPENAI_BASE_URL/a
        status -H "$key" $url/moved
        status $url/none; status -H "x-api-key: $GEMINI_API_KEY" $url/none; status -H "$key" $OPENAI_BASE_URL/none
        status -H "$key" -X TRACE $url/none
        status -H "$key" -H 'Connection: upgrade' -H 'Upgrade: websocket' $url/none
        status -H "$key" --path-as-is $url/../none
        status -H "$key" --noproxy '' -x ${url%/*} http://other.invalid/anthropic_base_url/none
        curl -sN -H "$key" $url/stream | { read first; : > seen; read second; echo $first $second; }"#;
    for network in [&[][..], &["--network", "open"]] {
        let _ = fs::remove_file(service.scratch.workspace.join("seen"));
        let answer = service.run(
            &[&secrets, network, &["sh", "-c", script]].concat(),
            &[("ANTHROPIC_API_KEY", KEY)],
        );
        assert_eq!(
            answer.stdout, "200 200 200 302 401 401 401 405 426 400 403 first second\n",
            "{answer:?}"
        );
    }
    let requests = service.requests();
    assert!(
        ["none", "elsewhere", "other.invalid"]
            .iter()
            .all(|word| !requests.contains(word)),
        "{requests}"
    );
    assert!(
        requests.lines().all(|line| line.matches(KEY).count() == 1),
        "{requests}"
    );

    let fetch = [
        "--secret",
        "ANTHROPIC_API_KEY",
        "sh",
        "-c",
        "curl -s -H \"x-api-key: $ANTHROPIC_API_KEY\" $ANTHROPIC_BASE_URL/a",
    ];
    let untrusted = service.run(
        &fetch,
        &[("ANTHROPIC_API_KEY", KEY), ("SSL_CERT_FILE", "/dev/null")],
    );
    assert!(untrusted.stdout.contains("certificate"), "{untrusted:?}");
    assert_eq!(service.requests(), requests);
}

fn sources_are_the_users_and_a_failure_stops_the_launch() {
    let service = Service::start();
    service
        .scratch
        .write("../key", format!("\u{feff}{KEY}\r\n"));
    service.scratch.write("../plain", KEY);
    service.scratch.write("planted", KEY);
    let own = format!(
        "[[route]]\nsecret = 'OWN'\nheader = 'x-api-key'\nupstream = '{}/base'\nbase_url = 'OWN_URL'",
        service.url
    );
    service.scratch.write("../own.toml", &own);
    let script =
        "touch ran; curl -s -H \"x-api-key: $OWN\" $OWN_URL/a; cat ~/key ~/plain 2> /dev/null";
    let run = |secret: &str| {
        service.run(
            &[
                "--policy",
                "../own.toml",
                "--read",
                "~/key",
                "--secret",
                secret,
                "sh",
                "-c",
                script,
            ],
            &[],
        )
    };
    for (secret, cause) in [
        ("OWN", "not set"),
        ("OWN=file:~/none", "cannot read"),
        ("OWN=file:planted", "can write"),
        ("OWN=command:false", "ended with"),
        ("OWN=command:true", "gave nothing"),
        ("OWN=command:cat own.toml", "one line"),
        ("OWN=command:no-such-program", "not found"),
        (&format!("OWN={KEY}"), "never a value"),
        ("OTHER", "no route"),
    ] {
        run(secret).assert_error(125, &[cause]);
    }
    assert!(!service.scratch.workspace.join("ran").exists());
    for secret in ["OWN=file:~/key", "OWN=command:cat plain"] {
        assert_eq!(run(secret).stdout, r#"{"served": "/base/a"}"#);
    }
    // The sandbox could point this directory of `PATH` elsewhere.
    let link = service.scratch.workspace.join("link");
    std::os::unix::fs::symlink("/usr/bin", &link).unwrap();
    let source = "OWN=command:/bin/sh -c 'case $PATH in */link:*) exit 1;; esac; echo value'";
    let flags = ["--policy", "../own.toml", "--secret", source, "true"];
    let path = format!("{}:/usr/bin:/bin", link.display());
    assert_eq!(service.run(&flags, &[("PATH", &path)]).status, 0);
    for text in [
        &own,
        "[secret.GH_TOKEN]\nwrite = true",
        "route_secrets = false",
    ] {
        service.scratch.write("sbgen.toml", text);
        service
            .run(&["--auto", "true"], &[])
            .assert_error(125, &["sbgen.toml:1:", "your own policy"]);
    }
}
