//! The machine that a measurement was made on.

use std::{fmt, fs};

use serde::{Deserialize, Serialize};

use crate::os::Os;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    pub os: Os,
    pub version: String,
    pub arch: String,
    pub backend: String,
}

impl Machine {
    pub fn current(backend: &str) -> Machine {
        let kernel = nix::sys::utsname::uname().map(|name| name.release().display().to_string());
        let kernel = format!("kernel {}", kernel.unwrap_or_else(|_| "unknown".to_owned()));
        let read = |path| fs::read_to_string(path).ok();
        let release = match Os::HOST {
            Os::Macos => read("/System/Library/CoreServices/SystemVersion.plist")
                .and_then(|plist| product_version(&plist)),
            Os::Linux => read("/etc/os-release").and_then(|file| pretty_name(&file)),
        };
        Machine {
            os: Os::HOST,
            version: release.map_or(kernel.clone(), |release| format!("{release}, {kernel}")),
            arch: std::env::consts::ARCH.to_owned(),
            backend: backend.to_owned(),
        }
    }
}

fn product_version(plist: &str) -> Option<String> {
    let (_, rest) = plist.split_once("<key>ProductVersion</key>")?;
    let (_, rest) = rest.split_once("<string>")?;
    Some(rest.split_once('<')?.0.to_owned())
}

fn pretty_name(os_release: &str) -> Option<String> {
    let name = os_release
        .lines()
        .find_map(|line| line.strip_prefix("PRETTY_NAME="))?;
    Some(name.trim_matches('"').to_owned())
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Machine {
            os,
            version,
            arch,
            backend,
        } = self;
        write!(f, "{os} ({version}), {arch}, enforced by {backend}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_system_names_its_release() {
        let plist = "<key>ProductName</key>\n<string>macOS</string>\n\
                     <key>ProductVersion</key>\n\t<string>15.4</string>";
        assert_eq!(product_version(plist).unwrap(), "15.4");
        assert_eq!(pretty_name("ID=x\nPRETTY_NAME=\"X 12\"\n").unwrap(), "X 12");
    }
}
