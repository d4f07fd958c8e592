//! Finds the secrets that a job is given on purpose: its commands may use them, and its model need not see them.

use std::path::{Path, PathBuf};

use flyball_policies::boundary::{Access, Boundary};
use flyball_policies::privacy::Credentials;

use crate::settings::Settings;

/// A larger file with an ordinary name is not taken for a token.
const MAX_TOKEN_BYTES: u64 = 4096;

/// The secrets among the variables that the job passes to its commands and servers.
pub(crate) fn variables(settings: &Settings) -> Credentials {
    let names = settings.sandbox.env.iter();
    let names = names.chain(settings.setup_and_finish().flat_map(|(_, _, it)| &it.env));
    let names =
        names.chain(settings.servers().flat_map(|it| &it.1.env).filter(|it| !it.contains('=')));
    let mut credentials = Credentials::default();
    for (name, source) in settings.servers().flat_map(|it| it.1.variables()) {
        source
            .iter()
            .filter_map(|it| it.raw())
            .for_each(|value| credentials.add_variable(name, value));
    }
    for name in names {
        if let Some(value) = std::env::var_os(name) {
            credentials.add_variable(name, &value.to_string_lossy());
        }
    }
    credentials
}

/// The files and folders of credentials that `sandbox.read` or `sandbox.write` opens by name.
pub(super) fn named_places(boundary: &Boundary) -> Vec<PathBuf> {
    let is_credential = |root: &Path| {
        let mut above = root.ancestors().take_while(|it| !boundary.workspace().starts_with(it));
        above.any(|it| boundary.makes_credential(it, root)) && !root.join("pyvenv.cfg").exists()
    };
    let named = boundary.roots(Access::Read).filter(|root| *root != boundary.workspace());
    named.filter(|root| is_credential(root) || is_one_word(root)).map(Path::to_owned).collect()
}

/// Whether a file holds a single word, as `/run/secrets/deploy` holds a token.
fn is_one_word(file: &Path) -> bool {
    file.metadata().is_ok_and(|it| it.is_file() && (1..=MAX_TOKEN_BYTES).contains(&it.len()))
        && std::fs::read_to_string(file).is_ok_and(|it| it.split_whitespace().count() == 1)
}
