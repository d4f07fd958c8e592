use super::*;
use crate::scan::Scanner;

fn redact(job: &mut Placeholders, text: &str, file: Option<&str>) -> String {
    let mut findings = Scanner::default().find(text);
    job.add_known(text, &mut findings);
    job.redact(text, &findings, file).into_owned()
}

fn file<'a>(file: &'a str, content: &'a str) -> Destination<'a> {
    Destination { file, content, in_workspace: true, tracked: &[] }
}

const CONFIG: &str = "port=80\npassword=Tq7-made-up\n";

#[test]
fn a_value_keeps_its_placeholder_and_the_next_is_numbered() {
    let mut job = Placeholders::default();
    assert_eq!(
        redact(&mut job, "a@mailbox.org b@mailbox.org a@mailbox.org", None),
        "[REDACTED:email] [REDACTED:email:2] [REDACTED:email]"
    );
    assert_eq!(redact(&mut job, "b@mailbox.org", None), "[REDACTED:email:2]");
}

#[test]
fn redacted_text_is_left_as_it_is() {
    let mut job = Placeholders::default();
    let once = redact(&mut job, "password=Tq7-made-up db=postgres://app:x9-Kk2@db/main", None);
    assert_eq!(
        once,
        "password=[REDACTED:password] db=postgres://app:[REDACTED:password:2]@db/main"
    );
    assert_eq!(redact(&mut job, &once, None), once);
}

#[test]
fn a_resumed_job_has_the_same_placeholders() {
    let (mut first, mut second) = (Placeholders::default(), Placeholders::default());
    redact(&mut first, "a@mailbox.org b@mailbox.org", None);
    redact(&mut first, CONFIG, Some("app.conf"));
    first.take_unsaved().into_iter().for_each(|held| second.recall(held));
    assert!(first.take_unsaved().is_empty() && second.take_unsaved().is_empty());
    assert_eq!(
        redact(&mut second, "c@mailbox.org b@mailbox.org", None),
        "[REDACTED:email:3] [REDACTED:email:2]"
    );
    assert_eq!(second.restore("[REDACTED:password]", file("app.conf", "")).unwrap(), "Tq7-made-up");
}

#[test]
fn a_secret_goes_back_only_into_its_own_file() {
    let mut job = Placeholders::default();
    let rewritten = redact(&mut job, CONFIG, Some("app.conf")).replace("80", "81");
    let restored = job.restore(&rewritten, file("app.conf", CONFIG));
    assert_eq!(restored.unwrap(), "port=81\npassword=Tq7-made-up\n");
    assert!(job.restore(&rewritten, file("seen-by-grep.conf", CONFIG)).is_ok());
    let refusal = RestoreRefusal::OtherFile("[REDACTED:password]".into());
    assert_eq!(job.restore(&rewritten, file("index.html", "")), Err(refusal));
}

#[test]
fn personal_data_goes_anywhere_in_the_workspace() {
    let mut job = Placeholders::default();
    let shown = redact(&mut job, "To: a@mailbox.org", Some("list.txt"));
    assert_eq!(job.restore(&shown, file("letter.txt", "")).unwrap(), "To: a@mailbox.org");
    let outside = Destination { in_workspace: false, ..file("/srv/letter.txt", "") };
    assert!(matches!(job.restore(&shown, outside), Err(RestoreRefusal::OutsideWorkspace(_))));
}

#[test]
fn a_secret_once_found_is_known_without_its_name() {
    let mut job = Placeholders::default();
    redact(&mut job, "password=Tq7-made-up\nDB_PASSWORD=postgres\n", None);
    assert_eq!(
        redact(&mut job, "a@mailbox.org got xTq7-made-up from postgres", None),
        "[REDACTED:email] got x[REDACTED:password] from postgres"
    );
}

#[test]
fn a_placeholder_that_was_only_text_stays_text() {
    let mut job = Placeholders::default();
    let manual = "It reads [REDACTED:email].";
    redact(&mut job, manual, None);
    assert_eq!(redact(&mut job, "a@mailbox.org", None), "[REDACTED:email:2]");
    assert!(job.first_in(manual).is_none());

    let manual = "The next reads [REDACTED:email:2].";
    assert_eq!(job.restore(manual, file("manual.md", manual)).unwrap(), manual);
    let both = file("manual.md", "a@mailbox.org reads [REDACTED:email:2].");
    assert!(matches!(job.restore(manual, both), Err(RestoreRefusal::Ambiguous(_))));
}

#[test]
fn a_value_that_was_not_kept_is_never_written_as_its_placeholder() {
    let (mut first, mut second) = (Placeholders::default(), Placeholders::default());
    let shown = redact(&mut first, CONFIG, Some("app.conf"));
    first
        .take_unsaved()
        .into_iter()
        .for_each(|held| second.recall(HeldValue { value: None, ..held }));
    assert!(matches!(
        second.restore(&shown, file("app.conf", CONFIG)),
        Err(RestoreRefusal::Lost(_))
    ));
}

#[test]
fn a_password_that_is_a_word_is_known_as_a_whole_word_and_never_inside_a_placeholder() {
    let mut job = Placeholders::default();
    redact(&mut job, "password: correcthorse\npassword: hunter\npassword=\"api_key\"", None);
    assert_eq!(
        redact(&mut job, "correcthorse hunter hunters [REDACTED:api_key]", None),
        "[REDACTED:password] [REDACTED:password:2] hunters [REDACTED:api_key]"
    );
}
