//! Writes a Seatbelt profile. It is a pure function of its rules.
//!
//! No path is part of the profile's text. Each is a parameter, which Seatbelt takes as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use flyball_policies::boundary::Exposure;

/// Of the rules for one operation, the last that matches decides. A rule for a narrower operation would
/// beat them all, so each rule for a place names the same ones.
const READ: &str = "file-read* file-clone";
const WRITE: &str = "file-write* file-link";

pub(super) struct Rules {
    /// Each place with all that it holds, apart from the places inside it. Any other is hidden.
    pub places: BTreeMap<PathBuf, Exposure>,
    /// The ports of loopback that can be connected to.
    pub ports: Vec<u16>,
    /// The folder whose Unix sockets can be used.
    pub sockets: PathBuf,
}

pub(super) struct Profile {
    pub text: String,
    /// Each is a name, `=` and a path.
    pub parameters: Vec<OsString>,
}

impl Profile {
    pub(super) fn of(Rules { places, ports, sockets }: &Rules) -> Self {
        let mut profile = Self { text: include_str!("base.sb").to_owned(), parameters: Vec::new() };
        // A folder sorts before what it holds, so the rule for the innermost place comes last.
        for (path, exposure) in places {
            let place = format!("(subpath {})", profile.parameter(path));
            let verdict = |most| if *exposure <= most { "allow" } else { "deny" };
            profile.text += &format!("({} {READ} {place})\n", verdict(Exposure::ReadOnly));
            profile.text += &format!("({} {WRITE} {place})\n", verdict(Exposure::Open));
            if *exposure == Exposure::NamesOnly {
                profile.text +=
                    &format!("(allow file-read* (require-all {place} (vnode-type DIRECTORY)))\n");
            }
        }
        // A place would lose its rule if a folder above it were moved.
        let is_open = |folder: &&Path| {
            folder.ancestors().find_map(|it| places.get(it)) == Some(&Exposure::Open)
        };
        let pinned: BTreeSet<_> =
            places.keys().flat_map(|it| it.ancestors().filter(is_open)).collect();
        for folder in pinned {
            let folder = profile.parameter(folder);
            profile.text += &format!("(deny file-write-unlink (literal {folder}))\n");
        }
        // The clone of a folder would hold its hidden files, under other paths.
        profile.text += "(deny file-clone (vnode-type DIRECTORY))\n";
        // Programs look at each folder on the way to a file, and git at each file that it tracks.
        profile.text += "(allow file-read-metadata)\n";
        for port in ports {
            profile.text +=
                &format!("(allow network-outbound (remote tcp \"localhost:{port}\"))\n");
        }
        let sockets = profile.parameter(sockets);
        profile.text += &format!(
            "(allow network-bind network-inbound (local unix-socket (subpath {sockets})))\n"
        );
        profile.text +=
            &format!("(allow network-outbound (remote unix-socket (subpath {sockets})))\n");
        profile
    }

    /// Adds a parameter, and gives the text that stands for it.
    fn parameter(&mut self, path: &Path) -> String {
        let name = format!("P{}", self.parameters.len());
        self.parameters.push([name.as_ref(), "=".as_ref(), path.as_os_str()].into_iter().collect());
        format!("(param \"{name}\")")
    }
}
