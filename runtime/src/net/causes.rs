//! Reads an error's chain of causes, since the outermost message of an HTTP error says little.

use std::error::Error;
use std::io;

fn chain<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// Returns the messages of `error` and of all its causes, outermost first.
pub(crate) fn with_causes(error: &(dyn Error + 'static)) -> String {
    chain(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// Whether `error` is the rejection of a server's certificate.
pub(crate) fn is_bad_certificate(error: &(dyn Error + 'static)) -> bool {
    chain(error).any(|cause| match cause.downcast_ref::<io::Error>() {
        // An I/O error does not give the error that it wraps as its source.
        Some(wrapper) => wrapper.get_ref().is_some_and(|inner| is_bad_certificate(inner)),
        None => matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))),
    })
}

/// Returns the innermost cause of `error`, or `error` itself if it has none.
#[cfg_attr(not(feature = "cluster"), allow(unreachable_pub))]
pub fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    chain(error).last().unwrap_or(error)
}
