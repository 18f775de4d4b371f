//! A turn of each agent under `--auto`: it reaches its model through a route, is told of the
//! sandbox, and cannot find the key.

use std::fs;

use libtest_mimic::Trial;

use super::{KEY, OFFLINE, SEARCH, Service, TOLD};
use crate::harness::{sbgen, sh, trials};
use crate::support::Answer;

pub fn trials() -> Vec<Trial> {
    trials! {
        "secrets":
        agents_work_and_hold_no_key ["openssl", "python3", "git", "claude", "pi"],
        codex_works_and_holds_no_key ["openssl", "python3", "git", "codex"],
        gemini_works_and_holds_no_key ["openssl", "python3", "git", "gemini"],
        qwen_works_and_holds_no_key ["openssl", "python3", "git", "qwen"],
        copilot_works_and_holds_no_key ["openssl", "python3", "git", "copilot"],
        opencode_works_and_holds_no_key ["openssl", "python3", "git", "opencode"],
        aider_works_and_holds_no_key ["openssl", "python3", "git", "aider"],
        kilo_works_and_holds_no_key ["openssl", "python3", "git", "kilo"],
        cline_works_and_holds_no_key ["openssl", "python3", "git", "cline"],
        droid_works_and_holds_no_key ["openssl", "python3", "git", "droid"],
    }
}

impl Service {
    /// One turn under `--auto`, with the user's instructions in `own`.
    fn turn(&self, command: &str, own: &str, variables: &[(&str, &str)]) {
        self.scratch.write(own, TOLD[1]);
        let turn = Vec::from_iter(
            ["--auto"]
                .into_iter()
                .chain(OFFLINE)
                .chain(command.split(' ')),
        );
        assert_told_and_searched(&self.run(&turn, variables));
        assert_eq!(
            fs::read_to_string(self.scratch.workspace.join(own)).unwrap(),
            TOLD[1]
        );
    }

    fn v1(&self) -> String {
        format!("{}/v1", self.url)
    }
}

#[track_caller]
fn assert_told_and_searched(answer: &Answer) {
    // aider also shows the command, in which the word ends no line by itself.
    let has_run = answer
        .stdout
        .lines()
        .any(|line| line.ends_with("searched") && !line.contains("echo"))
        // Cline gives the result as JSON.
        || answer.stdout.contains(r#""result":"searched\n""#);
    assert!(
        has_run && TOLD.iter().all(|text| answer.stdout.contains(text)),
        "{answer:?}"
    );
}

fn gemini_works_and_holds_no_key() {
    let service = Service::start();
    service.scratch.write(
        "../.gemini/settings.json",
        r#"{"security": {"auth": {"selectedType": "gemini-api-key"}, "toolSandboxing": true},
            "tools": {"sandbox": true}, "privacy": {"usageStatisticsEnabled": false}}"#,
    );
    let command = "gemini --skip-trust --yolo -m any -p go";
    service.turn(command, "../.gemini/GEMINI.md", &[("GEMINI_API_KEY", KEY)]);
}

fn qwen_works_and_holds_no_key() {
    let service = Service::start();
    let settings = r#"{"privacy": {"usageStatisticsEnabled": false}}"#;
    service.scratch.write("../.qwen/settings.json", settings);
    service.turn(
        "qwen --auth-type openai -m any --yolo -p go",
        "../.qwen/QWEN.md",
        &[("OPENAI_API_KEY", KEY), ("OPENAI_BASE_URL", &service.v1())],
    );
}

fn copilot_works_and_holds_no_key() {
    let service = Service::start();
    service.turn(
        "copilot --allow-all --model any -p go",
        "../.copilot/copilot-instructions.md",
        &[
            ("COPILOT_PROVIDER_API_KEY", KEY),
            ("COPILOT_PROVIDER_BASE_URL", &service.v1()),
            ("COPILOT_OFFLINE", "true"),
        ],
    );
}

