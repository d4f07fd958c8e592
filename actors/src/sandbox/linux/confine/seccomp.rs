//! The seccomp filter, which a server takes on once for all of its calls.
//!
//! The server itself mounts, so those calls stay. They need a capability that no call has, and that
//! none can get without a new user namespace.

use std::collections::BTreeMap;

use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

#[rustfmt::skip]
const REFUSED: &[libc::c_long] = &[
    libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl,
    libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_userfaultfd, libc::SYS_fanotify_init,
    libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register,
    libc::SYS_init_module, libc::SYS_finit_module, libc::SYS_delete_module, libc::SYS_kexec_load,
    libc::SYS_reboot, libc::SYS_swapon, libc::SYS_swapoff, libc::SYS_acct, libc::SYS_quotactl, libc::SYS_syslog,
    libc::SYS_setns, libc::SYS_pivot_root, libc::SYS_umount2, libc::SYS_open_by_handle_at,
    libc::SYS_fsopen, libc::SYS_fsconfig, libc::SYS_fsmount, libc::SYS_fspick,
];

/// On x86-64, calls with this bit belong to a second table, which the rules would not match.
const X32: u32 = 0x4000_0000;

/// Compares the argument at a position with a value.
type ArgumentTest = (u8, SeccompCmpOp, i32);

/// Which sockets can be made.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sockets {
    /// The families of socket that a network namespace confines.
    Ordinary,
    /// Connected pairs, and TCP, which Landlock limits to the proxy's port.
    Tcp,
    /// Connected pairs alone.
    Pairs,
}

pub(super) fn apply(sockets: Sockets) -> Result<(), seccompiler::Error> {
    let refusal = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let machine = std::env::consts::ARCH.try_into()?;
    let filter = SeccompFilter::new(rules(sockets)?, SeccompAction::Allow, refusal, machine)?;
    seccompiler::apply_filter(&[&absent_calls(), &BpfProgram::try_from(filter)?[..]].concat())
}

/// The calls that are refused: each always, or when its arguments meet all of any one rule.
fn rules(sockets: Sockets) -> Result<BTreeMap<i64, Vec<SeccompRule>>, BackendError> {
    let has = |at, flag: i32| (at, MaskedEq(flag as u64), flag);
    let kind_is = |kind| (1, MaskedEq(0xf), kind);
    let family_is_not =
        |families: &[i32]| families.iter().map(|it| (0, Ne, *it)).collect::<Vec<_>>();
    let typing = [libc::TIOCSTI, libc::TIOCLINUX].map(|request| vec![(1, Eq, request as i32)]);

    let mut table: Vec<(_, Vec<Vec<ArgumentTest>>)> = vec![
        (libc::SYS_unshare, vec![vec![has(0, libc::CLONE_NEWUSER)]]),
        (libc::SYS_clone, vec![vec![has(0, libc::CLONE_NEWUSER)]]),
        (libc::SYS_ioctl, typing.into()),
    ];
    table.extend(REFUSED.iter().map(|call| (*call, Vec::new())));
    let ordinary = [libc::AF_INET, libc::AF_INET6, libc::AF_UNIX, libc::AF_NETLINK];
    let refused_sockets = match sockets {
        Sockets::Ordinary => vec![family_is_not(&ordinary)],
        Sockets::Tcp => (0..16)
            .filter(|kind| *kind != libc::SOCK_STREAM)
            .map(|kind| vec![kind_is(kind)])
            .chain([family_is_not(&ordinary[..2]), vec![(2, Ne, 0), (2, Ne, libc::IPPROTO_TCP)]])
            .collect(),
        Sockets::Pairs => Vec::new(),
    };
    table.push((libc::SYS_socket, refused_sockets));
    if sockets != Sockets::Ordinary {
        // Each of these reaches an address without the `connect` or `bind` that Landlock checks.
        let datagrams = [libc::SOCK_DGRAM, libc::SOCK_RAW].map(|kind| vec![kind_is(kind)]);
        table.extend([(libc::SYS_socketpair, datagrams.into()), (libc::SYS_listen, Vec::new())]);
        let sends = [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)];
        table.extend(sends.map(|(call, at)| (call, vec![vec![has(at, libc::MSG_FASTOPEN)]])));
    }

    let condition = |(at, op, value): ArgumentTest| {
        SeccompCondition::new(at, SeccompCmpArgLen::Dword, op, value.cast_unsigned().into())
    };
    let rule =
        |all: Vec<_>| SeccompRule::new(all.into_iter().map(condition).collect::<Result<_, _>>()?);
    let entry =
        |(call, any): (_, Vec<_>)| Ok((call, any.into_iter().map(rule).collect::<Result<_, _>>()?));
    table.into_iter().map(entry).collect()
}

/// Answers "no such call" for x32, and for `clone3`, whose flags a filter cannot read. On that answer
/// the C library uses `clone`. seccompiler has one answer for a whole filter, so this is written out.
fn absent_calls() -> [sock_filter; 4] {
    let step = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0, 0),
        step(libc::BPF_JMP | libc::BPF_JGE | libc::BPF_K, X32, 1, 0),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, libc::SYS_clone3 as u32, 0, 1),
        step(libc::BPF_RET | libc::BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0, 0),
    ]
}
