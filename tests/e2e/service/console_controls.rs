//! The console's controls, in a browser: that they are safe to click, and what an operator can do with them.

use serde_json::{Value, json};

use super::browser::Browser;
use super::console::sign_in;
use super::served::{Latch, Served, TOKEN, job, parking};
use crate::mock::{Server, call, calls};
use crate::site::{Site, wait_for};

fn write(path: &str) -> Value {
    call("write_file", json!({ "path": path, "content": "written\n" }))
}

fn open_job(browser: &mut Browser, served: &Served, id: &str) {
    browser.go(&format!("http://{}/#/jobs/{id}", served.address));
}

/// The text of the button at a point of the window, if one that would act is there.
fn acting_at(browser: &mut Browser, at: &Value) -> Value {
    browser.eval(&format!(
        "document.elementFromPoint({}, {}).closest('.button:not([aria-disabled])')?.textContent",
        at[0], at[1]
    ))
}

#[test]
fn a_second_click_never_answers_the_next_request() {
    let mut browser = Browser::start();
    let commands = ["echo hi", "touch unread"].map(|it| ("shell", json!({ "command": it })));
    let (site, model) = (Site::new(), Server::playing([calls(&commands)]));
    let served = Served::on(&site, "");
    sign_in(&mut browser, &served);
    for (size, is_answered_elsewhere) in
        [((1280, 900), false), ((375, 700), false), ((1280, 900), true)]
    {
        let id = served.submit(&job(
            &site,
            &model,
            json!({ "policy.tier": "automation", "approval.timeout": "10m" }),
        ));
        browser.resize(size.0, size.1);
        open_job(&mut browser, &served, &id);
        browser.sees(&format!(".approval:has([href$='{id}']) pre"), "touch unread");
        let at = browser.sees(".approval .button:not([aria-disabled])", "Approve");
        match is_answered_elsewhere {
            true => {
                _ = served
                    .post(
                        &format!("approvals/{}", served.request()),
                        &json!({ "decision": "deny" }),
                    )
                    .is(200)
            }
            false => browser.click_at(&at),
        }
        browser.sees(".ended", "echo hi");
        browser.click_at(&at);
        // The next card stays where it was, however long the pointer rests.
        assert_eq!(
            browser.eval(&format!(
                "!!document.elementFromPoint({}, {}).closest('.ended')",
                at[0], at[1]
            )),
            true
        );
        assert_eq!(served.get("approvals")["total"], 1);
        served.post(&format!("jobs/{id}/cancel"), &json!({})).is(200);
    }
    assert_eq!((site.read("unread"), &browser.errors[..]), (None, &[][..]));
}

#[test]
fn a_button_that_comes_under_the_pointer_does_not_act_at_once() {
    let mut browser = Browser::start();
    let served = Served::on(&Site::new(), "");
    sign_in(&mut browser, &served);
    let add = |name| {
        format!(
            "document.querySelector('#made')?.remove(); document.body.append(Object.assign(document.createElement('button'), \
             {{ id: 'made', className: 'button', textContent: '{name}', style: 'position: fixed; top: 500px; left: 500px', onclick: () => window.acted = (window.acted ?? '') + '{name}' }}))"
        )
    };
    browser.eval(&add("one"));
    let at = browser.sees("#made", "one");
    // Its time to settle never ends, so that the test does not depend on the machine's speed.
    browser.eval("window.setTimeout = () => 0");
    browser.click_at(&at);
    browser.click_at(&at);
    browser.eval(&add("two"));
    browser.click_at(&at);
    assert_eq!(browser.eval("window.acted"), "one");
}

