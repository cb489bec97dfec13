//! Headless Chromium, driven through chromedriver. Elements are named by CSS selectors.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::{Mutex, MutexGuard, PoisonError};

use gateway_testkit::{
    ADMIN_PASSWORD, ADMIN_USER, Gateway, Setup, Value, Wire, eventually, eventually_eq,
    has_program, json, request,
};
use rustix::process::{Pid, Signal, geteuid, kill_process_group};

pub const TAB: char = '\u{e004}';
pub const ENTER: char = '\u{e007}';
pub const DOWN: char = '\u{e015}';
/// Control and `a`, their release, and Backspace.
const ERASE: &str = "\u{e009}a\u{e000}\u{e003}";

/// Leads a process group that holds the browser too.
struct Driver(Child);

impl Drop for Driver {
    fn drop(&mut self) {
        let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
        let _ = self.0.wait();
    }
}

pub struct Browser {
    address: SocketAddr,
    session: String,
    _driver: Driver,
    /// Its directory holds the browser's profile.
    _setup: Setup,
    _turn: MutexGuard<'static, ()>,
}

impl Browser {
    /// Skips the test without chromedriver. One runs at a time, as each is heavy.
    pub fn start() -> Option<Self> {
        static TURN: Mutex<()> = Mutex::new(());
        if !has_program("chromedriver") {
            return None;
        }
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let setup = crate::setup();
        let log = setup.path("chromedriver.log");
        let mut command = Command::new("chromedriver");
        command
            .arg("--port=0")
            .env("TMPDIR", setup.path(""))
            .stdout(File::create(&log).unwrap())
            .process_group(0);
        let driver = Driver(command.spawn().unwrap());
        let port = || {
            let log = fs::read_to_string(&log).ok()?;
            let (_, rest) = log.split_once("successfully on port ")?;
            rest.split_once('.')?.0.parse::<u16>().ok()
        };
        eventually("chromedriver listens", || port().is_some());
        let address = (Ipv4Addr::LOCALHOST, port().unwrap()).into();

        let mut flags = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-dev-shm-usage",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--no-first-run",
            "--window-size=1280,900",
        ];
        // Chromium will not start as root with its sandbox on.
        flags.extend(geteuid().is_root().then_some("--no-sandbox"));
        let wanted = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"args": flags},
            "goog:loggingPrefs": {"browser": "WARNING"},
            "timeouts": {"implicit": 20_000},
        }}});
        let session = post(address, "/session", &wanted);
        Some(Self {
            address,
            session: session["sessionId"].as_str().unwrap().to_owned(),
            _driver: driver,
            _setup: setup,
            _turn: turn,
        })
    }

    #[track_caller]
    fn post(&self, command: &str, body: Value) -> Value {
        let path = format!("/session/{}/{command}", self.session);
        post(self.address, &path, &body)
    }

    /// With the login in the address, which is the hardest case for the page's own requests.
    pub fn open(&self, gateway: &Gateway) {
        let address = gateway.admin_address.unwrap();
        let url = format!("http://{ADMIN_USER}:{ADMIN_PASSWORD}@{address}/");
        self.post("url", json!({"url": url}));
        self.await_text("#connection", "Live");
    }

    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        let found = self.post(
            "element",
            json!({"using": "css selector", "value": selector}),
        );
        let id = found.as_object().unwrap().values().next().unwrap();
        self.post(&format!("element/{}/{action}", id.as_str().unwrap()), body);
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    /// Types over what the field holds.
    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({"text": format!("{ERASE}{text}")}));
    }

    /// Presses a key on whatever has the focus.
    pub fn press(&self, key: char) {
        let strokes = ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes});
        self.post("actions", json!({"actions": [keyboard]}));
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        let script = format!("return {expression}");
        self.post("execute/sync", json!({"script": script, "args": []}))
    }

    /// Sends a command of the DevTools protocol.
    pub fn emulate(&self, command: &str, parameters: Value) {
        let command = format!("Emulation.{command}");
        self.post(
            "goog/cdp/execute",
            json!({"cmd": command, "params": parameters}),
        );
    }

    /// Of the elements that are shown. An SVG title counts as shown with its parent.
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let texts = self.evaluate(&format!(
            "[...document.querySelectorAll({})]
                .filter(each => (each.localName === 'title' ? each.parentNode : each).checkVisibility())
                .map(each => each.textContent)",
            json!(selector)
        ));
        serde_json::from_value(texts).unwrap()
    }

    pub fn text(&self, selector: &str) -> String {
        self.texts(selector).join("\n")
    }

    /// The number that the text starts with, or 0.
    pub fn number(&self, selector: &str) -> f64 {
        let text = self.text(selector).replace(',', "");
        let mut words = text.split(|each: char| !each.is_ascii_digit() && each != '.');
        words.next().unwrap().parse().unwrap_or(0.0)
    }

    #[track_caller]
    pub fn await_text(&self, selector: &str, part: &str) {
        eventually_eq(part.to_owned(), || match self.text(selector) {
            text if text.contains(part) => part.to_owned(),
            text => text,
        });
    }

    /// The id of the element that has the focus.
    pub fn focus(&self) -> Value {
        self.evaluate("document.activeElement.id")
    }

    /// Warnings and errors since the last call.
    pub fn console(&self) -> Vec<String> {
        let entries = self.post("se/log", json!({"type": "browser"}));
        let message = |entry: &Value| entry["message"].as_str().unwrap().to_owned();
        entries.as_array().unwrap().iter().map(message).collect()
    }
}

#[track_caller]
fn post(driver: SocketAddr, path: &str, body: &Value) -> Value {
    let answer =
        Wire::connect(driver).ask(request(&format!("POST {path}"), &[], &body.to_string()));
    assert_eq!(answer.status(), 200, "{path} {body}: {}", answer.text());
    answer.json()["value"].take()
}
