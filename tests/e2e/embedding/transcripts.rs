use flyball::{PastMessage, Policy, Role};

use super::*;

#[tokio::test]
async fn a_conversation_starts_from_a_history_is_read_in_pages_and_is_deleted() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let (job, model, _) = paying(Script::new().say("").call("pay", json!({})).say("Done."));
    let job = job.history([PastMessage::user("I am ann@corp.io."), PastMessage::assistant(TOKEN)]);
    supervisor.send(job.clone(), "Pay.").await.unwrap().wait().await;
    assert!(
        last_request(&model).contains("I am [REDACTED:email].")
            && !last_request(&model).contains(TOKEN)
    );

    let (mut all, mut after) = (Vec::new(), 0);
    while let page @ [.., last] = &supervisor.transcript("j", after, 4).await.unwrap()[..] {
        after = last.id;
        all.extend(
            page.iter()
                .map(|it| (it.role, it.text.chars().take(17).collect::<String>(), it.calls.len())),
        );
    }
    let [user, assistant] = [Role::User, Role::Assistant];
    assert_eq!(
        Vec::from_iter(all.iter().map(|it| (it.0, it.2))),
        [(user, 0), (assistant, 0), (user, 0), (assistant, 1), (Role::Tool, 0), (assistant, 0)]
    );
    assert!(all[0].1 == "I am ann@corp.io." && all[1].1.starts_with("[REDACTED"), "{all:?}");

    supervisor.run(job.clone().id("other")).await.unwrap();
    supervisor.delete("j").await.unwrap();
    assert_eq!(Vec::from_iter(supervisor.jobs().await.unwrap().iter().map(|it| &it.id)), ["other"]);
    supervisor.verify(None).await.unwrap();
    supervisor.send(job.history([PastMessage::assistant("Hi.")]), "Pay.").await.unwrap_err();
}

#[tokio::test]
async fn a_policy_that_was_set_outlasts_later_messages_and_changed_settings() {
    let supervisor = Supervisor::temporary().await.unwrap();
    let script = (0..4)
        .fold(Script::new().call("ask_user", json!({ "question": "?" })), |it, _| {
            it.call("pay", json!({})).say("Tried.")
        });
    let (job, model, paid) = paying(script);
    let wait = Tool::external(
        Manifest::new("ask_user", SideEffect::None, "Asks."),
        std::time::Duration::from_secs(600),
    );
    let job = job.tool(wait.unwrap());
    let mut running = supervisor.start(job.clone()).await.unwrap();
    while !matches!(
        running.next_event().await.unwrap().kind,
        flyball::EventKind::ReplyAwaited { .. }
    ) {}
    running.control().unwrap().set_policy(Policy::new(Tier::Assistant)).await.unwrap();
    running.control().unwrap().cancel();
    running.wait().await;
    for job in [
        job.clone(),
        job.clone().system("New.").set(&["policy.deny_tools=['x*']"]).unwrap(),
        job.clone(),
    ] {
        assert_eq!(supervisor.send(job, "Pay.").await.unwrap().wait().await.output, "Tried.");
    }
    assert!(paid.lock().unwrap().is_empty());

    let raised =
        supervisor.load("j").await.unwrap().set(&["needs=[]"]).unwrap().tier(Tier::Automation);
    supervisor.send(raised.custom_model(Script::new()), "Wait.").await.unwrap().wait().await;
    supervisor.send(job.custom_model(model), "Pay.").await.unwrap().wait().await;
    assert_eq!(paid.lock().unwrap().len(), 1);
}

#[test]
fn a_job_without_a_workspace_keeps_its_approval_when_its_folder_is_gone() {
    let (site, server) = (Site::new(), Server::playing([call("ship", json!({}))]));
    let keys = "builtin_tools = false\napproval = { timeout = '0s', on_timeout = 'park' }\n\
        external.ship = { description = 'Ships.', side_effect = 'write' }";
    site.job_file(&server.model(), keys);
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(4);
    site.flyball(&[
        "approve",
        site.flyball(&["approvals", "--json"]).last()["id"].as_str().unwrap(),
    ])
    .exits(0);
    std::fs::remove_dir(site.workspace()).unwrap();
    assert_eq!(site.flyball(&["resume", "j", "--json"]).exits(4).last()["reason"], "reply");
}