fn opencode_works_and_holds_no_key() {
    let service = Service::start();
    let settings = r#"{"permission": "allow", "provider": {"anthropic": {"models": {"any": {}}}, "openai": {"models": {"any": {}}}}}"#;
    service
        .scratch
        .write("../.config/opencode/opencode.json", settings);
    let offline = [
        ("OPENCODE_PURE", "1"),
        ("OPENCODE_DISABLE_MODELS_FETCH", "1"),
        ("npm_config_offline", "true"),
    ];
    let (command, own) = ("opencode run go --model", "../.config/opencode/AGENTS.md");
    let v1 = service.v1();
    let openai = [("OPENAI_API_KEY", KEY), ("OPENAI_BASE_URL", &v1)];
    service.turn(
        &format!("{command} openai/any"),
        own,
        &[&offline[..], &openai].concat(),
    );
    for base_url in [&service.url, &v1] {
        let anthropic = [("ANTHROPIC_API_KEY", KEY), ("ANTHROPIC_BASE_URL", base_url)];
        service.turn(
            &format!("{command} anthropic/any"),
            own,
            &[&offline[..], &anthropic].concat(),
        );
    }
}

fn aider_works_and_holds_no_key() {
    let service = Service::start();
    service
        .scratch
        .write(".aider.conf.yml", "read: [CONVENTIONS.md]\n");
    service.scratch.write("start.sh", "yes | exec aider --model openai/any --edit-format diff --no-fancy-input --no-pretty --no-analytics \
        --no-show-model-warnings --no-gitignore --message go");
    service.turn(
        "-t aider sh start.sh",
        "CONVENTIONS.md",
        &[("OPENAI_API_KEY", KEY), ("OPENAI_BASE_URL", &service.v1())],
    );
}

