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
    under_policy(scratch, "programs = ['tool']", search_path)
}

fn under_policy(scratch: &Scratch, policy: &str, search_path: &[&str]) -> Rendered {
    scratch.write("p.toml", policy);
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
fn a_wrapper_is_followed_unless_the_sandbox_can_write_it() {
    let scratch = Scratch::new();
    let wrapper = "#!/bin/sh\nexec \"$HOME/sdk/bin/real\" ~/token \"$@\"";
    install(&scratch, "bin/tool", wrapper);
    install(&scratch, "sdk/bin/real", "");
    install(&scratch, "token", "");
    let [real, token] = ["sdk/lib/a", "token"].map(|path| in_home(&scratch, &[path]));
    let profile = with_tool(&scratch, &["bin"]);
    profile.allows("file-read-data", &real);
    profile.denies("file-read-data", &token);
    under_policy(&scratch, "programs = ['tool']\nwrite = ['~/bin']", &["bin"])
        .denies("file-read-data", &real);
}

#[test]
fn one_of_the_other_programs_that_the_sandbox_can_write_chooses_no_interpreter() {
    let scratch = Scratch::new();
    install(&scratch, "writable/tool", "#!/usr/bin/env deploy");
    install(&scratch, "bin/deploy", "#!/bin/sh\nTOKEN=decoy");
    let policy = "format = 2\nother_programs = ['tool']\nwrite = ['~/writable']";
    under_policy(&scratch, policy, &["writable", "bin"])
        .denies("file-read-data", &in_home(&scratch, &["bin/deploy"]));
}

#[test]
fn pixis_trampoline_is_followed_to_its_one_environment() {
    let scratch = Scratch::new();
    let files = [".pixi/envs/tool/bin/tool", ".pixi/envs/other/bin/other"];
    for file in files.iter().chain(&[".pixi/bin/tool"]) {
        install(&scratch, file, "");
    }
    let files = in_home(&scratch, &files);
    let configuration = serde_json::json!({"exe": files[0]}).to_string();
    scratch.write(
        "../.pixi/bin/trampoline_configuration/tool.json",
        configuration,
    );
    let profile = with_tool(&scratch, &[".pixi/bin"]);
    profile.allows("file-read-data", &files[..1]);
    profile.denies("file-read-data", &files[1..]);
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
fn a_programs_name_may_start_with_the_home_or_a_variable() {
    let scratch = Scratch::new();
    install(&scratch, "tool/bin/tool", "");
    let program = in_home(&scratch, &["tool/bin/tool"]);
    for key in ["programs", "other_programs"] {
        let naming = |name| under_policy(&scratch, &format!("format = 2\n{key} = ['{name}']"), &[]);
        naming("~/tool/bin/tool").allows("file-read-data", &program);
        naming("${HOME}/tool/bin/tool").allows("file-read-data", &program);
        naming("${UNSET}/tool/bin/tool").denies("file-read-data", &program);
    }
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

#[test]
fn a_programs_own_home_is_not_its_install() {
    for root in [".tool", ".local/share/tool"] {
        let scratch = Scratch::new();
        let below = |names: &[&str]| {
            let paths = names.iter().map(|name| scratch.home.join(root).join(name));
            Vec::from_iter(paths.map(|path| scratch.write(path, "").display().to_string()))
        };
        let (parts, state) = (
            below(&["lib/a", "share/b"]),
            below(&["credentials.json", "sessions/a"]),
        );
        install(&scratch, &format!("{root}/bin/tool"), "");
        let profile = with_tool(&scratch, &[&format!("{root}/bin")]);
        profile.allows("file-read-data", &parts);
        profile.denies("file-read-data", &state);
    }
}

#[test]
fn a_linter_in_an_environment_of_its_own_comes_with_its_template() {
    let scratch = Scratch::new();
    install(&scratch, ".local/pipx/venvs/black/bin/black", "");
    install(&scratch, ".local/pipx/venvs/black/lib/black.py", "");
    link(
        &scratch,
        ".local/bin/black",
        ".local/pipx/venvs/black/bin/black",
    );
    let module = in_home(&scratch, &[".local/pipx/venvs/black/lib/black.py"]);
    let under = |policy| under_policy(&scratch, policy, &[".local/bin"]);
    under("extends = ['python']").allows("file-read-data", &module);
    under("extends = ['node']").denies("file-read-data", &module);
}

#[test]
fn an_everyday_command_does_not_open_the_folder_that_it_is_kept_in() {
    let scratch = Scratch::new();
    let (open, closed) = (
        ["Sync/bin/rg", "env/bin/fd", "env/lib/a"],
        [
            "Sync/bin/backup",
            "Sync/pkg/mod/a",
            "Sync/diary",
            "env/notes",
        ],
    );
    for path in open.iter().chain(&closed) {
        install(&scratch, path, "");
    }
    let profile = under_policy(
        &scratch,
        "extends = ['utilities']",
        &["Sync/bin", "env/bin"],
    );
    profile.allows("file-read-data", &in_home(&scratch, &open));
    profile.denies("file-read-data", &in_home(&scratch, &closed));
}

/// A 64-bit Mach-O file with these run paths and libraries.
fn mach_o(run_paths: &[&str], libraries: &[&str]) -> Vec<u8> {
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let command = |kind: u32, text: &str| {
        let size = (24 + text.len() + 1).next_multiple_of(8);
        let mut bytes = [&words(&[kind, size as u32, 24, 0, 0, 0]), text.as_bytes()].concat();
        bytes.resize(size, 0);
        bytes
    };
    let run_paths = run_paths.iter().map(|path| command(0x8000_001c, path));
    let commands = Vec::from_iter(run_paths.chain(libraries.iter().map(|path| command(0xc, path))));
    let (count, size) = (commands.len() as u32, commands.concat().len() as u32);
    [
        words(&[0xfeed_facf, 0x0100_000c, 0, 2, count, size, 0, 0]),
        commands.concat(),
    ]
    .concat()
}

#[test]
fn a_mach_o_file_is_followed_to_its_libraries_and_to_nothing_else() {
    let scratch = Scratch::new();
    let at = |path: &str| scratch.home.join(path).display().to_string();
    let named = ["@rpath/a.dylib", &at("diary"), &at("project/own.dylib")];
    let thin = mach_o(&["@executable_path/../none", "@loader_path/../sdk"], &named);
    let header = [0xcafe_babe, 1, 0x0100_000c, 0, 32, thin.len() as u32, 0, 0];
    install(&scratch, "bin/tool", "");
    scratch.write(
        at("bin/tool"),
        [header.map(u32::to_be_bytes).as_flattened(), &thin].concat(),
    );
    scratch.write(at("sdk/a.1.dylib"), mach_o(&[], &["@rpath/b.dylib"]));
    link(&scratch, "sdk/a.dylib", "sdk/a.1.dylib");
    scratch.write(
        at("project/own.dylib"),
        mach_o(&[], &["@rpath/other.dylib"]),
    );
    scratch.write(at("diary"), "decoy");
    for library in ["sdk/b.dylib", "sdk/other.dylib"] {
        scratch.write(at(library), mach_o(&[], &[]));
    }

    let profile = with_tool(&scratch, &["bin"]);

    profile.allows("file-read-data", &[at("sdk/a.1.dylib"), at("sdk/b.dylib")]);
    profile.allows("file-read-metadata", &[at("sdk/a.dylib")]);
    profile.denies("file-read-data", &[at("diary"), at("sdk/other.dylib")]);
}
