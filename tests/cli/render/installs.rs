//! Tools installed outside the baseline.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use sbgen::Os;

use super::Rendered;
use crate::support::{Answer, Scratch};

fn install(scratch: &Scratch, path: &str, text: &str) {
    let file = scratch.write(scratch.home.join(path), text);
    fs::set_permissions(file, Permissions::from_mode(0o755)).unwrap();
}

fn link(scratch: &Scratch, path: &str, to: &str) {
    let path = scratch.home.join(path);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    symlink(scratch.home.join(to), path).unwrap();
}

fn in_home(scratch: &Scratch, paths: &[&str]) -> Vec<String> {
    paths
        .iter()
        .map(|path| format!("{}/{path}", scratch.home.display()))
        .collect()
}

/// The profile for `programs = ["tool"]`, with these directories of the home on `PATH`.
fn with_tool(scratch: &Scratch, search_path: &[&str]) -> Rendered {
    scratch.write("p.toml", "programs = ['tool']");
    let mut command = scratch.command(&[
        "render",
        "--os",
        &Os::HOST.to_string(),
        "--policy",
        "p.toml",
    ]);
    Rendered::of(
        Answer::of(command.env("PATH", in_home(scratch, search_path).join(":"))),
        Os::HOST,
    )
}

#[test]
fn a_tool_is_followed_through_its_symlink_and_its_interpreter() {
    let scratch = Scratch::new();
    install(
        &scratch,
        ".npm-global/lib/node_modules/tool/cli.js",
        "#!/usr/bin/env -S runtime --flag\n",
    );
    link(
        &scratch,
        ".local/bin/tool",
        ".npm-global/lib/node_modules/tool/cli.js",
    );
    install(&scratch, ".nvm/versions/v22/bin/runtime", "");

    let profile = with_tool(&scratch, &[".local/bin", ".nvm/versions/v22/bin"]);

    profile.allows(
        "file-read-data",
        &in_home(
            &scratch,
            &[
                ".npm-global/lib/node_modules/dep/a.js",
                ".nvm/versions/v22/lib/a",
            ],
        ),
    );
    profile.allows(
        "file-read-metadata",
        &in_home(&scratch, &[".local/bin/tool", ".local/bin/other"]),
    );
    profile.denies(
        "file-read-data",
        &in_home(&scratch, &["", ".local/bin/other", ".npm-global/etc/npmrc"]),
    );
    profile.denies(
        "file-write-data",
        &in_home(&scratch, &[".nvm/versions/v22/bin/runtime"]),
    );
}

#[test]
fn a_shared_directory_is_never_an_install_root() {
    for (directory, neighbour) in [
        ("bin", "diary"),
        (".local/bin", ".local/share/a"),
        ("Downloads", "Downloads/a"),
        ("repo/bin", "repo/a"),
    ] {
        let scratch = Scratch::new();
        scratch.write(scratch.home.join("repo/.git/HEAD"), "");
        install(&scratch, &format!("{directory}/tool"), "");
        let profile = with_tool(&scratch, &[directory]);
        profile.allows(
            "file-read-data",
            &in_home(&scratch, &[&format!("{directory}/tool")]),
        );
        profile.denies("file-read-data", &in_home(&scratch, &[neighbour]));
    }
}

#[test]
fn a_tool_in_the_workspace_cannot_point_at_more() {
    for planted_link in [true, false] {
        let scratch = Scratch::new();
        install(&scratch, "private/bin/run", "");
        if planted_link {
            link(&scratch, "project/bin/tool", "private/bin/run");
        } else {
            install(
                &scratch,
                "project/bin/tool",
                &format!("#!{}/private/bin/run\n", scratch.home.display()),
            );
        }
        with_tool(&scratch, &["project/bin"])
            .denies("file-read-data", &in_home(&scratch, &["private/a"]));
    }
}
