//! Whose failure it was: the launcher's, the loader's or the command's.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;
use std::time::Duration;

use sbgen::internals::sandbox::{Backend, Exit, Io, Launch, LaunchError, Service};

use crate::mac::{AGES, Mac, Quirks, assert_mentions};

crate::trials![
    the_command_gets_its_arguments_environment_and_directory,
    a_profile_longer_than_any_command_line_is_passed_in_a_private_file,
    #[cfg(target_os = "linux")]
    loader_variables_are_set_again_inside,
    services_start_on_their_own_listeners,
    a_commands_own_status_stays_its_own_and_it_runs_once,
    a_profile_that_does_not_compile_is_named,
    nesting_is_named,
    a_refused_exec_is_named_with_or_without_its_message,
    a_program_that_could_never_run_is_refused,
    the_loaders_abort_is_named,
    a_missing_launcher_runs_nothing,
    the_time_limit_ends_the_whole_tree,
];

fn plain_mac() -> Mac {
    Mac::new(Quirks::default())
}

/// Why `command` does not start when its profile ends with `rules`.
fn error_under(mac: &Mac, rules: &str, io: Io, command: &str) -> LaunchError {
    let mut launch = Launch {
        io,
        ..mac.launch(&[command])
    };
    launch.profile += rules;
    mac.driver().run(launch).unwrap_err()
}

fn script(mac: &Mac, text: &str, mode: u32) -> String {
    let path = mac.root.join(format!("script-{mode:o}"));
    // By another process: a file that a forked copy of this one has open could not be executed.
    let write = [
        "/bin/sh",
        "-c",
        r#"printf %s "$1" >"$0""#,
        path.to_str().unwrap(),
        text,
    ];
    assert_eq!(mac.run(&write).exit, Exit::Code(0));
    fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
    path.to_str().unwrap().to_owned()
}

fn the_command_gets_its_arguments_environment_and_directory() {
    let mac = plain_mac();
    let echo = r#"echo "$1|$2|$GIVEN|${HOME-unset}|$(pwd -P)""#;
    let mut launch = mac.launch(&["/bin/sh", "-c", echo, "sh", "-p", "a 'b'"]);
    launch.env.insert("GIVEN".into(), "yes".into());
    let said = mac.driver().run(launch).unwrap().stdout;
    let expected = format!("-p|a 'b'|yes|unset|{}\n", mac.root.display());
    assert_eq!(String::from_utf8(said).unwrap(), expected);
}

/// On a Mac the system strips them again on the way into any program that this could run.
#[cfg(target_os = "linux")]
fn loader_variables_are_set_again_inside() {
    let mac = plain_mac();
    let mut launch = mac.launch(&["/usr/bin/printenv", "DYLD_LIBRARY_PATH"]);
    launch.env.insert("DYLD_LIBRARY_PATH".into(), "/a b".into());
    assert_eq!(mac.driver().run(launch).unwrap().stdout, b"/a b\n");
}

fn a_profile_longer_than_any_command_line_is_passed_in_a_private_file() {
    let mac = plain_mac();
    let mut launch = mac.launch(&["/usr/bin/true"]);
    launch.profile += &"\n; padding".repeat(120_000);
    let file = launch.private_dir.as_ref().unwrap().join("profile.sb");
    assert_eq!(mac.driver().run(launch).unwrap().exit, Exit::Code(0));
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o400);
}

fn services_start_on_their_own_listeners() {
    let mac = plain_mac();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let (report, started) = mpsc::channel();
    let start = Box::new(move |given: TcpListener| {
        report.send(given.local_addr()?).unwrap();
        Ok(())
    });
    let services = vec![Service { listener, start }];
    mac.driver()
        .run(Launch {
            services,
            ..mac.launch(&["/usr/bin/true"])
        })
        .unwrap();
    assert_eq!(started.try_recv(), Ok(address));
}

