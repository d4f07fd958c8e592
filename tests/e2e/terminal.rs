//! The command at a terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::mock::{Server, call, calls, say};
use crate::site::{Site, wait_for};

/// `flyball` in the foreground of a terminal of its own.
struct Terminal {
    child: Child,
    keys: File,
    screen: Arc<Mutex<Vec<u8>>>,
}

impl Terminal {
    fn open(site: &Site, arguments: &[&str]) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        let (flyball, end) = (site.command(arguments), || pty.slave.try_clone().unwrap());
        let mut command = Command::new("setsid");
        command.arg("--ctty").arg(flyball.get_program()).args(arguments).current_dir(site.root());
        command.env_clear().envs(flyball.get_envs().map(|(name, value)| (name, value.unwrap())));
        let child = command.stdin(end()).stdout(end()).stderr(end()).spawn().unwrap();
        let (keys, screen) = (File::from(pty.master), Arc::<Mutex<Vec<u8>>>::default());
        let (mut reader, shown) = (keys.try_clone().unwrap(), Arc::clone(&screen));
        std::thread::spawn(move || {
            let mut piece = [0; 4096];
            while let Ok(read @ 1..) = reader.read(&mut piece) {
                shown.lock().unwrap().extend(&piece[..read]);
            }
        });
        Self { child, keys, screen }
    }

    /// The screen, once it has shown `text` `times` times.
    fn shows(&self, text: &str, times: usize) -> String {
        wait_for(text, || {
            let screen = String::from_utf8_lossy(&self.screen.lock().unwrap()).into_owned();
            (screen.matches(text).count() >= times).then_some(screen)
        })
    }

    fn types(&mut self, keys: &str) {
        self.keys.write_all(keys.as_bytes()).unwrap();
    }

    fn exit_code(mut self) -> Option<i32> {
        wait_for("the end", || self.child.try_wait().unwrap()).code()
    }
}

#[test]
fn each_answer_goes_to_the_call_that_was_shown_and_typing_ahead_answers_nothing() {
    let long = "x".repeat(900);
    let write = |path| ("write_file", json!({ "path": path, "content": format!("{long}\n") }));
    let (site, model) = (Site::new(), Server::playing([calls(&[write("p"), write("q")])]));
    site.job_file(&model.model(), "");
    let mut terminal = Terminal::open(&site, &["run", "job.toml"]);
    let screen = terminal.shows("Run it?", 1);
    assert!(screen.contains("path: \"p\"") && screen.contains(&format!("+{long}")), "{screen}");
    terminal.types("no, not p\rn\r");
    terminal.shows("Run it?", 2);
    terminal.types("y\r");
    terminal.shows("completed · turn 1/20, 2 calls, 220 tokens", 1);
    assert_eq!(terminal.exit_code(), Some(0));
    assert_eq!((site.read("p"), site.read("q").is_some()), (None, true));
    assert!(model.results()[0].contains("not p"), "{:?}", model.results());
}

#[test]
fn what_a_model_writes_cannot_steer_the_terminal() {
    let steering = "\u{1b}]0;owned\u{7}";
    let model = Server::playing([call(steering, json!({ "path": steering })), say(steering)]);
    let site = Site::new();
    site.job_file(&model.model(), "");
    let terminal = Terminal::open(&site, &["run", "job.toml"]);
    let screen = terminal.shows("completed", 1);
    assert!(screen.contains("\\u{1b}]0;owned") && !screen.contains("\u{1b}]"), "{screen:?}");
    assert_eq!(terminal.exit_code(), Some(0));
}

#[test]
fn ctrl_c_in_a_chat_cuts_the_turn_and_the_conversation_continues() {
    let slow = call("shell", json!({ "command": "touch began; sleep 600" }));
    let (site, model) = (Site::new(), Server::playing([slow, say("Going on.")]));
    site.job_file(&model.model(), "[policy]\ntier = 'automation'\ngrants = [{ tool = 'shell' }]");
    let mut terminal = Terminal::open(&site, &["chat"]);
    terminal.types("sleep\r");
    wait_for("the command", || site.read("began"));
    terminal.types("\x03");
    terminal.shows("interrupted ·", 1);
    terminal.types("go on\r");
    terminal.shows("Going on.", 1);
    terminal.types("\x04");
    assert_eq!((terminal.exit_code(), model.results().len()), (Some(0), 1));
}

#[test]
fn a_chat_has_history_and_arrows_takes_a_paste_whole_and_warns_once() {
    let (site, model) = (Site::new(), Server::playing([]));
    site.job_file(&model.model(), "policy.deny_tools = ['no_such_thing']");
    let mut terminal = Terminal::open(&site, &["chat"]);
    for (turn, keys) in
        (1..).zip(["\x1b[200~one\rtwo\rthree\x1b[201~\r", "ac\x1b[Db\r", "\x1b[Ad\r", "\x04"])
    {
        terminal.shows("\x1b[?2004h", turn);
        terminal.types(keys);
    }
    let screen = terminal.shows("To go on", 1);
    let last = model.requests().pop().unwrap();
    let sent =
        Vec::from_iter(crate::mock::with_role(&last, "user").map(|it| it["content"].clone()));
    assert_eq!(sent, ["one\ntwo\nthree", "abc", "abcd"]);
    assert_eq!((screen.matches("no_such_thing").count(), terminal.exit_code()), (1, Some(0)));
}

#[test]
fn remembered_leading_words_cover_other_arguments_and_no_other_command() {
    let shell = |command| call("shell", json!({ "command": command }));
    let model = Server::playing([
        shell("git version"),
        shell("git version --build-options | head"),
        shell("git init"),
    ]);
    let site = Site::new();
    site.job_file(&model.model(), "policy.tier = 'automation'");
    let mut terminal = Terminal::open(&site, &["run", "job.toml"]);
    terminal.shows("[w]ords `git version`", 1);
    terminal.types("w\r");
    terminal.shows("[w]ords `git init`", 1);
    terminal.types("n\r");
    assert_eq!(terminal.exit_code(), Some(0));
    assert!(model.results()[1].contains("exit status 0"), "{:?}", model.results());
    assert!(site.flyball(&["grants"]).exits(0).out.contains("git version ..."));
}

#[test]
fn the_models_question_is_answered_at_the_terminal() {
    let (site, model) =
        (Site::new(), Server::playing([call("ask_user", json!({ "question": "Which month?" }))]));
    site.job_file(&model.model(), "ask_user = true");
    let mut terminal = Terminal::open(&site, &["run", "job.toml"]);
    assert!(terminal.shows("Your reply: ", 1).contains("  Which month?"));
    terminal.types("May\r");
    assert_eq!((terminal.exit_code(), model.results()), (Some(0), vec!["May".into()]));
}
