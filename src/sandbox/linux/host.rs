//! What a Linux host offers, and what is weaker for what it lacks.

use crate::sandbox::{Capability, Support};

/// Landlock ABI versions, by what each one added.
pub mod abi {
    pub const REFER: u32 = 2;
    pub const TRUNCATE: u32 = 3;
    pub const TCP: u32 = 4;
    pub const SCOPES: u32 = 6;
    pub const UNIX_SOCKETS: u32 = 9;
    pub const UDP: u32 = 10;
}

pub const NO_LANDLOCK: &str = "this kernel does not offer Landlock. It takes Linux 5.13 or later \
    with `landlock` in /sys/kernel/security/lsm (boot with lsm=landlock,…); in a container, the \
    runtime's seccomp profile must allow the landlock_* calls";

const WITHOUT_NAMESPACES: &str = "denies inside an allow and listening on a port are only \
    supervised, which a hostile program can race, and other processes' command lines, other \
    terminals and /dev/shm are in reach";

const ENABLE_NAMESPACES: &str = "Allow them with `sysctl user.max_user_namespaces=10000`, on \
    Ubuntu with an AppArmor profile that gives sbgen `userns`, or in a container's options";

const NESTED_NAMESPACES: &str = "unavailable inside another sandbox, which hides whether this \
    host has them";

#[derive(Clone, Debug)]
pub struct HostFeatures {
    /// The Landlock ABI version; 0 without Landlock.
    pub abi: u32,
    /// Why private namespaces cannot be made here.
    pub no_namespaces: Option<String>,
    /// Whether `pidfd_getfd` works, with which the observer makes a call on a process's socket.
    pub can_borrow_descriptors: bool,
}

impl HostFeatures {
    pub fn has_namespaces(&self) -> bool {
        self.no_namespaces.is_none()
    }

    /// What is weaker than usual for a run, a sentence each.
    pub fn weaknesses(&self, private_network: bool) -> Vec<String> {
        let landlock = self.landlock_weakness(private_network);
        landlock
            .into_iter()
            .chain(self.namespace_weakness())
            .collect()
    }

    pub fn capabilities(&self, is_nested: bool) -> Vec<Capability> {
        let capability = |name, weakness: Option<String>, found| Capability {
            name,
            support: weakness.as_ref().map_or(Support::Full, |_| Support::Weaker),
            detail: weakness.unwrap_or(found),
        };
        let version = format!("ABI {}", self.abi);
        let mut landlock = capability("Landlock", self.landlock_weakness(false), version);
        if self.abi == 0 {
            (landlock.support, landlock.detail) = (Support::Missing, NO_LANDLOCK.to_owned());
        }
        let kinds = "user, mount, PID, IPC and network".to_owned();
        let weakness = self
            .namespace_weakness()
            .map(|on_this_host| match is_nested {
                true => NESTED_NAMESPACES.to_owned(),
                false => on_this_host,
            });
        let namespaces = capability("namespaces", weakness, kinds);
        vec![landlock, namespaces]
    }

    fn namespace_weakness(&self) -> Option<String> {
        let reason = self.no_namespaces.as_ref()?;
        Some(format!(
            "user namespaces are unavailable ({reason}), so {WITHOUT_NAMESPACES}. {ENABLE_NAMESPACES}"
        ))
    }

    fn landlock_weakness(&self, private_network: bool) -> Option<String> {
        let lacks = |since| self.abi < since;
        let lacks_ports = lacks(abi::UDP) && !private_network;
        let effects = [
            (lacks(abi::REFER), "files cannot move between directories"),
            (
                lacks_ports,
                "on the host's network, binding a port is only supervised",
            ),
            (
                lacks_ports && !self.can_borrow_descriptors,
                "so are the addresses that can be reached, since pidfd_getfd is refused here",
            ),
            (
                lacks(abi::UNIX_SOCKETS) && !self.can_borrow_descriptors,
                "without pidfd_getfd, Unix sockets are only supervised",
            ),
        ];
        let effects: Vec<_> = effects
            .into_iter()
            .filter_map(|(applies, effect)| applies.then_some(effect))
            .collect();
        let (abi, effects) = (self.abi, effects.join("; "));
        (!effects.is_empty())
            .then(|| format!("with Landlock ABI {abi}, {effects}. A newer kernel mends this"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(abi: u32) -> HostFeatures {
        HostFeatures {
            abi,
            no_namespaces: None,
            can_borrow_descriptors: true,
        }
    }

    #[test]
    fn a_private_network_makes_up_for_missing_port_rules() {
        for abi in abi::REFER..abi::UDP {
            assert_eq!(host(abi).weaknesses(true), [""; 0]);
            assert!(host(abi).weaknesses(false)[0].contains("binding a port is only supervised"));
        }
        assert_eq!(host(abi::UDP).weaknesses(false), [""; 0]);
    }

    #[test]
    fn unix_sockets_need_landlock_or_borrowed_descriptors() {
        let weaknesses = |abi| {
            let mut host = host(abi);
            host.can_borrow_descriptors = false;
            host.weaknesses(true)
        };
        assert!(weaknesses(abi::SCOPES)[0].contains("Unix sockets are only supervised"));
        assert_eq!(weaknesses(abi::UNIX_SOCKETS), [""; 0]);
    }

    #[test]
    fn support_follows_the_abi() {
        let support = |abi| host(abi).capabilities(false)[0].support;
        let expected = [Support::Missing, Support::Weaker, Support::Full];
        assert_eq!([0, 6, 11].map(support), expected);
    }
}
