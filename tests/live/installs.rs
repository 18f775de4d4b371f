//! Programs and temporary files that lie outside every grant.

use libtest_mimic::Trial;

use crate::harness::{sbgen, sh, trials};
use crate::support::{Answer, Scratch};

pub fn trials() -> Vec<Trial> {
    trials!("installs": a_program_gets_its_libraries_and_not_its_home ["cc"], only_new_closes_what_was_there)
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
