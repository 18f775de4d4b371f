//! Real tools under the real kernel. The same tests serve macOS and Linux.

mod agent_home;
mod agreement;
mod auto;
mod auto_git;
mod channel;
mod docs;
mod doctor;
mod environment;
mod escapes;
mod harness;
mod installs;
mod kernel_model;
mod launcher;
mod learn;
mod library;
mod macos_builds;
mod network;
mod opt_ins;
mod own_setup;
mod private_caches;
mod secrets;
mod settings;
#[path = "../support/mod.rs"]
mod support;
mod time_limit;
mod toolchains;
mod tools;
mod why;
mod why_accuracy;
mod workday;

fn main() -> std::process::ExitCode {
    let trials = [
        tools::trials(),
        own_setup::trials(),
        settings::trials(),
        environment::trials(),
        toolchains::trials(),
        opt_ins::trials(),
        kernel_model::trials(),
        launcher::trials(),
        agreement::trials(),
        auto::trials(),
        private_caches::trials(),
        secrets::trials(),
        auto_git::trials(),
        channel::trials(),
        agent_home::trials(),
        installs::trials(),
        escapes::trials(),
        macos_builds::trials(),
        network::trials(),
        learn::trials(),
        library::trials(),
        doctor::trials(),
        why::trials(),
        why_accuracy::trials(),
        workday::trials(),
        docs::trials(),
        time_limit::trials(),
    ];
    time_limit::run(trials.into_iter().flatten().collect())
}
