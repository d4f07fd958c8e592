//! How a worker reports what belongs in the audit.

use std::sync::Arc;

use super::egress::{Admitted, NotAdmitted};
use crate::record::notice::Notice;

/// Takes each notice as it happens, also between calls. It must not block.
pub type Notices = Arc<dyn Fn(Notice) + Send + Sync>;

impl Notice {
    /// The notices for one request to connect to a host.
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
