//! Variables and arguments that lead to what is outside the sandbox.

use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use libtest_mimic::Trial;

use crate::harness::{sbgen, sh, trials};
use crate::settings::run;
use crate::support::{Answer, Scratch};

pub fn trials() -> Vec<Trial> {
    trials! {
        "environment":
        the_runtime_directory_is_the_runs_own,
        what_is_granted_in_the_runtime_directory_is_found_there,
        a_service_in_the_runtime_directory_is_refused_until_it_is_granted ["python3"],
        a_shells_template_gives_a_runtime_directory_where_there_is_none,
        tmux_has_a_folder_of_its_own_unless_its_socket_is_granted,
        a_passed_variable_keeps_its_value_whatever_a_template_sets,
        direnv_leaves_no_encoded_copy_of_a_secret ["direnv", "bash", "python3"],
        mise_leaves_no_encoded_copy_of_a_secret ["mise", "bash", "python3"],
        gits_settings_in_variables_lose_only_their_passwords ["git"],
        gits_headers_in_variables_are_emptied ["git"],
        a_secret_in_gits_files_is_named_while_it_is_readable,
        a_secret_in_a_start_up_file_is_named_while_it_is_readable,
        bundlers_logins_are_dropped_and_its_settings_stay,
        a_closed_search_path_is_named_once_with_its_flag,
        a_descriptor_of_the_calling_shell_is_named,
        time_zones_are_found_where_the_variable_says,
    }
}

/// With `~/run` as the user's runtime directory.
fn in_session(scratch: &Scratch, flags: &[&str], script: &str) -> Answer {
    let directory = format!("{}/run", scratch.home.display());
    run(scratch, &[("XDG_RUNTIME_DIR", &directory)], flags, script)
}

fn the_runtime_directory_is_the_runs_own() {
    let scratch = Scratch::new();
    let outside = scratch.write("../run/tool/state", "DECOY");
    let script = r#"cd "$XDG_RUNTIME_DIR" && ls -ld . | cut -c 1-10 && ls -A &&
        mkdir tool && echo own >tool/state && cat tool/state"#;
    for _ in 0..2 {
        let answer = in_session(&scratch, &[], script);
        assert_eq!(answer.stdout, "drwx------\nown\n", "{answer:?}");
    }
    assert_eq!(std::fs::read_to_string(outside).unwrap(), "DECOY");
}

fn what_is_granted_in_the_runtime_directory_is_found_there() {
    let scratch = Scratch::new();
    scratch.write("../run/tool/state", "granted\n");
    scratch.write("../run/tool/other", "beside\n");
    let script = r#"cd "$XDG_RUNTIME_DIR"; cat tool/state tool/other"#;
    let shown = |flag| in_session(&scratch, &[flag], script).stdout;
    assert_eq!(shown("--read=~/run/tool/state"), "granted\n");
    assert_eq!(shown("--read=~/run/tool"), "granted\nbeside\n");

    let outside = format!("{}/run\n", scratch.home.display());
    for flag in ["--write=~/run", "--socket=~/run", "--env=XDG_RUNTIME_DIR"] {
        let answer = in_session(&scratch, &[flag], "echo $XDG_RUNTIME_DIR");
        assert_eq!(answer.stdout, outside, "{flag}");
    }
}

fn a_service_in_the_runtime_directory_is_refused_until_it_is_granted() {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.home.join("run")).unwrap();
    let bind = |name| UnixListener::bind(scratch.home.join("run").join(name)).unwrap();
    let _servers = ["wayland-1", "app"].map(bind);
    let connect = |name: &str, flags: &[&str]| {
        let code = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])";
        let script = format!(r#"python3 -c '{code}' "$XDG_RUNTIME_DIR/{name}""#);
        in_session(&scratch, &[&["--template=python"], flags].concat(), &script)
    };
    connect("wayland-1", &[]).assert_error(1, &["PermissionError"]);
    connect("app", &[]).assert_error(1, &["FileNotFoundError"]);
    for name in ["wayland-1", "app"] {
        connect(name, &[&format!("--socket=~/run/{name}")]).assert_error(0, &[]);
    }
}

fn a_shells_template_gives_a_runtime_directory_where_there_is_none() {
    let script = r#"ln -s a "${XDG_RUNTIME_DIR:?}/link""#;
    let args = ["run", "--template=zsh", "--", "sh", "-c", script];
    Answer::of(&mut sbgen(&Scratch::new(), &args)).assert_error(0, &[]);
}

