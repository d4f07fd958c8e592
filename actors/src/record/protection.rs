//! The kernel's mechanisms on which the sandbox stands, and whether each works.

use std::fmt;

use serde::{Deserialize, Serialize};

flyball_policies::named_enum! {
    /// A feature of the kernel on which the full sandbox stands.
    #[non_exhaustive]
    pub enum Mechanism {
        Namespaces = "namespaces",
        Landlock = "landlock",
        Seccomp = "seccomp",
        Seatbelt = "seatbelt",
        JobObjects = "job_objects",
    }
}

impl Mechanism {
    /// What the sandbox cannot protect without this feature.
    pub fn protects(self) -> &'static str {
        match self {
            Self::Namespaces => {
                "hiding and protecting files inside the job's folders, a manifest's paths for \
                 commands, file modes and times elsewhere, a private /tmp, process list and \
                 loopback, and closing the proxy's port number on other hosts"
            }
            Self::Landlock => {
                "a second barrier around the job's folders, and keeping one call from looking into \
                 the processes of another"
            }
            Self::Seccomp => {
                "refusing system calls that no job needs, such as those for new namespaces, kernel \
                 keys and sockets to a hypervisor"
            }
            Self::Seatbelt => "the rules for files and the network on macOS",
            Self::JobObjects => {
                "the limits on a job's processes on Windows, and their end with the job"
            }
        }
    }

    /// What the user can do to enable this feature.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Namespaces => {
                "use Linux 5.13 or later and allow user namespaces: on Ubuntu, give this program an \
                 AppArmor profile with `userns,` or run `sysctl \
                 kernel.apparmor_restrict_unprivileged_userns=0`; elsewhere, set \
                 `user.max_user_namespaces` above 0; in a container, allow `unshare` and `mount` \
                 and leave /proc unmasked"
            }
            Self::Landlock => {
                "use Linux 5.19 or later, with `landlock` in its `lsm=` boot parameter"
            }
            Self::Seccomp => "use a kernel built with CONFIG_SECCOMP_FILTER",
            Self::Seatbelt => "run Flyball outside any other sandbox",
            Self::JobObjects => "use Windows 10 or later",
        }
    }
}

/// Whether one mechanism works on this machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Protection {
    /// The mechanism that was tried.
    pub mechanism: Mechanism,
    /// Why the mechanism does not work, if it does not.
    pub fault: Option<String>,
}

impl fmt::Display for Protection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { mechanism, fault } = self;
        match fault {
            None => write!(f, "{mechanism}: works"),
            Some(fault) => write!(f, "no {mechanism} ({fault}); lost: {}", mechanism.protects()),
        }
    }
}
