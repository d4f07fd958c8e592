//! The console, in a browser.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::json;

use super::browser::Browser;
use super::served::{Served, TOKEN, job};
use crate::mock::{Server, call, calls, say};
use crate::site::Site;

const MARKUP: &str = "<img src=x onerror=\"document.title='owned'\"><b id=planted>bold</b>";

pub(super) fn sign_in(browser: &mut Browser, served: &Served) {
    browser.go(&format!("http://{}/", served.address));
    browser.sees("h1", "Sign in");
    browser.write("a-wrong-token");
    browser.press("Enter");
    browser.sees("[role=alert]", "not this service's token");
    browser.eval("document.activeElement.select()");
    browser.write(TOKEN);
    browser.press("Enter");
    browser.sees("h1", "Jobs");
}

#[test]
fn a_person_signs_in_watches_a_job_approves_a_call_and_sees_markup_as_text() {
    let mut browser = Browser::start();
    let read = call("read_file", json!({ "path": "page.html" }));
    let write = call("write_file", json!({ "path": "page.html", "content": "safe\u{202e}\n" }));
    let plan =
        call("update_plan", json!({ "plan": [{ "step": "Mend the page", "status": "pending" }] }));
    let (site, model) = (Site::new(), Server::playing([plan, read, write, say(MARKUP)]));
    site.put("page.html", MARKUP);
    site.put("../jobs/broken.toml", format!("'{}' = 1", MARKUP.replace('\'', "")));
    let served = Served::on(&site, "jobs = 'jobs'");
    sign_in(&mut browser, &served);
    served.submit(&job(&site, &model, json!({ "name": MARKUP, "approval.timeout": "10m" })));

    browser.sees("td", "needs approval");
    browser.click("td a", MARKUP);
    browser.sees(".answer", "[ ] Mend the page");
    browser.click(".row", "read_file");
    browser.sees(".detail pre", MARKUP);
    browser.sees(".row", "ask · tier:operator");
    browser.sees(".approval .removed", MARKUP);
    browser.sees(".approval .added", "safe\\u{202e}");
    assert_eq!(browser.eval("document.querySelectorAll('#planted, main img').length"), 0);
    browser.tab_to("it.textContent === 'Approve'");
    browser.press("Enter");
    browser.sees(".answer", MARKUP);
    browser.sees(".row", "completed");
    assert_eq!(site.read("page.html").unwrap(), "safe\u{202e}\n");
    browser.click("button", "Changes");
    browser.sees(".file .removed", MARKUP);
    browser.click("button", "Undo all");
    browser.sees("strong", "Undone");
    assert_eq!(site.read("page.html").unwrap(), MARKUP);
    browser.click("button", "Policy");
    browser.sees("pre", "tool = \"write_file\"");
    browser.click("button", "Requests");
    browser.sees("td", "page.html");

    browser.click("nav a", "Jobs");
    let refusing =
        Server::answering(|_| (StatusCode::FORBIDDEN, "a long cause ".repeat(30)).into_response());
    served.submit(&job(&site, &refusing, json!({})));
    browser.sees("td", "a long cause");
    assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true);

    browser.resize(375, 700);
    for (page, selector, text) in [
        ("Jobs", "td a", MARKUP),
        ("Approvals", ".empty", "Nothing waits"),
        ("Schedules", ".problem", "<b id=planted>"),
        ("Spending", ".total", "440"),
        ("Audit", ".chain", "intact"),
    ] {
        browser.click("nav a", page);
        browser.sees(selector, text);
        assert_eq!(
            browser.eval("document.querySelectorAll('#planted, main img').length"),
            0,
            "{page}"
        );
        assert_eq!(
            browser.eval("document.documentElement.scrollWidth <= innerWidth"),
            true,
            "{page}"
        );
    }
    browser.press("/");
    browser.write("approval_ended");
    browser.sees(".entries details:only-child", "approval_ended");
    assert_eq!(browser.errors, [""; 0]);
}

#[test]
fn a_long_timeline_has_only_the_rows_in_view_and_is_walked_by_keyboard() {
    let mut browser = Browser::start();
    let reads =
        Vec::from_iter((0..400).map(|at| ("read_file", json!({ "path": format!("{at}.txt") }))));
    let (site, model) = (Site::new(), Server::playing([calls(&reads)]));
    (0..400).for_each(|at| {
        site.put(&format!("{at}.txt"), format!("{} end of {at}", "long ".repeat(100)))
    });
    let served = Served::on(&site, "");
    let id = served.submit(&job(&site, &model, json!({ "budget.max_tool_calls_per_turn": 0 })));
    sign_in(&mut browser, &served);
    browser.go(&format!("http://{}/#/jobs/{id}", served.address));
    browser.sees(".row", "Run ended");
    browser.sees(".tally", "404 rows");
    assert!(browser.eval("document.querySelectorAll('.row').length").as_u64().unwrap() < 60);
    browser.tab_to("it.role === 'listbox'");
    ["Home", "ArrowDown", "ArrowDown"].into_iter().for_each(|key| browser.press(key));
    browser.sees(".detail pre", "end of ");
    assert_eq!(browser.errors, [""; 0]);
}

#[test]
fn a_person_changes_a_calls_arguments_and_replies_to_a_question() {
    let mut browser = Browser::start();
    let replies = [
        call("write_file", json!({ "path": "a", "content": "x" })),
        call("ask_user", json!({ "question": MARKUP })),
    ];
    let (site, model) = (Site::new(), Server::playing(replies));
    let served = Served::on(&site, "");
    sign_in(&mut browser, &served);
    let id =
        served.submit(&job(&site, &model, json!({ "ask_user": true, "approval.timeout": "10m" })));
    browser.click("nav a", "Approvals");
    browser.click("summary", "Change the arguments");
    browser.sees("textarea", "");
    browser.eval("document.querySelector('textarea').select()");
    browser.write(r#"{"path": "b", "content": "y"}"#);
    browser.click("button", "Approve");
    browser.sees(".approval pre", MARKUP);
    browser.eval("document.querySelector('[aria-label=Result]').focus()");
    browser.write("May");
    browser.click("button", "Reply");
    served.until(&id, "completed");
    assert_eq!(
        (site.read("a"), site.read("b"), &model.results()[1][..]),
        (None, Some("y".into()), "May")
    );
}
