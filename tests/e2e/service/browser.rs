//! Headless Chromium, driven through its DevTools protocol.

use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::TempDir;
use tungstenite::{Message, WebSocket};

use crate::site::wait_for;

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--no-proxy-server",
    "--remote-debugging-port=0",
];

pub(super) struct Browser {
    socket: WebSocket<TcpStream>,
    session: Value,
    calls: u64,
    /// The page's uncaught errors, and what its content security policy has blocked.
    pub(super) errors: Vec<String>,
    _process: Process,
    _profile: TempDir,
}

struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        killpg(Pid::from_raw(self.0.id().try_into().unwrap()), Signal::SIGKILL).unwrap();
        self.0.wait().unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "The page was {}",
                self.eval("location.hash + ' ' + document.body.innerText")
            );
        }
    }
}

impl Browser {
    /// Starts the browser that `FLYBALL_CHROMIUM` names, or one on `PATH`. Without one, the test fails.
    pub(super) fn start() -> Self {
        let on_path = |name: &&str| {
            std::env::split_paths(&std::env::var_os("PATH").unwrap())
                .any(|it| it.join(name).is_file())
        };
        let found = || {
            ["chromium", "chromium-browser", "google-chrome"]
                .into_iter()
                .find(on_path)
                .map(Into::into)
        };
        let program = std::env::var_os("FLYBALL_CHROMIUM").or_else(found).expect(
            "the console's tests need a browser: install `chromium`, or name one in FLYBALL_CHROMIUM",
        );
        let (profile, mut command) = (TempDir::new().unwrap(), Command::new(program));
        command.args(FLAGS).arg(format!("--user-data-dir={}", profile.path().display()));
        // Chromium does not start as root with its own sandbox.
        command.args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"));
        let process = Process(
            command.stdout(Stdio::null()).stderr(Stdio::null()).process_group(0).spawn().unwrap(),
        );
        let (port, path) = wait_for("the browser", || {
            let said = std::fs::read_to_string(profile.path().join("DevToolsActivePort")).ok()?;
            said.split_once('\n').map(|(port, path)| (port.to_owned(), path.to_owned()))
        });
        let stream = TcpStream::connect(format!("127.0.0.1:{port}")).unwrap();
        stream.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        let (socket, _) =
            tungstenite::client(format!("ws://127.0.0.1:{port}{path}"), stream).unwrap();
        let mut browser = Self {
            socket,
            session: Value::Null,
            calls: 0,
            errors: Vec::new(),
            _process: process,
            _profile: profile,
        };
        browser.open_tab();
        browser
    }

    /// Opens another tab, which is the one that is driven from now on.
    pub(super) fn open_tab(&mut self) {
        self.session = Value::Null;
        let page =
            self.call("Target.createTarget", json!({ "url": "about:blank", "newWindow": true }));
        let attached = self.call(
            "Target.attachToTarget",
            json!({ "targetId": page["targetId"], "flatten": true }),
        );
        self.session = attached["sessionId"].clone();
        for domain in ["Runtime", "Log"] {
            self.call(&format!("{domain}.enable"), json!({}));
        }
        self.resize(1280, 900);
    }

    pub(super) fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({ "id": self.calls, "method": method, "params": params });
        if self.session.is_string() {
            call["sessionId"] = self.session.clone();
        }
        self.socket.send(Message::text(call.to_string())).unwrap();
        loop {
            let said: Value =
                serde_json::from_slice(&self.socket.read().unwrap().into_data()).unwrap();
            if said["id"] == self.calls {
                return said["result"].clone();
            } else if said["method"] == "Runtime.exceptionThrown"
                || said["params"]["entry"]["source"] == "security"
            {
                self.errors.push(said["params"].to_string());
            }
        }
    }

    pub(super) fn resize(&mut self, width: u32, height: u32) {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    pub(super) fn go(&mut self, url: &str) {
        self.call("Page.navigate", json!({ "url": url }));
    }

    pub(super) fn eval(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({ "expression": expression, "returnByValue": true }))["result"]["value"].clone()
    }

    /// Waits for a visible element that matches `selector` and holds `text`, and returns its
    /// centre.
    #[track_caller]
    pub(super) fn sees(&mut self, selector: &str, text: &str) -> Value {
        let find = format!(
            "{{ const it = [...document.querySelectorAll({})].find(it => it.checkVisibility() && it.textContent.includes({})); \
             window.seen = it; it.scrollIntoView({{ block: 'nearest' }}); const box = it.getBoundingClientRect(); [box.x + box.width / 2, box.y + box.height / 2] }}",
            json!(selector),
            json!(text)
        );
        wait_for(&format!("{selector} with {text}"), || {
            Some(self.eval(&find)).filter(Value::is_array)
        })
    }

    #[track_caller]
    pub(super) fn click(&mut self, selector: &str, text: &str) {
        // The page may change between the look and the click, which then goes nowhere.
        wait_for(&format!("a click on {selector} with {text}"), || {
            let at = self.sees(&format!("{selector}:not([aria-disabled])"), text);
            self.eval("window.missed = true; seen.addEventListener('click', () => { window.missed = false }); \
                seen.addEventListener('mousedown', () => { window.missed = seen.role !== 'option' })");
            self.click_at(&at);
            (self.eval("window.missed") != true).then_some(())
        });
    }

    pub(super) fn click_at(&mut self, at: &Value) {
        for kind in ["mousePressed", "mouseReleased"] {
            self.call(
                "Input.dispatchMouseEvent",
                json!({ "type": kind, "x": at[0], "y": at[1], "button": "left", "clickCount": 1 }),
            );
        }
    }

    pub(super) fn write(&mut self, text: &str) {
        self.call("Input.insertText", json!({ "text": text }));
    }

    pub(super) fn press(&mut self, key: &str) {
        let code = match key {
            "Tab" => 9,
            "Enter" => 13,
            _ => 0,
        };
        let text = if key == "Enter" { "\r" } else { "" };
        for kind in ["keyDown", "keyUp"] {
            self.call(
                "Input.dispatchKeyEvent",
                json!({ "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text }),
            );
        }
    }

    /// Presses Tab until `expression` is true of the focused element, which it calls `it`.
    #[track_caller]
    pub(super) fn tab_to(&mut self, expression: &str) {
        let there = (0..40).any(|_| {
            self.press("Tab");
            self.eval(&format!("{{ const it = document.activeElement; {expression} }}")) == true
        });
        assert!(there, "the keyboard does not reach {expression}");
    }
}
