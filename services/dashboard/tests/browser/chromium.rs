//! Drives headless Chromium with real mouse and key events, over its DevTools pipe.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use rustix::process::{Pid, Signal, geteuid, kill_process_group};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::time::{Instant, sleep, timeout};

use crate::support::PATIENCE;

const FLAGS: [&str; 11] = [
    "--headless",
    "--remote-debugging-pipe",
    "--window-size=1280,900",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    // Browsers trust a loopback address as they do TLS, but not a name that leads there.
    "--host-resolver-rules=MAP ops.test 127.0.0.1",
];

/// A toast goes after a few seconds, or when the next comes, so a slow test could miss it.
const KEEP_TOASTS: &str = "window.toasts = [];
    new MutationObserver(changes => toasts.push(
        ...changes.filter(it => it.target.id === 'toast').flatMap(it => [...it.addedNodes]),
    )).observe(document, { childList: true, subtree: true })";

pub struct Browser {
    process: Child,
    commands: ChildStdin,
    messages: BufReader<ChildStdout>,
    session: Option<String>,
    last_id: u64,
    /// Every address that the page has asked for.
    pub requests: Vec<String>,
    /// Uncaught exceptions, and what the content policy blocked.
    pub errors: Vec<String>,
    _profile: TempDir,
}

impl Browser {
    pub async fn launch() -> Self {
        let profile = tempfile::tempdir().unwrap();
        let program = std::env::var_os("CHROMIUM").unwrap_or("chromium".into());
        let mut command = std::process::Command::new("sh");
        // Chromium reads commands from descriptor 3 and answers on 4.
        command
            .args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null"#])
            .arg(program)
            .args(FLAGS)
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .args(geteuid().is_root().then_some("--no-sandbox"))
            .env("TMPDIR", profile.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut process = Command::from(command).spawn().unwrap();
        let mut browser = Self {
            commands: process.stdin.take().unwrap(),
            messages: BufReader::new(process.stdout.take().unwrap()),
            process,
            session: None,
            last_id: 0,
            requests: Vec::new(),
            errors: Vec::new(),
            _profile: profile,
        };
        let blank = json!({ "url": "about:blank" });
        let tab = browser.call("Target.createTarget", blank).await;
        let tab = json!({ "targetId": tab["targetId"], "flatten": true });
        let attached = browser.call("Target.attachToTarget", tab).await;
        browser.session = attached["sessionId"].as_str().map(Into::into);
        for method in [
            "Runtime.enable",
            "Network.enable",
            "Log.enable",
            "Page.enable",
        ] {
            browser.call(method, json!({})).await;
        }
        let script = json!({ "source": KEEP_TOASTS });
        browser
            .call("Page.addScriptToEvaluateOnNewDocument", script)
            .await;
        browser
    }

    pub async fn open(&mut self, url: impl ToString) {
        let params = json!({ "url": url.to_string() });
        self.call("Page.navigate", params).await;
    }

    pub async fn resize(&mut self, width: u32) {
        let screen =
            json!({ "width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", screen)
            .await;
    }

    /// The value of a JavaScript expression. Null if the page was replaced meanwhile.
    pub async fn eval(&mut self, expression: &str) -> Value {
        let params =
            json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        self.try_call("Runtime.evaluate", params).await["result"]["result"]["value"].take()
    }

    /// The expression's value, once it is neither null nor false.
    pub async fn wait_for(&mut self, expression: &str) -> Value {
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            match self.eval(expression).await {
                Value::Null | Value::Bool(false) => sleep(PATIENCE / 2400).await,
                value => return value,
            }
        }
        let page = self.eval("document.body.innerText").await;
        panic!("never true: {expression}\n{page}\n{:?}", self.errors);
    }

    /// Waits until an element that matches shows `text`.
    pub async fn see(&mut self, selector: &str, text: &str) {
        self.wait_for(&format!("!!{}", find(selector, text))).await;
    }

    /// Waits until no element that matches shows `text`.
    pub async fn see_no(&mut self, selector: &str, text: &str) {
        self.wait_for(&format!("!{}", find(selector, text))).await;
    }

    /// Waits for a toast of that tone with `text`, later than the last that was waited for.
    pub async fn see_toast(&mut self, tone: &str, text: &str) {
        let (tone, text) = (json!(tone), json!(text));
        let is_it = format!("it => it.className === {tone} && it.textContent.includes({text})");
        let script = format!("toasts.splice(0, toasts.findIndex({is_it}) + 1).length > 0");
        self.wait_for(&script).await;
    }

    /// Clicks the first element that matches and shows `text`, and takes the pointer away.
    pub async fn click(&mut self, selector: &str, text: &str) {
        let at = self.point_at(selector, text).await;
        self.click_at(&at).await;
        self.point_away().await;
    }

    /// Rests the pointer on it, once it is on and nothing covers it, and says where that is.
    pub async fn point_at(&mut self, selector: &str, text: &str) -> Value {
        let script = format!(
            "(element => {{
                element.scrollIntoView({{ block: 'nearest' }});
                const box = element.getClientRects()[0];
                const [x, y] = [box.x + box.width / 2, box.y + box.height / 2];
                const isReady = !document.querySelector('[aria-busy]') && !element.ariaDisabled;
                return isReady && element.contains(document.elementFromPoint(x, y)) && [x, y];
            }})({})",
            find(selector, text)
        );
        let mut at = self.wait_for(&script).await;
        loop {
            self.mouse("mouseMoved", &at).await;
            // It may have moved before the pointer got there.
            let before = std::mem::replace(&mut at, self.wait_for(&script).await);
            if at == before {
                return at;
            }
        }
    }

    pub async fn point_away(&mut self) {
        self.mouse("mouseMoved", &json!([1, 1])).await;
    }

    pub async fn click_at(&mut self, at: &Value) {
        self.mouse("mousePressed", at).await;
        self.mouse("mouseReleased", at).await;
    }

    async fn mouse(&mut self, kind: &str, at: &Value) {
        let button = if kind == "mouseMoved" { "none" } else { "left" };
        let event =
            json!({ "type": kind, "x": at[0], "y": at[1], "button": button, "clickCount": 1 });
        self.call("Input.dispatchMouseEvent", event).await;
    }

    pub async fn type_text(&mut self, text: &str) {
        self.call("Input.insertText", json!({ "text": text })).await;
    }

    pub async fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            character => (0, character),
        };
        for kind in ["keyDown", "keyUp"] {
            let event =
                json!({ "type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text });
            self.call("Input.dispatchKeyEvent", event).await;
        }
    }

    pub async fn call(&mut self, method: &str, params: Value) -> Value {
        let mut answer = self.try_call(method, params).await;
        assert!(answer["error"].is_null(), "{method}: {answer}");
        answer["result"].take()
    }

    async fn try_call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut command = json!({ "id": self.last_id, "method": method, "params": params });
        if let Some(session) = &self.session {
            command["sessionId"] = session.as_str().into();
        }
        // If Chromium is gone, reading says so.
        _ = (self.commands.write_all(format!("{command}\0").as_bytes())).await;
        loop {
            let mut bytes = Vec::new();
            let read = timeout(PATIENCE, self.messages.read_until(0, &mut bytes)).await;
            read.expect("Chromium does not answer").unwrap();
            let gone = "Chromium exited, or is neither on PATH nor named by CHROMIUM";
            assert_eq!(bytes.pop(), Some(0), "{gone}");
            let message: Value = serde_json::from_slice(&bytes).unwrap();
            if message["id"] == self.last_id {
                return message;
            }
            self.note(&message["method"], &message["params"]);
        }
    }

    fn note(&mut self, event: &Value, details: &Value) {
        if event == "Network.requestWillBeSent" {
            let url = details["request"]["url"].as_str();
            self.requests.extend(url.map(Into::into));
        } else if event == "Runtime.exceptionThrown" || details["entry"]["source"] == "security" {
            self.errors.push(details.to_string());
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if let Some(group) = self.process.id().and_then(|id| Pid::from_raw(id as i32)) {
            _ = kill_process_group(group, Signal::KILL);
        }
    }
}

fn find(selector: &str, text: &str) -> String {
    let (selector, text) = (json!(selector), json!(text));
    format!(
        "[...document.querySelectorAll({selector})]
            .find(element => element.checkVisibility() && element.innerText.includes({text}))"
    )
}
