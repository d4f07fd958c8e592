//! Reads an error's chain of causes, since the outermost message of an HTTP error says little.

use std::error::Error;

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// Returns the messages of `error` and of all its causes, outermost first.
pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    chain(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Returns the innermost cause of `error`, or `error` itself if it has none.
#[cfg_attr(not(feature = "cluster"), allow(unreachable_pub))]
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    chain(error).last().unwrap_or(error)
}
