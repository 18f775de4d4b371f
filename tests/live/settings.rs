//! Tools' settings, handed over without their secrets.

use std::os::unix::fs::symlink;

use libtest_mimic::Trial;

use crate::harness::{outside, sbgen, trials};
use crate::support::{Answer, Scratch};

const NPMRC: &str =
    "ignore-scripts=true\n//a.test/:_authToken=DECOY\n//b.test/:_authToken=${NPM_TOKEN}\n";
const SHOW_NPMRC: &str = r#"cat "${npm_config_userconfig:-$HOME/.npmrc}""#;

pub fn trials() -> Vec<Trial> {
    trials! {
        "settings":
        a_copy_is_read_only_and_the_original_is_closed,
        a_tox_file_above_is_withheld_if_it_sets_variables,
        the_users_grant_deny_or_variable_decides,
        a_file_as_people_save_it_gives_the_same_or_a_warning,
        a_link_that_a_run_could_have_left_is_not_copied,
        an_index_in_a_variable_loses_only_its_password,
        a_file_that_cannot_be_copied_is_withheld_with_a_warning,
        node_says_nothing_of_the_proxy ["node"],
        npm_keeps_its_logs_apart_from_those_with_a_token ["npm"],
        an_active_environment_is_read_only ["python3"],
        a_closed_hugging_face_token_seems_absent,
    }
}

/// `sh -c SCRIPT` in the sandbox, with `variables` in sbgen's environment.
pub fn run(scratch: &Scratch, variables: &[(&str, &str)], flags: &[&str], script: &str) -> Answer {
    let mut command = sbgen(
        scratch,
        &[&["run"], flags, &["--", "sh", "-c", script]].concat(),
    );
    Answer::of(command.envs(variables.iter().copied()))
}

fn a_tox_file_above_is_withheld_if_it_sets_variables() {
    let scratch = Scratch::new();
    for (key, is_shown) in [("deps", true), ("setenv", false), ("set_env", false)] {
        scratch.write("../tox.ini", format!("[testenv]\n{key} =\n  A = DECOY\n"));
        let answer = run(&scratch, &[], &["--template=python"], "cat ../tox.ini");
        assert_eq!(answer.stdout.contains("DECOY"), is_shown, "{answer:?}");
    }
}

