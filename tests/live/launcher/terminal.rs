//! A user at a terminal, with a shell that does job control.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::mpsc::{self, Receiver};
use std::thread;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::pty::{Winsize, openpty};

use super::{PATIENCE, shell};
use crate::support::Scratch;

const PROMPT: &str = "outside> ";

pub struct Terminal {
    keyboard: File,
    screen: Receiver<Vec<u8>>,
    /// What has been shown since the last expected text.
    unread: String,
    shell: Child,
    pub scratch: Scratch,
}

impl Terminal {
    /// At the prompt of a bash in which `$SBGEN` is the binary.
    #[allow(unsafe_code)]
    pub fn new() -> Terminal {
        let (scratch, pty) = (Scratch::new(), openpty(&size(24, 200), None).unwrap());
        for end in [pty.master.as_fd(), pty.slave.as_fd()] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
        }
        let mut command: Command = shell(
            &scratch,
            &format!("PS1='{PROMPT}' exec bash --norc --noediting -i"),
        );
        let end = || pty.slave.try_clone().unwrap();
        command
            .env("TERM", "dumb")
            .stdin(end())
            .stdout(end())
            .stderr(end());
        // SAFETY: only system calls are made between `fork` and `exec`.
        let command = unsafe {
            command.pre_exec(|| {
                nix::unistd::setsid()?;
                libc::ioctl(0, libc::TIOCSCTTY as _, 0);
                Ok(())
            })
        };
        let keyboard = File::from(pty.master);
        let (mut output, (show, screen)) = (keyboard.try_clone().unwrap(), mpsc::channel());
        thread::spawn(move || {
            let mut chunk = [0; 4096];
            while let Ok(length @ 1..) = output.read(&mut chunk)
                && show.send(chunk[..length].to_vec()).is_ok()
            {}
        });
        let shell = command.spawn().unwrap();
        let mut terminal = Terminal {
            keyboard,
            screen,
            unread: String::new(),
            shell,
            scratch,
        };
        terminal.prompt();
        terminal
    }

    pub fn press(&mut self, keys: &str) -> &mut Terminal {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub fn enter(&mut self, line: &str) -> &mut Terminal {
        self.press(line).press("\n")
    }

    /// Waits for `text`. What is typed is echoed, so a test expects only what a program computed.
    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Terminal {
        self.until(text);
        self
    }

    /// Like [`Terminal::expect`], and returns what came before.
    #[track_caller]
    pub fn until(&mut self, text: &str) -> String {
        loop {
            if let Some((before, after)) = self.unread.split_once(text) {
                let before = before.to_owned();
                self.unread = after.to_owned();
                return before;
            }
            let Ok(chunk) = self.screen.recv_timeout(PATIENCE) else {
                panic!("no {text:?} in:\n{}", self.unread);
            };
            self.unread += &String::from_utf8_lossy(&chunk);
        }
    }

    #[track_caller]
    pub fn prompt(&mut self) -> &mut Terminal {
        self.expect(PROMPT)
    }

    /// Waits for the prompt, and checks how the last command ended.
    #[track_caller]
    pub fn status(&mut self, status: i32) -> &mut Terminal {
        self.prompt()
            .enter("echo status-$?.")
            .expect(&format!("status-{status}."))
            .prompt()
    }

    #[allow(unsafe_code)]
    pub fn resize(&mut self, rows: u16, columns: u16) -> &mut Terminal {
        // SAFETY: the call reads one `winsize`.
        let result = unsafe {
            libc::ioctl(
                self.keyboard.as_raw_fd(),
                libc::TIOCSWINSZ,
                &size(rows, columns),
            )
        };
        assert_eq!(result, 0);
        self
    }
}

impl Drop for Terminal {
    /// When a session's leader dies, its jobs are hung up on.
    fn drop(&mut self) {
        let _ = (self.shell.kill(), self.shell.wait());
    }
}

fn size(ws_row: u16, ws_col: u16) -> Winsize {
    Winsize {
        ws_row,
        ws_col,
        ws_xpixel: 0,
        ws_ypixel: 0,
    }
}