fn a_commands_own_status_stays_its_own_and_it_runs_once() {
    let endings = [
        (
            "echo 'sandbox-exec: syntax error' >&2; exit 65",
            Exit::Code(65),
        ),
        (
            "echo 'sandbox-exec: sandbox_apply: Operation not permitted' >&2; exit 71",
            Exit::Code(71),
        ),
        ("ulimit -c 0; kill -ABRT $$", Exit::Signal(libc::SIGABRT)),
    ];
    for (ending, exit) in endings {
        let mac = plain_mac();
        let outcome = mac.run(&["/bin/sh", "-c", &format!("echo ran >>runs; {ending}")]);
        assert_eq!(outcome.exit, exit);
        assert_eq!(fs::read(mac.root.join("runs")).unwrap(), b"ran\n");
    }
}

fn a_profile_that_does_not_compile_is_named() {
    let error = error_under(&plain_mac(), "(allow file-raed*)", Io::Capture, "/bin/sh");
    assert!(matches!(error, LaunchError::Profile(_)), "{error}");
    assert_mentions(&error.to_string(), "file-raed*");
}

fn nesting_is_named() {
    let mac = Mac::new(Quirks {
        nested: true,
        ..Quirks::default()
    });
    let error = error_under(&mac, "", Io::Capture, "/bin/sh");
    assert!(matches!(error, LaunchError::Nested(_)), "{error}");
    assert!(mac.driver().check_not_nested().is_err());
    assert!(plain_mac().driver().check_not_nested().is_ok());
}

fn a_refused_exec_is_named_with_or_without_its_message() {
    let mac = plain_mac();
    let no_interpreter = script(&mac, "#!/absent/sh -e\n", 0o755);
    let terminal = Io::Terminal {
        input: String::new(),
    };
    for io in [Io::Capture, terminal, Io::Inherit] {
        let denied = error_under(&mac, "(deny process-exec)", io.clone(), "/bin/sh");
        assert!(
            matches!(denied, LaunchError::CannotExecute { .. }),
            "{denied}"
        );
        assert_mentions(&denied.to_string(), "the profile denies process-exec");
        assert_mentions(
            &error_under(&mac, "", io, &no_interpreter).to_string(),
            "/absent/sh",
        );
    }
    let broken = script(&mac, "#!/dev/null\n", 0o700);
    assert_mentions(
        &error_under(&mac, "", Io::Capture, &broken).to_string(),
        "Permission denied",
    );
}

fn a_program_that_could_never_run_is_refused() {
    let mac = plain_mac();
    let error = |program: &str| error_under(&mac, "", Io::Capture, program).to_string();
    assert_mentions(&error("/absent"), "command not found");
    assert_mentions(&error("/usr"), "a directory");
    assert_mentions(&error(&script(&mac, "", 0o644)), "Permission denied");
    assert_mentions(&error(&script(&mac, "", 0o4755)), "setuid");
}

fn the_loaders_abort_is_named() {
    let rule = r#"(deny file-read-data (literal "/"))"#;
    let error = error_under(&plain_mac(), rule, Io::Capture, "/bin/sh");
    assert_mentions(&error.to_string(), "the loader aborts");
}

fn a_missing_launcher_runs_nothing() {
    let mac = plain_mac();
    fs::remove_file(mac.root.join("sandbox-exec")).unwrap();
    let error = error_under(&mac, "", Io::Capture, "/bin/sh");
    assert!(matches!(error, LaunchError::Unenforceable(_)), "{error}");
    assert_mentions(&error.to_string(), "sandbox-exec");
}

fn the_time_limit_ends_the_whole_tree() {
    let mac = plain_mac();
    let forever = format!("sleep {0} & sleep {0}", 2 * AGES.as_secs());
    let time_limit = Some(Duration::from_millis(300));
    let launch = Launch {
        time_limit,
        ..mac.launch(&["/bin/sh", "-c", &forever])
    };
    assert_eq!(mac.driver().run(launch).unwrap().exit, Exit::TimedOut);
}
