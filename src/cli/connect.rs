//! `sbgen connect`

use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::process::ExitCode;
use std::{env, thread};

use anyhow::{Context, Result};

use super::output;
use crate::policy::host::{Endpoint, Host};
use crate::sandbox::proxy;

/// Join stdin and stdout to a listed host, from inside a sandbox: ssh's ProxyCommand
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  ssh -o ProxyCommand='sbgen connect %h %p' git.example.com")]
pub struct Args {
    /// A host name or an IP address
    host: Host,
    /// Its port
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    port: u16,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        let Args { host, port } = self;
        let proxy_url = env::var("https_proxy").unwrap_or_default();
        match proxy::open_tunnel(&proxy_url, &Endpoint { host, port }) {
            Ok(tunnel) => join_streams(tunnel).context("the tunnel broke")?,
            Err(error) => {
                output::error(error);
                return Ok(ExitCode::FAILURE);
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Copies both ways until the remote side has finished.
fn join_streams(mut tunnel: TcpStream) -> io::Result<()> {
    let outbound = tunnel.try_clone()?;
    // If sending fails, so does receiving, which reports it.
    thread::spawn(move || proxy::copy_blocking(io::stdin().lock(), &outbound));
    // `io::stdout` holds bytes back until a newline, which would stall a binary protocol.
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    match io::copy(&mut tunnel, &mut stdout) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error),
        _ => Ok(()),
    }
}
