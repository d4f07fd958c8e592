//! The Landlock rules that each call is put under.

use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, NetPort, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};

use crate::sandbox::posix::{Layout, Visibility};

/// The first version that lets a file move between folders, which cargo needs.
const OLDEST: ABI = ABI::V2;
const NEWEST: ABI = ABI::V9;

const DEVICES: &[&str] =
    &["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/shm"];

/// The rules inside namespaces, where all that is mounted may be read.
pub(super) fn inside_namespaces(layout: &Layout) -> Result<RulesetCreated, RulesetError> {
    let writable = layout.shown(&[Visibility::Write, Visibility::Private, Visibility::Cache]);
    files()?
        .create()?
        .add_rules(path_beneath_rules(["/"], AccessFs::ReadDir))?
        .add_rules(path_beneath_rules(readable(layout), AccessFs::from_read(NEWEST)))?
        .add_rules(path_beneath_rules(
            writable.chain([Path::new("/dev")]),
            AccessFs::from_all(NEWEST),
        ))
}

/// The rules without namespaces. They also limit ports and signals, as far as Landlock can.
pub(super) fn alone(
    layout: &Layout,
    own: &Path,
    ports: &[u16],
) -> Result<RulesetCreated, RulesetError> {
    let writable = layout.shown(&[Visibility::Write]).chain(DEVICES.iter().map(Path::new));
    files()?
        .handle_access(AccessNet::BindTcp | AccessNet::ConnectTcp)?
        .scope(Scope::from_all(NEWEST))?
        .create()?
        .add_rules(
            ports.iter().map(|it| Ok::<_, RulesetError>(NetPort::new(*it, AccessNet::ConnectTcp))),
        )?
        .add_rules(path_beneath_rules(readable(layout), AccessFs::from_read(NEWEST)))?
        .add_rules(path_beneath_rules(writable.chain([own]), AccessFs::from_all(NEWEST)))
}

/// Whether this kernel's Landlock can keep TCP to one port.
pub(super) fn limits_ports() -> bool {
    let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    strict.handle_access(AccessNet::ConnectTcp).is_ok()
}

fn files() -> Result<Ruleset, RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(OLDEST))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(AccessFs::from_all(NEWEST))
}

fn readable(layout: &Layout) -> impl Iterator<Item = &Path> {
    layout
        .shown(&[Visibility::System, Visibility::Toolchain, Visibility::Read])
        .chain([Path::new("/proc")])
}
