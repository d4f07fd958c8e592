//! What the journal asks of the AuditActor.

use ractor::RpcReplyPort;

use crate::store::StoreError;
use crate::store::protocol::{StoreRequest, StoreResponse};

pub(crate) enum AuditMessage {
    /// The outbox is no longer empty.
    Wake,
    /// The pause after a commit is over.
    PauseOver,
    /// The outbox is to be committed now, without a pause.
    Due,
    Tick,
    /// Commits the outbox. The reply comes once the entry numbered `through` is on disk.
    Commit {
        through: u64,
        reply: RpcReplyPort<Result<(), StoreError>>,
    },
    Query {
        request: StoreRequest,
        reply: RpcReplyPort<Result<StoreResponse, StoreError>>,
    },
}
