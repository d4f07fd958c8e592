//! What a worker saw that belongs in the audit.

use std::sync::Arc;

use flyball_policies::boundary::Violation;
use serde::{Deserialize, Serialize};

use crate::net::{Admitted, NotAdmitted};

/// Takes each notice as it happens, also between calls. It must not block.
pub type Notices = Arc<dyn Fn(Notice) + Send + Sync>;

/// One thing to audit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Notice {
    /// The proxy was asked for a host.
    Connection {
        /// The name or address that was asked for.
        host: String,
        /// Its port.
        port: u16,
        /// Whether the rules let it through.
        allowed: bool,
        /// The entry that allowed it, or the rule that refused it.
        rule: String,
    },
    /// A command made a file that would run outside the sandbox, and the file was disarmed.
    Planted(Violation),
    /// A call ran into a rule: the proxy or a limit stopped it, or its output shows that the kernel did.
    Refused(Violation),
}

impl Notice {
    /// What there is to audit when a host was asked for.
    pub fn of_connection(
        host: String,
        port: u16,
        outcome: &Result<Admitted, NotAdmitted>,
    ) -> impl Iterator<Item = Self> + use<> {
        let (rule, refusal) = match outcome {
            Ok(Admitted { rule, .. }) | Err(NotAdmitted::Unresolved { rule, .. }) => {
                (&**rule, None)
            }
            Err(NotAdmitted::Refused(refusal)) => (refusal.rule(), Some(refusal.clone())),
        };
        let asked = Self::Connection { host, port, allowed: refusal.is_none(), rule: rule.into() };
        std::iter::once(asked).chain(refusal.map(|it| Self::Refused(it.into())))
    }
}
