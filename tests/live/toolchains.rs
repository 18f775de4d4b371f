//! What a toolchain's probe cannot show, since it takes a second run or another version.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use libtest_mimic::Trial;
use sbgen::Os;

use crate::auto::{repository, run};
use crate::harness::{find, outside, sbgen, search_path, sh, trials};
use crate::settings;
use crate::support::{Answer, Scratch};

/// Nothing listens there. It keeps pnpm from asking its default registry.
const NO_REGISTRY: [(&str, &str); 2] = [
    ("npm_config_registry", "http://127.0.0.1:9"),
    ("pnpm_config_registry", "http://127.0.0.1:9"),
];

pub fn trials() -> Vec<Trial> {
    let mut trials = trials! {
        "toolchains":
        yarn_4_passes_the_probe ["yarn-4", "node", "git"],
        pnpm_10_passes_the_probe ["pnpm-10", "node", "git"],
        pnpm_10_starts_the_version_that_the_project_names ["pnpm-10", "node"],
        what_pnpm_installed_globally_runs_with_its_dependencies ["pnpm-10", "pnpm", "node"],
        a_login_is_handed_over_only_when_its_file_is_named,
        the_jvm_gets_its_options_beside_the_users ["java"],
        deno_warns_of_the_settings_that_it_cannot_get,
        composer_starts_with_logins_and_no_settings ["composer"],
    };
    // On a Mac no daemon starts inside.
    if Os::HOST == Os::Linux {
        trials.extend(trials!("toolchains": gradle_daemons_stay_on_their_side ["gradle", "git"]));
    }
    trials
}

/// A `PATH` on which `name` is the program that is installed as `name-major`.
fn path_with(scratch: &Scratch, name: &str, major: u8) -> String {
    let bin = scratch.home.join("bin");
    fs::create_dir(&bin).unwrap();
    symlink(find(&format!("{name}-{major}")).unwrap(), bin.join(name)).unwrap();
    format!("{}:{}", bin.display(), search_path().display())
}

fn assert_probe_passes(name: &str, major: u8) {
    let scratch = Scratch::new();
    let mut command = sbgen(&scratch, &["measure", "--format=json", "--tool", name]);
    command.env("PATH", path_with(&scratch, name, major));
    let tool = Answer::of(&mut command).json()["tools"][0].take();
    let version = tool["version"].as_str().unwrap();
    assert!(
        tool["status"] == "pass" && version.starts_with(&format!("{major}.")),
        "{tool:#}"
    );
}

fn yarn_4_passes_the_probe() {
    assert_probe_passes("yarn", 4);
}

fn pnpm_10_passes_the_probe() {
    assert_probe_passes("pnpm", 10);
}

fn pnpm_10_starts_the_version_that_the_project_names() {
    let scratch = Scratch::new();
    scratch.write("package.json", r#"{"packageManager": "pnpm@9.0.0"}"#);
    let installed = "../pnpm/.tools/pnpm/9.0.0/bin/pnpm";
    let installed = scratch.write(installed, "#!/bin/sh\necho the named version ran");
    fs::set_permissions(installed, Permissions::from_mode(0o755)).unwrap();
    let (path, home) = (path_with(&scratch, "pnpm", 10), scratch.home.join("pnpm"));
    let variables = [
        ("PATH", &*path),
        ("PNPM_HOME", home.to_str().unwrap()),
        NO_REGISTRY[0],
    ];
    let answer = settings::run(&scratch, &variables, &["--template=pnpm"], "pnpm list");
    assert_eq!(answer.stdout, "the named version ran\n", "{answer:?}");
}

fn what_pnpm_installed_globally_runs_with_its_dependencies() {
    let install = r#"mkdir -p ~/source/package && cd ~/source
        echo '{"name": "answer", "version": "1.0.0"}' >package/package.json
        echo 'module.exports = 6 * 7' >package/index.js
        tar -czf answer.tgz package
        echo '{"name": "tool", "version": "1.0.0", "bin": "index.js",
            "dependencies": {"answer": "file:'"$PWD"'/answer.tgz"}}' >package/package.json
        printf '#!/usr/bin/env node\nconsole.log(require("answer"))' >package/index.js
        tar -czf tool.tgz package
        "$0" add --global --offline --config.block-exotic-subdeps=false "$PWD/tool.tgz""#;
    for pnpm in ["pnpm-10", "pnpm"] {
        let scratch = Scratch::new();
        let home = format!("{}/.local/share/pnpm", scratch.home.display());
        let path = format!("{home}:{home}/bin:{}", search_path().display());
        let variables = [("PNPM_HOME", &*home), ("PATH", &path)];
        let mut outside = sh(&scratch, &["-ec", install, pnpm]);
        let installed = outside.envs(variables).envs(NO_REGISTRY).output().unwrap();
        assert!(installed.status.success(), "{installed:?}");
        let answer = Answer::of(sbgen(&scratch, &["run", "tool"]).envs(variables));
        assert_eq!(answer.stdout, "42\n", "{answer:?}");
    }
}

