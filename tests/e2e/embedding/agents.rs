use flyball::Agent;

use super::*;

fn pay() -> Value {
    json!({ "sum": 1 })
}

#[tokio::test]
async fn an_agent_that_took_over_keeps_its_prompt_model_and_tools_until_it_hands_back() {
    let hand = |script: Script, agent| script.call("hand_off", json!({ "agent": agent }));
    let script = hand(hand(Script::new(), "desk").say("Hello.").call("pay", pay()), "main")
        .call("pay", pay())
        .say("Done.");
    let ((job, main, paid), desk) = (paying(script.clone()), Watched::new(script));
    let job = job
        .system("Route.")
        .agent("desk", Agent::new("Talks.").system("Be kind.").tools([""; 0]))
        .agent_model("desk", desk.clone());
    let supervisor = Supervisor::temporary().await.unwrap();
    supervisor.run(job.clone()).await.unwrap();
    assert_eq!(supervisor.send(job, "Pay.").await.unwrap().wait().await.output, "Done.");
    let systems =
        |model: &Watched| Vec::from_iter(model.requests().iter().map(|it| it.system().to_string()));
    assert_eq!([systems(&main), systems(&desk)], [["Route."; 3], ["Be kind."; 3]]);
    assert_eq!(Vec::from_iter(desk.requests()[1].tools().iter().map(|it| &it.name)), ["hand_off"]);
    assert!(main.results()[1].contains("agent.desk:allow_tools"), "{:?}", main.results());
    assert_eq!(paid.lock().unwrap().len(), 1);
}

#[tokio::test]
async fn a_delegate_has_no_more_rights_than_the_job_or_any_agent_above_it() {
    let to = |agent| {
        Script::new().call("delegate", json!({ "task": "Pay.", "agent": agent })).say("Done.")
    };
    for (first, tier, runs) in [
        ("payer", Tier::Automation, 1),
        ("reader", Tier::Automation, 0),
        ("payer", Tier::Assistant, 0),
    ] {
        let (job, _, paid) = paying(to(first));
        let payer = Watched::new(Script::new().call("pay", pay()).say("Tried."));
        let job = job
            .tier(tier)
            .agent("reader", Agent::new("Reads.").tier(Tier::Assistant))
            .agent_model("reader", to("payer"));
        let job = job
            .agent("payer", Agent::new("Pays.").tier(Tier::Automation))
            .agent_model("payer", payer.clone());
        let outcome = Supervisor::temporary().await.unwrap().run(job).await.unwrap();
        assert_eq!(
            (outcome.status, payer.requests().len(), paid.lock().unwrap().len()),
            (Status::Completed, 2, runs),
            "{first}"
        );
    }
}

#[test]
fn agents_take_turns_under_one_budget_and_go_on_in_order_after_a_resume() {
    let (site, server) =
        (Site::new(), Server::playing(["Draft.", "Shorter.", "Short.", "AGREED"].map(say)));
    let keys = "builtin_tools = false\nbudget.max_turns = 3\nagent = { writer.system = 'Write.', critic.system = 'Judge.' }\n\
        auto_chat = { agents = ['writer', 'critic'], stop_phrase = 'AGREED' }";
    site.job_file(&server.model(), keys);
    site.flyball(&["run", "job.toml", "--id", "j"]).exits(3);
    site.flyball(&["resume", "j", "--set", "budget.max_turns=9"]).exits(0);
    let systems = Vec::from_iter(
        server
            .requests()
            .iter()
            .map(|it| it["messages"][0]["content"].as_str().unwrap()[..6].to_owned()),
    );
    assert_eq!(systems, ["Write.", "Judge.", "Write.", "Judge."]);
    site.flyball(&["check", "job.toml", "--set", "auto_chat.agents=['writter']"]).exits(2);
}