fn a_copy_is_read_only_and_the_original_is_closed() {
    let scratch = Scratch::new();
    scratch.write("../.npmrc", NPMRC);
    let script = format!(r#"echo a=b >>"$npm_config_userconfig"; cat ~/.npmrc; {SHOW_NPMRC}"#);
    let answer = run(&scratch, &[], &["--template=node"], &script);
    assert_eq!(answer.stdout, "ignore-scripts=true\n", "{answer:?}");
}

fn the_users_grant_deny_or_variable_decides() {
    let scratch = Scratch::new();
    scratch.write("../.npmrc", NPMRC);
    let shown = |flag| {
        run(
            &scratch,
            &[("NPM_TOKEN", "a")],
            &["--template=node", flag],
            SHOW_NPMRC,
        )
        .stdout
    };
    assert_eq!(shown("--read=~/.npmrc"), NPMRC);
    assert_eq!(shown("--deny=~/.npmrc"), "");
    assert_eq!(
        shown("--env=NPM_TOKEN"),
        "ignore-scripts=true\n//b.test/:_authToken=${NPM_TOKEN}\n"
    );
}

fn a_file_as_people_save_it_gives_the_same_or_a_warning() {
    let scratch = Scratch::new();
    let shown = |bytes: Vec<u8>| {
        scratch.write("../.npmrc", bytes);
        run(&scratch, &[], &["--template=node"], SHOW_NPMRC)
    };
    let windows = format!(
        "\u{feff}{}",
        NPMRC.replace('\n', "\r\n").replace('=', " = ")
    );
    assert_eq!(shown(windows.into()).stdout, "ignore-scripts=true\n");

    let utf16 = format!("\u{feff}{NPMRC}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let answer = shown(utf16);
    assert!(
        answer.stdout.is_empty() && answer.stderr.contains("save it as UTF-8"),
        "{answer:?}"
    );
}

fn a_link_that_a_run_could_have_left_is_not_copied() {
    let scratch = Scratch::new();
    let private = scratch.write("../private", "[a]\nb = DECOY\nurl = https://me:word@a.test");
    let link = scratch.workspace.join("pip.conf");
    symlink(private, &link).unwrap();
    let variables = [("PIP_CONFIG_FILE", link.to_str().unwrap())];
    let answer = run(
        &scratch,
        &variables,
        &["--template=python"],
        r#"echo started; cat "$PIP_CONFIG_FILE""#,
    );
    assert_eq!(answer.stdout, "started\n", "{answer:?}");
}

fn an_index_in_a_variable_loses_only_its_password() {
    let variables = [
        ("PIP_INDEX_URL", "https://me:DECOY@a.test/simple"),
        ("GOPROXY", "https://DECOY@b.test,direct"),
    ];
    let flags = ["--template=python", "--template=go"];
    let answer = run(
        &Scratch::new(),
        &variables,
        &flags,
        "echo $PIP_INDEX_URL $GOPROXY",
    );
    assert_eq!(
        answer.stdout,
        "https://a.test/simple https://b.test,direct\n"
    );
}

fn a_file_that_cannot_be_copied_is_withheld_with_a_warning() {
    let scratch = Scratch::new();
    scratch.write(
        "../.bunfig.toml",
        "[install.registry]\nurl = 'https://a.test'\ntoken = 'DECOY'",
    );
    let answer = run(&scratch, &[], &["--template=bun"], "cat ~/.bunfig.toml");
    answer.assert_error(
        1,
        &["install.registry.token in it holds a secret", "--read"],
    );
    assert!(!format!("{answer:?}").contains("DECOY"));
}

fn node_says_nothing_of_the_proxy() {
    let variables = [("NODE_OPTIONS", "--title=mine")];
    let flags = ["--template=node", "--domain=a.invalid"];
    let answer = run(&Scratch::new(), &variables, &flags, "node -p process.title");
    assert_eq!((&*answer.stdout, &*answer.stderr), ("mine\n", ""));
}

fn npm_keeps_its_logs_apart_from_those_with_a_token() {
    let scratch = Scratch::new();
    let login = "npm config set --no-update-notifier //a.test/:_authToken=DECOY";
    let search = "grep -rhs DECOY ~/.npm";
    assert!(outside(&scratch, &format!("{login}; {search}")).contains("DECOY"));
    let script = format!("{search}; npm run --no-update-notifier absent; cat ~/.npm/*/*.log");
    let answer = run(&scratch, &[], &["--template=node"], &script);
    assert!(answer.stdout.contains("npm run absent"), "{answer:?}");
    assert!(!answer.stdout.contains("DECOY"), "{answer:?}");
}

fn an_active_environment_is_read_only() {
    let scratch = Scratch::new();
    let module = scratch.write("../envs/a/lib/module.py", "print('imported')");
    let environment = module.ancestors().nth(2).unwrap().to_str().unwrap();
    for (name, template) in [("VIRTUAL_ENV", "python"), ("UV_PROJECT_ENVIRONMENT", "uv")] {
        let script = format!("python3 ${name}/lib/module.py && ! touch ${name}/lib/new.py");
        let flags = ["--template", template];
        let answer = run(&scratch, &[(name, environment)], &flags, &script);
        assert_eq!(
            (&*answer.stdout, answer.status),
            ("imported\n", 0),
            "{answer:?}"
        );
    }
}

fn a_closed_hugging_face_token_seems_absent() {
    let scratch = Scratch::new();
    scratch.write("../.cache/huggingface/token", "DECOY");
    let script = r#"cat "${HF_TOKEN_PATH:-$HOME/.cache/huggingface/token}""#;
    let with = |flag| run(&scratch, &[], &["--template=python", flag], script);
    with("--write=~/.cache/huggingface").assert_error(1, &["No such file"]);
    assert_eq!(with("--read=~/.cache/huggingface/token").stdout, "DECOY");
}