fn tmux_has_a_folder_of_its_own_unless_its_socket_is_granted() {
    let scratch = Scratch::new();
    let outside = format!("{}/sockets", scratch.home.display());
    let is_own = |flag| {
        let (flags, script) = (["-tutilities", flag], "test $TMUX_TMPDIR = $TMPDIR");
        run(&scratch, &[("TMUX_TMPDIR", &outside)], &flags, script).status == 0
    };
    assert!(is_own("--socket=~/sockets/other"));
    assert!(!is_own("--socket=~/sockets/tmux-501/default"));
    assert!(!is_own("--socket=~/sockets"));
}

fn a_passed_variable_keeps_its_value_whatever_a_template_sets() {
    let scratch = Scratch::new();
    // The template sets the second only under a condition.
    for name in ["CCACHE_TEMPDIR", "TMUX_TMPDIR"] {
        let (flags, script) = (["-tutilities", "--env", name], format!("printenv {name}"));
        let passed = run(&scratch, &[(name, "mine")], &flags, &script);
        assert_eq!(passed.stdout, "mine\n", "{passed:?}");
        let unset = run(&scratch, &[], &flags, &script);
        assert!(unset.stdout.starts_with('/'), "{unset:?}");
    }
}

/// Prints the name of each variable that holds the decoy, as it is or compressed.
const FIND_DECOY: &str = "
import base64, contextlib, os, zlib
for name, value in os.environb.items():
    with contextlib.suppress(ValueError, zlib.error):
        value += zlib.decompress(base64.urlsafe_b64decode(value + b'=='))
    if b'DECOY' in value:
        print(name.decode())
";

/// `load` is a script that has a tool set `API_KEY` to the decoy, and `MODE` to `debug`.
#[track_caller]
fn assert_no_copy_gets_in(scratch: &Scratch, load: &str) {
    scratch.write("load.bash", format!("{load} && env -0"));
    let loaded = sh(scratch, &["-c", "bash load.bash"]).output().unwrap();
    let loaded = String::from_utf8(loaded.stdout).unwrap();
    let variables = Vec::from_iter(loaded.split('\0').filter_map(|one| one.split_once('=')));
    scratch.write("find.py", FIND_DECOY);

    let mut control = sh(scratch, &["-c", "python3 find.py"]);
    let holders = control.envs(variables.clone()).output().unwrap().stdout;
    assert!(String::from_utf8_lossy(&holders).contains("_DIFF"));
    let script = "python3 find.py; echo $MODE";
    let answer = run(scratch, &variables, &["--template=python"], script);
    assert_eq!(answer.stdout, "debug\n", "{answer:?}");
}