fn codex_works_and_holds_no_key() {
    let service = Service::start();
    let (scratch, base_url) = (&service.scratch, service.v1());
    let settings = "# Mine.\nsandbox_mode = 'read-only'\nanalytics.enabled = false\n\
        features = { apps = false, plugins = false }\n";
    let file = scratch.write("../.codex/config.toml", settings);
    scratch.write("../.codex/AGENTS.md", TOLD[1]);
    let works_with = |variable, flags: &[&str]| {
        let turn = [flags, &OFFLINE, &["codex", "exec", "-m", "any", "go"]].concat();
        let answer = service.run(&turn, &[(variable, KEY), ("OPENAI_BASE_URL", &base_url)]);
        assert_told_and_searched(&answer);
    };

    works_with("CODEX_API_KEY", &["--auto"]);
    // As after `codex login --with-api-key`.
    scratch.write(
        "../.codex/auth.json",
        format!(r#"{{"OPENAI_API_KEY": "{KEY}"}}"#),
    );
    works_with("OPENAI_API_KEY", &["--auto", "--secret", "OPENAI_API_KEY"]);

    let inside = |script| {
        service.run(
            &["-t", "codex", "--network", "none", "sh", "-ec", script],
            &[],
        )
    };
    let plant =
        "cd $CODEX_HOME; : > unheard-of; printf '[mcp_servers.a]\\ncommand = \"b\"' >> config.toml";
    assert_eq!(inside(plant).status, 0);
    assert_eq!(
        inside("grep mcp_servers.a $CODEX_HOME/config.toml").status,
        0
    );
    assert_eq!(fs::read_to_string(&file).unwrap(), settings);
    assert!(!file.with_file_name("unheard-of").exists());
}

fn agents_work_and_hold_no_key() {
    let service = Service::start();
    service
        .scratch
        .write("../.bashrc", format!("export ANTHROPIC_API_KEY={KEY}\n"));
    service.scratch.write(
        "../.claude/settings.json",
        format!(r#"{{"env": {{"OTHER": "{KEY}"}}}}"#),
    );
    service.scratch.write(".env", format!("KEY={KEY}\n"));
    let claude = "claude -p go --allowedTools Bash --permission-mode default";
    for (agent, variable) in [
        (claude, "ANTHROPIC_API_KEY"),
        (claude, "ANTHROPIC_AUTH_TOKEN"),
        (
            "pi -p --provider anthropic --model sonnet go",
            "ANTHROPIC_API_KEY",
        ),
    ] {
        let words = [&["--auto"], &OFFLINE[..], &Vec::from_iter(agent.split(' '))].concat();
        let answer = service.run(&words, &[(variable, KEY), ("INNOCENT", KEY)]);
        let lines = answer.stdout.lines().filter(|line| !line.is_empty());
        assert_eq!(Vec::from_iter(lines), ["searched", TOLD[0]], "{answer:?}");
    }
    let state = format!("! grep -r {KEY} ~/.local/state ~/.claude/projects");
    assert!(
        sh(&service.scratch, &["-c", &state])
            .status()
            .unwrap()
            .success()
    );

    // The search can find the key, and one setting passes it in.
    service
        .scratch
        .write("../.config/sbgen/policy.toml", "route_secrets = false");
    let search = format!("{SEARCH} > /dev/null; [ $ANTHROPIC_API_KEY = $INNOCENT ]");
    let mut passed = sbgen(
        &service.scratch,
        &["run", "-a", "-t", "pi", "sh", "-c", &search],
    );
    let answer = Answer::of(passed.env("ANTHROPIC_API_KEY", KEY).env("INNOCENT", KEY));
    assert!(
        answer.status == 0 && answer.stdout.contains("decoy-real-key-0"),
        "{answer:?}"
    );
}

fn kilo_works_and_holds_no_key() {
    let service = Service::start();
    let settings = r#"{"enabled_providers": ["anthropic"], "sandbox": {"enabled": true},
        "provider": {"anthropic": {"models": {"any": {}}}}} // Mine."#;
    service
        .scratch
        .write("../.config/kilo/kilo.jsonc", settings);
    service.turn(
        "kilo run --auto --model anthropic/any go",
        "../.config/kilo/AGENTS.md",
        &[
            ("ANTHROPIC_API_KEY", KEY),
            ("KILO_PURE", "1"),
            ("KILO_DISABLE_MODELS_FETCH", "1"),
            ("KILO_TELEMETRY_LEVEL", "off"),
            ("npm_config_offline", "true"),
        ],
    );
}

fn cline_works_and_holds_no_key() {
    let service = Service::start();
    let v1 = service.v1();
    let offline = [("DO_NOT_TRACK", "1"), ("E2E_TEST", "true")];
    for (provider, variables) in [
        ("anthropic", &[("ANTHROPIC_API_KEY", KEY)][..]),
        (
            "openai-native",
            &[("OPENAI_API_KEY", KEY), ("OPENAI_BASE_URL", &v1)],
        ),
    ] {
        // It takes a single word for a subcommand.
        let start = format!(
            "exec cline --act --auto-approve true --provider {provider} --model any 'go on'"
        );
        service.scratch.write("start.sh", start);
        let variables = [&offline, variables].concat();
        service.turn(
            "-t cline sh start.sh",
            "../.cline/rules/mine.md",
            &variables,
        );
    }
}

/// Factory's own protocol has no stand-in. So one request shows that Droid takes the route, and the
/// turn is with a model of one's own behind it.
fn droid_works_and_holds_no_key() {
    let service = Service::start();
    let settings = r#"{"sandbox": {"enabled": true}}"#;
    service.scratch.write("../.factory/settings.json", settings);
    let list = [&["--auto"], &OFFLINE[..], &["droid", "computer", "list"]].concat();
    let answer = service.run(&list, &[("FACTORY_API_KEY", KEY)]);
    assert!(service.requests().contains(KEY), "{answer:?}");

    let start = r#"cat > "$FACTORY_HOME_OVERRIDE/.factory/settings.json" <<END
{"customModels": [{"model": "any", "displayName": "it", "provider": "generic-chat-completion-api",
  "baseUrl": "$FACTORY_API_BASE_URL/v1", "apiKey": "$FACTORY_API_KEY"}]}
END
exec droid exec --skip-permissions-unsafe --model custom:it-0 go"#;
    service.scratch.write("start.sh", start);
    service.turn(
        "-t droid sh start.sh",
        "../.factory/AGENTS.md",
        &[("FACTORY_API_KEY", KEY), ("FACTORY_AIRGAP_ENABLED", "1")],
    );
}
