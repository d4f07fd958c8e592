//! Hands this process's stores over to other processes while it is suspended.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::{Mutex, RwLock, RwLockReadGuard};

use super::server::StoreServer;

/// The longest that a suspend waits for work during which other processes wait.
const MAX_POSTPONEMENT: Duration = Duration::from_secs(10);

/// Where a connection keeps its server, while it is one.
pub(super) type ServerSlot = Arc<Mutex<Option<StoreServer>>>;

static SERVERS: Mutex<Vec<Weak<Mutex<Option<StoreServer>>>>> = Mutex::new(Vec::new());
/// Whoever starts, uses or stops a server shares this lock.
static SERVING: RwLock<()> = RwLock::new(());
static POSTPONED: RwLock<()> = RwLock::new(());

/// Makes a slot that a suspend empties.
pub(super) fn slot() -> ServerSlot {
    let (slot, mut servers) = (ServerSlot::default(), SERVERS.lock());
    servers.retain(|it| it.strong_count() > 0);
    servers.push(Arc::downgrade(&slot));
    slot
}

/// Waits for a suspend to end, and keeps the next one from beginning. It is not reentrant.
pub(super) fn serving() -> RwLockReadGuard<'static, ()> {
    SERVING.read()
}

/// Delays a suspend for a while. Requests are answered meanwhile.
pub(super) fn postpone() -> RwLockReadGuard<'static, ()> {
    POSTPONED.read()
}

/// Closes the stores that this process serves, so that other processes take them over, and runs
/// `suspend`. This process's own requests wait until that returns, and then go on.
///
/// A program calls this when it gets `SIGTSTP`, with a function that raises `SIGSTOP`. It blocks.
pub fn while_suspended<T>(suspend: impl FnOnce() -> T) -> T {
    let _postponed = POSTPONED.try_write_for(MAX_POSTPONEMENT);
    let _serving = SERVING.write();
    let slots: Vec<_> = SERVERS.lock().iter().filter_map(Weak::upgrade).collect();
    slots.iter().for_each(|slot| drop(slot.lock().take()));
    suspend()
}
