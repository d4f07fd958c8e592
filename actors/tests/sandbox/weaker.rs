//! Machines that lack a mechanism. A filter on the runtime's own system calls stands in for them.

use flyball_actors::record::protection::Mechanism;
use flyball_actors::sandbox::{Confinement, Program, SandboxLevel, diagnose};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::network::Server;
use crate::site::{Site, Sleeper, printed, runtime};

pub(crate) fn trials() -> Vec<libtest_mimic::Trial> {
    let mut trials = trials![
        a_missing_mechanism_refuses_the_job_with_the_remedy,
        allow_weaker_names_what_is_lost_and_keeps_the_rest,
        every_trial_of_a_diagnosis_holds_inside_and_fails_outside,
    ];
    trials.extend(trials![needs "curl": without_namespaces_the_proxy_is_still_the_way_out]);
    trials
}

const LACKS: &str = "LACKS_SYSTEM_CALL";

/// Ubuntu 24.04 gives a user namespace, and then refuses what is done in it.
const MACHINES: [(libc::c_long, Mechanism); 4] = [
    (libc::SYS_unshare, Mechanism::Namespaces),
    (libc::SYS_mount, Mechanism::Namespaces),
    (libc::SYS_landlock_create_ruleset, Mechanism::Landlock),
    (libc::SYS_seccomp, Mechanism::Seccomp),
];

pub(crate) fn lose_a_system_call_if_asked() {
    let Ok(call) = std::env::var(LACKS) else { return };
    let (rules, machine) = ([(call.parse().unwrap(), Vec::new())], std::env::consts::ARCH);
    let refusal = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let filter = SeccompFilter::new(
        rules.into(),
        SeccompAction::Allow,
        refusal,
        machine.try_into().unwrap(),
    );
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

fn weaker(site: &Site) -> Confinement {
    Confinement { allow_weaker: true, ..site.confinement(SandboxLevel::Full) }
}

async fn a_missing_mechanism_refuses_the_job_with_the_remedy() {
    let site = Site::new();
    for (call, mechanism) in MACHINES {
        let said = printed(
            runtime(&site.confinement(SandboxLevel::Full), "touch ran")
                .env(LACKS, call.to_string()),
        );
        assert!(said.contains(mechanism.remedy()) && said.contains("allow_weaker"), "{said}");
        assert_eq!(site.read("ran"), None);
    }
}

async fn allow_weaker_names_what_is_lost_and_keeps_the_rest() {
    let (site, sleeper) = (Site::new(), Sleeper::new());
    site.put("../other", "walnut");
    let line = format!(
        "setsid {sleeper} & cat ../other; echo x > ../other; echo plum > $TMPDIR/a; cp $TMPDIR/a .; cat a"
    );
    for (call, mechanism) in MACHINES {
        let said = printed(runtime(&weaker(&site), &line).env(LACKS, call.to_string()));
        assert!(
            said.contains(mechanism.protects()) && said.matches("lost:").count() == 1,
            "{said}"
        );
        assert!(said.contains("plum") && !said.contains("walnut"), "{said}");
        assert_eq!((&*site.read("../other").unwrap(), sleeper.count()), ("walnut", 0));
    }
}

async fn without_namespaces_the_proxy_is_still_the_way_out() {
    let (site, server) = (Site::new(), Server::on("127.0.0.2").await);
    let line = format!("curl -s --noproxy '*' {0}; curl -s {0}", server.address);
    let said = printed(runtime(&weaker(&site), &line).env(LACKS, libc::SYS_unshare.to_string()));
    assert!(!said.contains("plum") && server.hits() == 0, "{said}");
}

async fn every_trial_of_a_diagnosis_holds_inside_and_fails_outside() {
    let program = Program::current().unwrap();
    for level in [SandboxLevel::Full, SandboxLevel::Process] {
        let diagnosis = diagnose(&program, level).await.unwrap();
        assert_eq!(diagnosis.is_sound(), level == SandboxLevel::Full, "{diagnosis:#?}");
        let held: Vec<_> =
            diagnosis.trials.iter().filter(|it| it.fault.is_none()).map(|it| it.name).collect();
        assert!(level == SandboxLevel::Full || held == ["detached_processes"], "{held:?}");
    }
}