fn direnv_leaves_no_encoded_copy_of_a_secret() {
    let scratch = Scratch::new();
    scratch.write("../.envrc", "export API_KEY=DECOY MODE=debug");
    assert_no_copy_gets_in(&scratch, r#"direnv allow && eval "$(direnv export bash)""#);
}

fn mise_leaves_no_encoded_copy_of_a_secret() {
    let scratch = Scratch::new();
    let settings = "env = { API_KEY = 'DECOY', MODE = 'debug' }";
    scratch.write("../.config/mise/config.toml", settings);
    let load = r#"eval "$(MISE_OFFLINE=1 mise hook-env --shell bash)""#;
    assert_no_copy_gets_in(&scratch, load);
}

fn gits_settings_in_variables_lose_only_their_passwords() {
    let variables = [
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_CONFIG_KEY_0", "url.https://me:DECOY@a.test/.insteadOf"),
        ("GIT_CONFIG_VALUE_0", "https://me:DECOY@b.test/"),
    ];
    let script = "git config --get-regexp ^url";
    let answer = run(&Scratch::new(), &variables, &["--template=git"], script);
    let expected = "url.https://a.test/.insteadof https://b.test/\n";
    assert_eq!(answer.stdout, expected, "{answer:?}");
}

fn gits_headers_in_variables_are_emptied() {
    let variables = [
        ("GIT_CONFIG_COUNT", "2"),
        ("GIT_CONFIG_KEY_0", "http.https://a.test/.extraHeader"),
        ("GIT_CONFIG_VALUE_0", "Authorization: Bearer DECOY"),
        ("GIT_CONFIG_KEY_1", "user.name"),
        ("GIT_CONFIG_VALUE_1", "me"),
        ("GIT_CONFIG_PARAMETERS", "'http.extraheader'='Key: DECOY'"),
    ];
    let script = "env | grep DECOY; git config user.name";
    let answer = run(&Scratch::new(), &variables, &["--template=git"], script);
    assert_eq!(answer.stdout, "me\n", "{answer:?}");
}

fn a_secret_in_gits_files_is_named_while_it_is_readable() {
    let scratch = Scratch::new();
    let in_url = "[url \"https://me:DECOY@a.test/\"]\ninsteadOf = https://a.test/";
    scratch.write("../.gitconfig", "[include]\npath = local");
    scratch.write("../local", in_url);
    scratch.write(".git/config", "[http]\nextraHeader = Key: DECOY");
    scratch.write(".git/HEAD", "ref: refs/heads/main");
    let warnings = |flags: &[&str]| run(&scratch, &[], flags, "true").stderr;

    let both = warnings(&["--template=git"]);
    assert!(
        both.contains("/local, under git's key url.insteadof"),
        "{both}"
    );
    assert!(
        both.contains("/.git/config, under git's key http.extraheader"),
        "{both}"
    );
    assert!(!both.contains("DECOY"), "{both}");
    assert_eq!(warnings(&["--deny=.git/config"]), "");
    assert_eq!(
        warnings(&["--template=git", "--read=.git/config", "--read=~/local"]),
        ""
    );

    let no_secrets = "[remote \"a\"]\nurl = https://me@a.test/a\n[github]\ntoken = !pass show a\n\
        [alias]\nup = !git push https://me:$TOKEN@a.test/a";
    scratch.write(".git/config", no_secrets);
    assert_eq!(warnings(&[]), "");
}

fn a_secret_in_a_start_up_file_is_named_while_it_is_readable() {
    let scratch = Scratch::new();
    let file = scratch.write("../dotfiles/bashrc", "export A_TOKEN=DECOY-DECOY-DECOY");
    symlink(&file, scratch.home.join(".bashrc")).unwrap();
    let warnings = |flags: &[&str]| run(&scratch, &[], flags, "true").stderr;
    for flag in ["--template=bash", "--read=~"] {
        let (all, expected) = (warnings(&[flag]), "can read A_TOKEN in ");
        assert!(all.contains(expected) && !all.contains("DECOY"), "{all}");
    }
    for flag in ["--read=~/.bashrc", "--deny=~/.bashrc", "--env=A_TOKEN"] {
        let all = warnings(&["--template=bash", flag]);
        assert!(!all.contains("can read A_TOKEN"), "{all}");
    }
    assert_eq!(warnings(&[]), "");
}

fn bundlers_logins_are_dropped_and_its_settings_stay() {
    let variables = [
        ("BUNDLE_GEMS__A__TEST", "me:DECOY"),
        ("BUNDLE_MIRROR__ALL", "https://me:DECOY@a.test"),
    ];
    let answer = run(&Scratch::new(), &variables, &[], "env | grep ^BUNDLE");
    assert_eq!(answer.stdout, "BUNDLE_MIRROR__ALL=https://a.test\n");
}

fn a_closed_search_path_is_named_once_with_its_flag() {
    let scratch = Scratch::new();
    scratch.write("../my code/module.py", "");
    scratch.write("../.aws/plugins/module.py", "");
    let home = scratch.home.display();
    let list = format!("{home}/my code:{home}/.aws/plugins:{home}:{home}/absent:/usr/lib:src:");
    let said = |flags: &[&str]| {
        let answer = run(&scratch, &[("PYTHONPATH", &list)], flags, "true");
        let note = answer
            .stderr
            .lines()
            .find(|line| line.contains("PYTHONPATH"));
        note.and_then(|note| Some(note.split_once(", add ")?.1.to_owned()))
    };
    assert_eq!(said(&["--read=~/my code"]), None);
    assert_eq!(said(&[]), Some(format!("--read '{home}/my code'")));
    assert_eq!(said(&[]), None);
}

fn a_descriptor_of_the_calling_shell_is_named() {
    let scratch = Scratch::new();
    let is_named = |argument| {
        let answer = Answer::of(&mut sbgen(&scratch, &["run", "--", "true", argument]));
        answer.stderr.contains("only the standard streams")
    };
    for closed in ["/dev/fd/63", "--config=/proc/self/fd/11"] {
        assert!(is_named(closed), "{closed}");
    }
    for open in ["/dev/fd/0", "exec 3<notes; cat /dev/fd/3"] {
        assert!(!is_named(open), "{open}");
    }
}

fn time_zones_are_found_where_the_variable_says() {
    let scratch = Scratch::new();
    scratch.write("../zones/Mine", "a zone");
    let zones = format!("{}/zones", scratch.home.display());
    let answer = run(&scratch, &[("TZDIR", &zones)], &[], r#"cat "$TZDIR/Mine""#);
    assert_eq!(answer.stdout, "a zone", "{answer:?}");
}
