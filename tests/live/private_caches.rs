//! Private caches last between runs, and a project still works where it was installed outside.

use std::fs;

use libtest_mimic::Trial;
use sbgen::Os;
use sbgen::internals::policy::builtin::TEMPLATES;

use crate::auto::{AUTO, repository, run};
use crate::harness::{inside, outside, succeeds, trials};
use crate::support::Scratch;

const GEMSPEC: &str = "Gem::Specification.new('answer', '1.0') { |it|
    it.files = ['lib/answer.rb']; it.summary = 'it'; it.author = 'it' }";

pub fn trials() -> Vec<Trial> {
    let mut trials = trials! {
        "private_caches":
        builds_use_private_caches_that_last ["git", "go", "npm", "cargo", "cc", "uv", "pnpm", "bun"],
        a_temporary_cache_lasts_and_is_the_workspaces_own,
        tools_keep_their_temporary_caches_under_auto ["git", "npm", "go", "golangci-lint", "black", "ruff"],
        yarn_4_runs_what_it_installed_outside ["git", "yarn", "yarn-4", "node"],
        yarn_4_keeps_a_projects_own_cache ["git", "yarn", "yarn-4", "node"],
        only_yarn_1_gets_a_private_cache_folder ["git", "yarn", "node"],
        pnpm_adds_a_package_after_the_fix_from_why ["git", "pnpm", "pnpm-10", "node"],
        bundler_uses_the_gems_that_were_installed_outside ["git", "ruby", "gem", "bundle"],
        bundler_installs_a_gem_from_git_again_inside ["git", "ruby", "bundle"],
        cargo_keeps_both_builds_with_the_flag_from_the_warning ["git", "cargo", "cc"],
    };
    // Only Linux has most of these warnings. How the tools install files on macOS is not measured.
    if Os::HOST == Os::Linux {
        trials.extend(trials! {
            "private_caches":
            the_command_from_the_warning_ends_hard_links_to_the_users_cache ["git", "pnpm", "node", "bun", "uv", "python3"],
            conda_environments_lose_their_hard_links_as_the_warning_says ["git", "pixi", "conda", "mamba", "python3"],
        });
    }
    trials
}

/// A project that depends on `answer`. It and `more` are tarballs in the project, so no registry is asked.
fn node_project() -> Scratch {
    let scratch = repository();
    scratch.write(
        "package.json",
        r#"{"name": "demo", "dependencies": {"answer": "file:./answer.tgz"},
            "scripts": {"test": "node -p \"require('answer')\""}}"#,
    );
    // Nothing listens there.
    scratch.write(
        "../.npmrc",
        "registry=http://127.0.0.1:9\nupdate-notifier=false\n",
    );
    scratch.write("../.config/pnpm/config.yaml", "updateNotifier: false\n");
    scratch.write("../.yarnrc.yml", "enableTelemetry: false\n");
    let pack = r#"mkdir package
        for name in answer more; do
            echo '{"name": "'$name'", "version": "1.0.0"}' >package/package.json
            echo 'module.exports = 6 * 7' >package/index.js
            COPYFILE_DISABLE=1 tar -czf $name.tgz package
        done
        rm -r package"#;
    outside(&scratch, pack);
    scratch
}

/// What `script` prints under `--auto`. It must succeed.
fn printed(scratch: &Scratch, script: &str) -> String {
    succeeds(scratch, AUTO, script).stdout
}

/// The command in the last pair of backquotes.
fn last_quoted(line: &str) -> &str {
    let command = line.rsplit('`').nth(1).filter(|text| !text.is_empty());
    command.unwrap_or_else(|| panic!("no command in {line:?}"))
}

