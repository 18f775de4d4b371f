//! The `sbgen` command.

fn main() -> std::process::ExitCode {
    sbgen::cli::main()
}
