//! Asking a proxy for a tunnel: an upstream one, or sbgen's own from inside the sandbox.

use std::io;
use std::net;

use hyper::header::HeaderValue;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::upstream;
use crate::policy::host::{Endpoint, Host};

const MAX_ANSWER: usize = 16 << 10;

/// Why `sbgen connect` has no tunnel.
#[derive(Debug, thiserror::Error)]
pub enum TunnelError {
    #[error("sbgen's proxy is not running: use this inside `sbgen run --domain {0}`")]
    NoProxy(Endpoint),
    #[error("no tunnel through the proxy: {0}")]
    Failed(#[from] io::Error),
}

/// A blocking connection to `endpoint` through the loopback proxy at `proxy_url`.
pub fn open_tunnel(proxy_url: &str, endpoint: &Endpoint) -> Result<net::TcpStream, TunnelError> {
    let proxy = match upstream::parse(proxy_url).map(|hop| (hop.at.host, hop.at.port)) {
        Some((Host::Address(address), port)) if address.is_loopback() => (address, port),
        _ => return Err(TunnelError::NoProxy(endpoint.clone())),
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let stream = runtime.block_on(async {
        let mut stream = TcpStream::connect(proxy).await?;
        request_tunnel(&mut stream, endpoint, None).await?;
        stream.into_std()
    })?;
    stream.set_nonblocking(false)?;
    Ok(stream)
}

/// Turns a connection to a proxy into one to `endpoint`.
pub async fn request_tunnel(
    stream: &mut TcpStream,
    endpoint: &Endpoint,
    credentials: Option<&HeaderValue>,
) -> io::Result<()> {
    let mut request = format!("CONNECT {endpoint} HTTP/1.1\r\nHost: {endpoint}\r\n").into_bytes();
    if let Some(credentials) = credentials {
        request.extend([b"Proxy-Authorization: ", credentials.as_bytes(), b"\r\n"].concat());
    }
    request.extend(b"\r\n");
    stream.write_all(&request).await?;

    // Byte by byte, because what follows belongs to the tunnel: an ssh server speaks first.
    let mut answer = Vec::new();
    while !answer.ends_with(b"\n\r\n") && !answer.ends_with(b"\n\n") {
        if answer.len() == MAX_ANSWER {
            return Err(io::Error::other("its answer is too long"));
        }
        answer.push(stream.read_u8().await?);
    }
    let answer = String::from_utf8_lossy(&answer);
    match answer.lines().next().and_then(|line| line.split_once(' ')) {
        Some((version, status)) if version.starts_with("HTTP/") => match status.starts_with('2') {
            true => Ok(()),
            false => Err(io::Error::other(status)),
        },
        _ => Err(io::Error::other("its answer is not HTTP")),
    }
}