fn builds_use_private_caches_that_last() {
    let scratch = repository();
    scratch.write("go/go.mod", "module m\ngo 1.19\n");
    scratch.write("go/m.go", "package main\nfunc main() {}\n");
    scratch.write(
        "Cargo.toml",
        "[package]\nname = 'a'\nversion = '0.1.0'\nedition = '2021'\n",
    );
    scratch.write("src/lib.rs", "");
    scratch.write("../.cargo/config.toml", "[alias]\nmine = ['check', '-q']\n");
    scratch.write("web/package.json", r#"{"name": "a", "version": "1.0.0"}"#);
    for file in ["uv.lock", "bun.lock", "pnpm-lock.yaml"] {
        scratch.write(file, "");
    }
    scratch.write("../.npmrc", "cache=~/shared\nstore-dir=~/shared\n");
    let script = "set -e; cargo mine; (cd go; go build .); cd web; npm pack --offline > /dev/null 2>&1
        for cache in $CARGO_HOME/registry $(go env GOCACHE GOMODCACHE) $(npm config get cache) $(uv cache dir) $(bun pm cache) $(pnpm store path)
        do mkdir -p $cache; echo x >> $cache/runs; echo $cache $(wc -l < $cache/runs); done";
    for runs in ["1", "2"] {
        let answer = run(&scratch, &["run", "--auto", "sh", "-c", script]);
        assert_eq!(
            (answer.status, answer.stdout.lines().count()),
            (0, 7),
            "{answer:?}"
        );
        for line in answer.stdout.lines() {
            assert!(
                line.contains("/.cache/sbgen/") && line.ends_with(runs),
                "{line}"
            );
        }
    }
    for shared in ["shared", "go", ".npm", ".cache/go-build", ".cargo/registry"] {
        assert!(!scratch.home.join(shared).exists(), "{shared}");
    }
    assert!(run(&scratch, &["doctor"]).stdout.contains("MiB in "));
}

fn a_temporary_cache_lasts_and_is_the_workspaces_own() {
    let scratch = Scratch::new();
    scratch.write("../policy.toml", "format = 2\ntemp_caches = ['tool']");
    scratch.write("../other/kept", "");
    let count = |workspace: &str| {
        // The link that a command leaves is not followed, at exit or in the next run.
        let script =
            r#"cd "$TMPDIR"; echo x >>tool/runs; grep -c x tool/runs; rm tool; ln -s ~/other tool"#;
        let policy = "--policy=../policy.toml";
        run(
            &scratch,
            &["run", policy, "--workspace", workspace, "sh", "-ec", script],
        )
        .stdout
    };
    assert_eq!([".", ".", "../other"].map(count), ["1\n", "2\n", "1\n"]);
    assert_eq!(outside(&scratch, "ls ~/other"), "kept\n");
}

fn tools_keep_their_temporary_caches_under_auto() {
    let scratch = node_project();
    scratch.write("go.mod", "module m\ngo 1.19\n");
    scratch.write("m.go", "package main\n\nfunc main() {}\n");
    scratch.write("requirements.txt", "");
    scratch.write("a.py", "answer = 42\n");
    printed(
        &scratch,
        "npm --version; golangci-lint run; black -q a.py; ruff check a.py",
    );

    let filled = r#"cd "$TMPDIR"
        for cache in node-compile-cache golangci-lint black ruff; do
            test -z "$(find $cache/ -type f 2>/dev/null)" || echo $cache
        done"#;
    assert_eq!(
        printed(&scratch, filled),
        "node-compile-cache\ngolangci-lint\nblack\nruff\n"
    );
    let by_hand = run(
        &scratch,
        &["run", "-tnode", "-tgo", "-tpython", "sh", "-ec", filled],
    );
    assert_eq!((by_hand.status, &*by_hand.stdout), (0, ""), "{by_hand:?}");
}

fn yarn_4_runs_what_it_installed_outside() {
    let scratch = node_project();
    outside(
        &scratch,
        "touch yarn.lock; yarn-4 install; ls ~/.yarn/berry/cache/answer-*",
    );
    let script = "yarn-4 test; touch ~/.yarn/berry/cache/planted.zip || echo read-only";
    assert_eq!(printed(&scratch, script), "42\nread-only\n");
}

fn yarn_4_keeps_a_projects_own_cache() {
    let scratch = node_project();
    scratch.write(".yarnrc.yml", "enableGlobalCache: false\n");
    outside(&scratch, "touch yarn.lock; yarn-4 install");
    let loader = || fs::read_to_string(scratch.workspace.join(".pnp.cjs")).unwrap();
    let before = loader();
    printed(&scratch, "yarn-4 install");
    assert!(loader() == before, ".pnp.cjs has changed");
    printed(
        &scratch,
        "yarn-4 add more@file:./more.tgz; ls .yarn/cache/more-*",
    );
}

fn only_yarn_1_gets_a_private_cache_folder() {
    let scratch = node_project();
    let folder = |flags: &[&str]| {
        let command = ["printenv", "YARN_CACHE_FOLDER"];
        run(&scratch, &[&["run", "--auto"], flags, &command].concat()).stdout
    };
    scratch.write("yarn.lock", "# yarn lockfile v1\n");
    assert!(folder(&[]).contains("/.cache/sbgen/"));
    scratch.write("yarn.lock", "__metadata:\n  version: 8\n");
    assert_eq!(folder(&[]), "");
    assert_eq!(folder(&["--env", "YARN_CACHE_FOLDER=mine"]), "mine\n");
}

fn pnpm_adds_a_package_after_the_fix_from_why() {
    for pnpm in ["pnpm-10", "pnpm"] {
        let scratch = node_project();
        outside(&scratch, &format!("{pnpm} install --offline"));
        let sbgen = |verb, arguments: &str| {
            let mut words = vec![verb, "--auto", "--", pnpm, "--offline"];
            words.extend(arguments.split(' '));
            run(&scratch, &words)
        };
        let report = sbgen("why", "add ./more.tgz").stdout;
        let fix = report.lines().find(|line| line.starts_with("Fix:"));
        let fix = last_quoted(fix.unwrap_or_else(|| panic!("{report}")));
        for arguments in [fix.strip_prefix("pnpm ").unwrap(), "add ./more.tgz"] {
            let answer = sbgen("run", arguments);
            assert_eq!(answer.status, 0, "{answer:?}");
        }
    }
}

fn bundler_uses_the_gems_that_were_installed_outside() {
    for (settings, option) in [("", "--user-install"), ("export GEM_HOME=~/gems", "")] {
        let scratch = repository();
        scratch.write("lib/answer.rb", "ANSWER = 6 * 7");
        scratch.write("specification", GEMSPEC);
        // Nothing listens there.
        scratch.write("Gemfile", "source 'http://127.0.0.1:9'\ngem 'answer'");
        let script = format!(
            "{settings}
            {{ gem build specification; gem install --local -N {option} answer-1.0.gem; bundle lock --local; }} >&2
            $SBGEN run --auto bundle exec ruby -e 'require %(answer); p ANSWER'"
        );
        assert_eq!(outside(&scratch, &script), "42\n");
    }
}

fn bundler_installs_a_gem_from_git_again_inside() {
    let scratch = repository();
    scratch.write("answer/lib/answer.rb", "ANSWER = 6 * 7");
    scratch.write("answer/answer.gemspec", GEMSPEC);
    let script = r#"export GEM_HOME=~/gems
        (cd answer; git init -q; git add .; git commit -qm first)
        echo "source 'http://127.0.0.1:9'; gem 'answer', git: '$PWD/answer'" >Gemfile
        { bundle install; $SBGEN run --auto bundle install --redownload; } >&2
        for side in "$SBGEN run --auto" ''; do $side bundle exec ruby -e 'require %(answer); p ANSWER'; done"#;
    assert_eq!(outside(&scratch, script), "42\n42\n");
}

fn cargo_keeps_both_builds_with_the_flag_from_the_warning() {
    let scratch = repository();
    let project = r#"cargo new -q --lib dependency; cd dependency; git init -q; git add .; git commit -qm first; cd ..
        cargo init -q --name demo; echo "dependency.git = 'file://$PWD/dependency'" >>Cargo.toml
        cargo build -q"#;
    outside(&scratch, project);
    let warning = inside(&scratch, AUTO, "true").stderr;
    let variable = warning.rsplit('\'').nth(1).expect("a warning");
    let rebuilds_outside = |flags: &[&str]| {
        let built = run(
            &scratch,
            &[&["run", "--auto"], flags, &["cargo", "build"]].concat(),
        );
        assert_eq!(built.status, 0, "{built:?}");
        outside(&scratch, "cargo build 2>&1").contains("Compiling dependency")
    };
    assert!(!rebuilds_outside(&["--env", variable]));
    assert!(rebuilds_outside(&[]), "the warning is out of date");
}

fn the_command_from_the_warning_ends_hard_links_to_the_users_cache() {
    let wheel = r#"rm package.json; mkdir answer-1.dist-info; touch answer.py answer-1.dist-info/RECORD
        printf 'Metadata-Version: 2.1\nName: answer\nVersion: 1\n' >answer-1.dist-info/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' >answer-1.dist-info/WHEEL
        python3 -m zipfile -c answer-1-py3-none-any.whl answer.py answer-1.dist-info
        uv init -q --bare; uv add -q --offline ./answer-1-py3-none-any.whl"#;
    for (install, file) in [
        ("pnpm install --offline", "node_modules/answer/index.js"),
        ("bun install", "node_modules/answer/index.js"),
        (wheel, ".venv/lib/*/site-packages/answer.py"),
    ] {
        let scratch = node_project();
        outside(&scratch, install);
        ends_hard_links(&scratch, file, |warning| last_quoted(warning).to_owned());
    }
}

fn conda_environments_lose_their_hard_links_as_the_warning_says() {
    let scratch = conda_project();
    outside(
        &scratch,
        "pixi init --channel file://$PWD/channel; pixi add answer",
    );
    let file = ".pixi/envs/default/bin/answer";
    ends_hard_links(&scratch, file, |warning| last_quoted(warning).to_owned());

    for conda in ["conda", "mamba"] {
        let scratch = conda_project();
        scratch.write("environment.yml", "");
        let create = format!(
            "{conda} create -qy -p ./env --override-channels -c file://$PWD/channel answer"
        );
        outside(&scratch, &create);
        ends_hard_links(&scratch, "env/bin/answer", |warning| {
            assert!(warning.contains("make it again inside"), "{warning}");
            format!("rm -r env; {create}")
        });
    }
}

/// With the channel of conda's probe in it, so that no other is asked.
fn conda_project() -> Scratch {
    let scratch = repository();
    let template = TEMPLATES.iter().find(|one| one.name == "conda").unwrap();
    let template: toml::Table = template.text.parse().unwrap();
    let script = template["probe"][0]["files"]["channel.py"].as_str();
    scratch.write("channel.py", script.unwrap());
    outside(&scratch, "python3 channel.py channel");
    scratch
}

/// `file` is linked from the user's cache until the script that `remedy` makes of the launch's warning has run.
fn ends_hard_links(scratch: &Scratch, file: &str, remedy: impl Fn(&str) -> String) {
    let links =
        format!("find ~ -name project -prune -o -name sbgen -prune -o -samefile {file} -print");
    let can_clone = format!("! cp --reflink=always {file} ~/clone || echo yes");
    if outside(scratch, &can_clone).is_empty() {
        assert_ne!(outside(scratch, &links), "", "the warning is out of date");
    }
    let warning = inside(scratch, AUTO, "true").stderr;
    printed(scratch, &remedy(&warning));
    assert_eq!(outside(scratch, &links), "", "{warning}");
}