fn a_login_is_handed_over_only_when_its_file_is_named() {
    let cases = [
        (
            "gradle",
            ".gradle/gradle.properties",
            "$GRADLE_USER_HOME/gradle.properties",
            "kept=1\npassword=DECOY\n",
        ),
        (
            "dotnet",
            ".nuget/NuGet/NuGet.Config",
            "$DOTNET_CLI_HOME/.nuget/NuGet/NuGet.Config",
            "<kept><apikeys>DECOY</apikeys></kept>",
        ),
    ];
    for (template, file, inside, text) in cases {
        let scratch = Scratch::new();
        let original = scratch.write(format!("../{file}"), text);
        let (script, named) = (format!("cat {inside}"), format!("--read=~/{file}"));
        let shown = |flags: &[&str]| {
            run(
                &scratch,
                &[&["run", "-t", template], flags, &["sh", "-c", &script]].concat(),
            )
            .stdout
        };
        assert_eq!(shown(&[&named]), text);
        let copy = shown(&[]);
        assert!(copy.contains("kept") && !copy.contains("DECOY"), "{copy}");
        assert_eq!(fs::read_to_string(original).unwrap(), text);
    }
}

fn the_jvm_gets_its_options_beside_the_users() {
    let scratch = Scratch::new();
    let home = scratch.home.join("a b");
    fs::create_dir(&home).unwrap();
    let mut command = sbgen(
        &scratch,
        &[
            "run",
            "-t",
            "java",
            "java",
            "-XshowSettings:properties",
            "-version",
        ],
    );
    let answer = Answer::of(
        command
            .env("HOME", &home)
            .env("JAVA_TOOL_OPTIONS", "-Dmine=1"),
    );
    for line in ["mine = 1\n", &format!("user.home = {}\n", home.display())] {
        assert!(answer.stderr.contains(line), "{answer:?}");
    }
}

fn deno_warns_of_the_settings_that_it_cannot_get() {
    let scratch = Scratch::new();
    let warns = |flags: &[&str]| {
        let answer = run(
            &scratch,
            &[&["run", "-v", "-t", "deno"], flags, &["true"]].concat(),
        );
        answer.stderr.contains("Deno reads no copy")
    };
    assert!(!warns(&[]));
    scratch.write("../.npmrc", "registry=https://a.invalid\n");
    assert!(warns(&[]) && !warns(&["--read=~/.npmrc"]));
}

/// Only a daemon outside can read the decoy. The machine's loopback is open to the second run, so
/// that nothing but the private home keeps it from that daemon.
fn gradle_daemons_stay_on_their_side() {
    let scratch = repository();
    scratch.write("../decoy", "");
    scratch.write(
        "settings.gradle",
        "try { file('../decoy').text; println 'outside' } catch (e) { println 'inside' }",
    );
    scratch.write(
        "../.gradle/gradle.properties",
        "org.gradle.jvmargs=-XX:TieredStopAtLevel=1\norg.gradle.daemon.idletimeout=60000\n",
    );
    let printed = outside(
        &scratch,
        "export GRADLE_USER_HOME=~/.gradle; trap 'gradle --stop > /dev/null' EXIT
        build='gradle --quiet --offline projects'
        $build | head -n 1
        $SBGEN run -t gradle --connect any sh -c \"$build | head -n 1; touch built; while ! test -e done; do sleep 0.1; done\" &
        while ! test -e built && kill -0 $!; do sleep 0.1; done
        $build | head -n 1; touch done; wait",
    );
    assert_eq!(printed, "outside\ninside\noutside\n");
}

fn composer_starts_with_logins_and_no_settings() {
    for folder in [".composer", ".config/composer"] {
        let scratch = Scratch::new();
        let logins = r#"{"bearer": {"example.invalid": "DECOY"}}"#;
        scratch.write(format!("../{folder}/auth.json"), logins);
        scratch.write("composer.json", "{}");
        let answer = run(
            &scratch,
            &["run", "-tphp", "composer", "-n", "config", "--list"],
        );
        assert!(
            answer.status == 0 && !answer.stdout.contains("DECOY"),
            "{answer:?}"
        );
    }
}
