//! Programs and temporary files that lie outside every grant.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use libtest_mimic::Trial;

use crate::harness::{sbgen, sh, trials};
use crate::settings::run;
use crate::support::{Answer, Scratch};

pub fn trials() -> Vec<Trial> {
    trials! {
        "installs":
        a_program_gets_its_libraries_and_not_its_home ["cc"],
        only_the_users_own_git_settings_choose_programs ["git"],
        only_new_closes_what_was_there,
    }
}

fn a_program_gets_its_libraries_and_not_its_home() {
    let scratch = Scratch::new();
    scratch.write("lib.c", "int answer(void) { return 0; }");
    scratch.write("main.c", "#include <stdio.h>\nint answer(void);\nint main(int n, char **v) { return answer() + !fopen(v[1], \"r\"); }");
    let secret = scratch
        .write("../.tool/login", "decoy")
        .display()
        .to_string();
    let build = "mkdir ~/sdk ~/.tool/bin && cc -shared -fPIC lib.c -o ~/sdk/libanswer.so &&
        cc main.c -L ~/sdk -lanswer -Wl,-rpath,$HOME/sdk -o ~/.tool/bin/tool";
    assert!(sh(&scratch, &["-c", build]).status().unwrap().success());
    let tool = scratch.home.join(".tool/bin/tool").display().to_string();
    let run = |file: &str| Answer::of(&mut sbgen(&scratch, &["run", "--", &tool, file]));

    run("main.c").assert_error(0, &["install of tool", "~/.tool/bin", "~/sdk/libanswer.so"]);
    let second = run(&secret);
    assert_eq!((second.status, second.stderr.as_str()), (1, ""));
}

fn only_the_users_own_git_settings_choose_programs() {
    let scratch = Scratch::new();
    let names = ["pager", "piped", "my filter", "variable", "helper", "local"];
    let paths = names.map(|name| {
        let script = scratch.write(format!("../bin/{name}"), format!("#!/bin/sh\necho {name}"));
        fs::set_permissions(&script, Permissions::from_mode(0o755)).unwrap();
        format!("~/'bin/{name}'")
    });
    let settings = "[core]\npager = A=1 pager --dark | piped -R\n[credential]\nhelper = ~/bin/helper\n\
        [filter \"a\"]\nclean = ~/'bin/my filter' %f";
    scratch.write("../.gitconfig", settings);
    scratch.write(".git/HEAD", "ref: refs/heads/main");
    scratch.write(".git/config", "[core]\npager = ~/bin/local");
    let search_path = format!("{}/bin:/usr/bin:/bin", scratch.home.display());
    let variables = [("PATH", &*search_path), ("GIT_PAGER", "variable -R")];
    let answer = run(&scratch, &variables, &["--template=git"], &paths.join(";"));
    assert_eq!(
        answer.stdout, "pager\npiped\nmy filter\nvariable\n",
        "{answer:?}"
    );
}

fn only_new_closes_what_was_there() {
    let scratch = Scratch::new();
    scratch.write("../common/tmp.old/a", "decoy");
    scratch.write("../common/tmp.given/a", "given");
    let policy = "format = 2\nwrite = [{ path = '~/common', glob = 'tmp.*', only_new = true }]";
    scratch.write("p.toml", policy);
    let flags = ["run", "--policy", "p.toml", "--read", "~/common/tmp.given"];
    let mut command = sbgen(&scratch, &flags);
    let answer =
        Answer::of(command.args(["sh", "-c", "cat ~/common/tmp.given/a ~/common/tmp.old/a"]));
    assert_eq!((answer.status, answer.stdout.as_str()), (1, "given"));
}
