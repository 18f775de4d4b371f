//! Doing what a case asks about, to files and servers made for it.
//!
//! Most of the profiles would let no program start. So this binary runs itself again, gets ready,
//! and only then confines itself, as `sandbox-exec` does before it executes a command.

#![allow(unsafe_code)]

use std::fs::{self, File, Permissions};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Command;
use std::{env, io};

use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, SockaddrLike};
use nix::sys::socket::{SockaddrStorage, UnixAddr};
use sbgen::internals::sbpl::Verdict;
use tempfile::TempDir;

use super::case::Case;

const CASE_VARIABLE: &str = "SBGEN_TEST_CASE";
/// Added to an error number in the exit status, so that neither is taken for a panic.
const ERRNO_BASE: i32 = 128;

/// A case, moved to a scratch folder and to a port of its own.
pub struct Stage {
    pub case: Case,
    _folder: TempDir,
    _server: Option<OwnedFd>,
}

impl Stage {
    /// `None` for a case that is about anything else, or an address that this host does not have.
    pub fn set(case: Case) -> Option<Stage> {
        // Short enough for a socket, and with nothing in its name that a regex would misread.
        let folder = TempDir::with_prefix_in("sbgen", "/tmp").unwrap();
        let mut case = case.below(folder.path().canonicalize().unwrap().to_str().unwrap());
        let server = match case.operation.as_str() {
            "file-map-executable" => return None,
            _ if case.operation.starts_with("network-") && !case.target.starts_with('/') => {
                Some(serve_address(&mut case)?)
            }
            _ if case.operation.starts_with("file-") || case.operation == "network-outbound" => {
                make_target(&case)
            }
            _ => return None,
        };
        Some(Stage {
            case,
            _folder: folder,
            _server: server,
        })
    }

    pub fn attempt_confined(&self) -> Result<Verdict, String> {
        attempt_in_child(&self.case)
    }

    pub fn attempt_unconfined(&self) -> Result<Verdict, String> {
        attempt_in_child(&Case {
            profile: String::new(),
            ..self.case.clone()
        })
    }
}

fn make_target(case: &Case) -> Option<OwnedFd> {
    let path = Path::new(&case.target);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    if case.operation == "network-outbound" {
        return Some(UnixListener::bind(path).unwrap().into());
    }
    if case.operation != "file-write-create" && !path.exists() {
        File::create(path).unwrap();
    }
    None
}

/// Listens on a free port, and puts that port in the place of the case's.
fn serve_address(case: &mut Case) -> Option<OwnedFd> {
    let (protocol, mut address) = endpoint(&case.target);
    let host = address.ip().to_canonical();
    if host != Ipv4Addr::LOCALHOST && host != Ipv6Addr::LOCALHOST {
        return None;
    }
    let (port, server) = if protocol == "udp" {
        let server = UdpSocket::bind((host, 0)).ok()?;
        (server.local_addr().unwrap().port(), server.into())
    } else {
        let server = TcpListener::bind((host, 0)).ok()?;
        (server.local_addr().unwrap().port(), server.into())
    };
    let port = if case.operation == "network-outbound" {
        port
    } else {
        0
    };
    case.profile = case
        .profile
        .replace(&format!(":{}\"", address.port()), &format!(":{port}\""));
    address.set_port(port);
    case.target = format!("{protocol}:{address}");
    Some(server)
}

fn endpoint(target: &str) -> (&str, SocketAddr) {
    let (protocol, address) = target.split_once(':').unwrap();
    (protocol, address.parse().unwrap())
}

fn attempt_in_child(case: &Case) -> Result<Verdict, String> {
    let mut child = Command::new(env::current_exe().unwrap());
    let ended = child
        .env(CASE_VARIABLE, serde_json::to_string(case).unwrap())
        .output()
        .unwrap();
    match ended.status.code() {
        Some(0) => Ok(Verdict::Allow),
        Some(status) if status == ERRNO_BASE + libc::EPERM => Ok(Verdict::Deny),
        _ => Err(format!("{ended:?}")),
    }
}

/// In the child: makes the attempt, and exits with how it went.
pub fn make_if_asked() {
    let Ok(case) = env::var(CASE_VARIABLE) else {
        return;
    };
    let case: Case = serde_json::from_str(&case).unwrap();
    let result = if case.operation.starts_with("file-") {
        touch_file(&case)
    } else {
        use_socket(&case)
    };
    let status = result.map_or_else(|error| ERRNO_BASE + error.raw_os_error().unwrap(), |()| 0);
    // SAFETY: ends the process, without the clean-up that the profile might refuse.
    unsafe { libc::_exit(status) }
}

fn touch_file(case: &Case) -> io::Result<()> {
    let path = &case.target;
    confine(&case.profile);
    match case.operation.as_str() {
        "file-read-data" => File::open(path).map(drop),
        "file-read-metadata" => fs::symlink_metadata(path).map(drop),
        // A directory, because creating a file also opens it for writing.
        "file-write-create" => fs::create_dir(path),
        "file-write-data" => File::options().write(true).open(path).map(drop),
        "file-write-mode" => fs::set_permissions(path, Permissions::from_mode(0o600)),
        "file-write-unlink" => fs::remove_file(path),
        other => panic!("no way to attempt {other}"),
    }
}

fn use_socket(case: &Case) -> io::Result<()> {
    let (family, address): (_, Box<dyn SockaddrLike>) = if case.target.starts_with('/') {
        (
            AddressFamily::Unix,
            Box::new(UnixAddr::new(case.target.as_str())?),
        )
    } else {
        let address = SockaddrStorage::from(endpoint(&case.target).1);
        (address.family().unwrap(), Box::new(address))
    };
    let kind = if case.target.starts_with("udp:") {
        SockType::Datagram
    } else {
        SockType::Stream
    };
    let socket = socket::socket(family, kind, SockFlag::empty(), None)?;
    confine(&case.profile);
    if case.operation == "network-outbound" {
        return Ok(socket::connect(socket.as_raw_fd(), &*address)?);
    }
    socket::bind(socket.as_raw_fd(), &*address)?;
    if case.operation == "network-inbound" {
        socket::listen(&socket, Backlog::new(1)?)?;
    }
    Ok(())
}

#[cfg(target_os = "macos")]
fn confine(profile: &str) {
    use std::ffi::{CStr, CString, c_char, c_int};

    unsafe extern "C" {
        fn sandbox_init(profile: *const c_char, flags: u64, error: *mut *mut c_char) -> c_int;
    }
    if profile.is_empty() {
        return;
    }
    let (profile, mut error) = (CString::new(profile).unwrap(), std::ptr::null_mut());
    // SAFETY: without flags the first argument is SBPL text. On failure `error` is a C string.
    unsafe {
        if sandbox_init(profile.as_ptr(), 0, &mut error) != 0 {
            panic!("the profile was refused: {:?}", CStr::from_ptr(error));
        }
    }
}

#[cfg(not(target_os = "macos"))]
fn confine(profile: &str) {
    assert!(profile.is_empty(), "only macOS has Seatbelt");
}