#[test]
fn ten_tabs_on_unfinished_jobs_leave_the_console_working() {
    let mut browser = Browser::start();
    let (site, model) = (Site::new(), Server::playing([write("a")]));
    let served = Served::on(&site, "");
    sign_in(&mut browser, &served);
    browser.eval(&format!("localStorage.setItem('flyball-token', '{TOKEN}')"));
    let ids = Vec::from_iter(
        (0..10).map(|_| served.submit(&job(&site, &model, json!({ "approval.timeout": "10m" })))),
    );
    for id in &ids {
        browser.open_tab();
        open_job(&mut browser, &served, id);
        browser.sees(".row", "write_file");
    }
    browser.click("button", "Approve");
    served.until(&ids[9], "completed");
    browser.sees(".row", "Run ended");
}

#[test]
fn a_job_that_its_budget_stopped_takes_a_message_and_goes_on_with_a_higher_limit() {
    let mut browser = Browser::start();
    let (site, model) = (Site::new(), Server::playing(["a", "b", "c"].map(write)));
    let served = Served::on(&site, "");
    sign_in(&mut browser, &served);
    let id = served.submit(&job(
        &site,
        &model,
        json!({ "policy.tier": "automation", "budget.max_total_tool_calls": 2 }),
    ));
    served.until(&id, "stopped");
    let asked = model.requests().len();
    open_job(&mut browser, &served, &id);
    browser.sees(".ending", "run out of tool calls");
    browser.click("input[aria-label=Message]", "");
    browser.write("Hurry.");
    browser.press("Enter");
    browser.sees(".row:has(.badge)", "Hurry.");
    assert_eq!(
        (model.requests().len(), &served.get(&format!("jobs/{id}"))["status"]),
        (asked, &json!("stopped"))
    );

    browser.eval("document.querySelector('.ending input').select()");
    browser.write("2");
    browser.click("button", "Raise and resume");
    browser.sees(".toast", "more than 2");
    browser.eval("document.querySelector('.ending input').select()");
    browser.write("50");
    browser.click("button", "Raise and resume");
    browser.sees(".meter", "2 of 50");
    served.until(&id, "completed");
    assert!(model.requests().pop().unwrap().to_string().contains("Hurry."));
    browser.sees(".row", "completed");
    assert_eq!(
        browser.eval("document.querySelector('.rows').textContent.includes('queued')"),
        false
    );
    assert_eq!(browser.errors, [""; 0]);
}

#[test]
fn a_scopes_budget_can_be_raised_and_a_long_plan_is_shown_whole() {
    let mut browser = Browser::start();
    let steps = (0..12).map(
        |at| json!({ "step": format!("Do the long and careful thing number {at}"), "status": "pending" }),
    );
    let plan = call("update_plan", json!({ "plan": Vec::from_iter(steps) }));
    let (site, model) = (Site::new(), Server::playing([plan]));
    let served = Served::on(&site, "");
    sign_in(&mut browser, &served);
    let keys = json!({ "scope": "s", "scope_budget": { "period": "1day", "max_tokens": 10 } });
    let id = served.submit(&job(&site, &model, keys));
    served.until(&id, "stopped");
    open_job(&mut browser, &served, &id);
    browser.click("button", "Raise and resume");
    served.until(&id, "completed");
    browser.sees(".card.answer", "thing number 11");
    assert_eq!(browser.errors, [""; 0]);
}

#[test]
fn an_operator_starts_a_file_and_runs_pauses_and_resumes_a_schedule() {
    let mut browser = Browser::start();
    let (site, model) = (Site::new(), Server::playing([]));
    let file = |keys: &str| format!("workspace = '../work'\n{keys}\n[model]\n{}", model.model());
    site.put("../jobs/answer.toml", file("task = 'Answer {{ticket}}.'\ninput.ticket = {}"));
    site.put("../jobs/nightly.toml", file("task = 'Tidy.'\nschedule.cron = '0 0 1 1 *'"));
    let served = Served::on(&site, "jobs = 'jobs'");
    sign_in(&mut browser, &served);
    browser.click("a", "Start a job");
    browser.click("button", "Start");
    browser.sees(".toast", "Fill in ticket");
    browser.click("label", "ticket");
    browser.write("ticket 7");
    browser.click("button", "Start");
    browser.sees(".row", "Answer ticket 7.");

    browser.click("nav a", "Schedules");
    browser.click("button", "Pause");
    browser.sees("td", "paused");
    browser.click("button", "Run now");
    browser.sees("td", "completed");
    browser.click("button", "Resume");
    browser.sees("button", "Pause");
    assert!(served.get("schedules")["items"][0]["next"].is_string());

    browser.click("nav a", "Spending");
    browser.click("td button", "nightly");
    browser.click("td a", "nightly");
    browser.sees(".row", "Tidy.");
    assert_eq!(browser.errors, [""; 0]);
}

