//! A process that is suspended while it holds the store.

use std::process::Child;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use super::processes::{GRANTED, end_of, kill_9, shell, start};
use crate::mock::Server;
use crate::site::{Site, wait_for};

pub(super) fn suspend(child: &Child, signal: Signal) -> Pid {
    let id = Pid::from_raw(child.id() as i32);
    kill(id, signal).unwrap();
    assert!(matches!(waitpid(id, Some(WaitPidFlag::WUNTRACED)), Ok(WaitStatus::Stopped(..))));
    id
}

#[test]
fn ctrl_z_hands_the_store_over_and_the_job_goes_on_after_fg() {
    let held = shell("echo a >> log; until [ -e go ]; do sleep 0.02; done");
    let (site, server) = (Site::new(), Server::playing([held, shell("echo b >> log")]));
    site.job_file(&server.model(), GRANTED);
    let holder = start(&site, "holder");
    wait_for("the call", || site.read("log"));
    let id = suspend(&holder, Signal::SIGTSTP);
    site.put("go", "");
    end_of(start(&site, "other")).exits(0);
    assert_eq!(site.read("log").unwrap(), "a\na\nb\n");
    kill(id, Signal::SIGCONT).unwrap();
    end_of(holder).exits(0);
    assert_eq!(site.read("log").unwrap(), "a\na\nb\nb\n");
    site.flyball(&["audit", "verify"]).exits(0);
}

/// This takes the 30 s of one wait.
#[tokio::test(flavor = "multi_thread")]
async fn a_stopped_holder_is_waited_for_once_and_is_used_again_when_it_goes_on() {
    let site = Site::new();
    let holder = site.command(&["audit", "--follow"]).spawn().unwrap();
    wait_for("the holder", || site.root().join("state/socket").exists().then_some(()));
    let supervisor = site.supervisor().await;
    let id = suspend(&holder, Signal::SIGSTOP);
    let failure = supervisor.jobs().await.unwrap_err().to_string();
    assert!(failure.contains(&format!("({id}) does not answer")), "{failure}");
    let all = async {
        for _ in 0..10 {
            supervisor.jobs().await.unwrap_err();
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(29), all).await.unwrap();
    kill(id, Signal::SIGCONT).unwrap();
    let is_back = async {
        while supervisor.jobs().await.is_err() {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(60), is_back).await.unwrap();
    kill_9(holder);
}
