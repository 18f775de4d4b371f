//! Real tools under the real kernel. The same tests serve macOS and Linux.

mod docs;
mod escapes;
mod harness;
mod kernel_model;
mod launcher;
mod learn;
mod network;
#[path = "../support/mod.rs"]
mod support;
mod tools;
mod why;
mod workday;

fn main() -> std::process::ExitCode {
    let trials = [
        tools::trials(),
        kernel_model::trials(),
        launcher::trials(),
        escapes::trials(),
        network::trials(),
        learn::trials(),
        why::trials(),
        workday::trials(),
        docs::trials(),
    ];
    let arguments = libtest_mimic::Arguments::from_args();
    libtest_mimic::run(&arguments, trials.into_iter().flatten().collect()).exit_code()
}