#[test]
fn the_changes_follow_the_job_and_an_undo_lists_its_conflicts_and_outlasts_a_reload() {
    let mut browser = Browser::start();
    let (site, model) = (Site::new(), Server::playing([write("a"), write("b")]));
    let served = Served::on(&site, "");
    sign_in(&mut browser, &served);
    let id = served.submit(&job(&site, &model, parking()));
    open_job(&mut browser, &served, &id);
    browser.click("button", "Changes");
    for file in ["a", "b"] {
        wait_for("the request", || {
            served.get("approvals")["items"]
                .get(0)
                .filter(|it| it["arguments"]["path"] == file)
                .cloned()
        });
        served
            .post(&format!("approvals/{}", served.request()), &json!({ "decision": "grant" }))
            .is(200);
        browser.sees(".file .mono", file);
    }
    browser.sees(".state", "completed");
    wait_for("the cards to go", || {
        (browser.eval("document.querySelectorAll('.approval').length") == 0).then_some(())
    });
    site.put("b", "a person's");
    browser.click("button", "Undo all");
    let at = browser.sees("button", "Undo all");
    browser.sees("li", "b has changed since");
    assert!(site.read("a").is_some());
    browser.click("button", "Force the undo");
    browser.sees("button", "Redo");
    assert_eq!(
        (site.read("a"), site.read("b"), acting_at(&mut browser, &at)),
        (None, None, Value::Null)
    );
    browser.call("Page.reload", json!({}));
    browser.sees(".state", "undone");
    browser.click("button", "Redo");
    browser.sees("button", "Undo all");
    assert_eq!(site.read("b").unwrap(), "a person's");
}

#[test]
fn pages_keep_their_filter_follow_what_happens_and_name_what_is_missing() {
    let (mut browser, latch) = (Browser::start(), Latch::default());
    let (site, model) =
        (Site::new(), latch.model([call("read_file", json!({ "path": "rare-name.txt" }))]));
    let served = Served::on(&site, "");
    sign_in(&mut browser, &served);
    browser.go(&format!("http://{}/#/audit?q=rare-name+read_file+call_requested", served.address));
    browser.sees(".empty", "No entry matches");
    let id = served.submit(&job(&site, &model, json!({})));
    browser.sees(".entries details:only-child", "rare-name.txt");

    open_job(&mut browser, &served, &id);
    let seconds = "parseInt(document.querySelector('.meter:last-child strong')?.textContent)";
    let first = wait_for("the running time", || browser.eval(seconds).as_u64());
    wait_for("time to pass", || browser.eval(seconds).as_u64().filter(|it| *it > first + 1));
    served.post(&format!("jobs/{id}/cancel"), &json!({})).is(200);
    latch.open();

    browser.click("nav a", "Jobs");
    browser.sees("button", "stopped0");
    browser.click("button", "cancelled1");
    browser.click("td a", "job");
    browser.sees(".ending", "cancelled");
    browser.eval("history.back()");
    browser.sees("[aria-pressed=true]", "cancelled");

    open_job(&mut browser, &served, "unheard-of");
    browser.sees(".empty", "no such job");
    drop(served);
    browser.click("nav a", "Schedules");
    browser.sees(".banner", "cannot be reached");
    assert_eq!(browser.eval("document.body.textContent.includes('Failed to fetch')"), false);
}
