//! The shipped Seatbelt driver, against stand-ins for Apple's programs.
//!
//! This binary plays each, by the name that it is called under. The stand-ins follow what others
//! have reported from Macs, so these tests prove the driver's logic and nothing about macOS.

mod evidence;
mod failures;
mod mac;
mod signals;
mod stand_ins;
#[path = "../support/mod.rs"]
mod support;
mod xcrun;

use std::path::PathBuf;
use std::process::ExitCode;

/// A trial for each function, under the function's name.
macro_rules! trials {
    ($($(#[$condition:meta])* $test:ident),* $(,)?) => {
        pub fn trials() -> Vec<libtest_mimic::Trial> {
            vec![$($(#[$condition])* libtest_mimic::Trial::test(stringify!($test), || {
                $test();
                Ok(())
            })),*]
        }
    };
}
use trials;

fn main() -> ExitCode {
    let called_as = PathBuf::from(std::env::args_os().next().unwrap());
    let machine = || called_as.parent().unwrap();
    match called_as.file_name().unwrap().to_str() {
        Some("sandbox-exec") => stand_ins::sandbox_exec(machine()),
        Some("log") => stand_ins::log(machine()),
        Some("xcode-select") => stand_ins::xcode_select(machine()),
        Some("xcrun") => stand_ins::xcrun(machine()),
        Some("launcher") => signals::launcher(machine()),
        _ => {
            let trials = [
                evidence::trials(),
                failures::trials(),
                signals::trials(),
                xcrun::trials(),
            ];
            let arguments = libtest_mimic::Arguments::from_args();
            libtest_mimic::run(&arguments, trials.into_iter().flatten().collect()).exit_code()
        }
    }
}
