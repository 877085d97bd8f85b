//! Headless Chromium, driven over the pipe of its DevTools protocol.

mod input;

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Home, until};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --remote-debugging-pipe \
                     --window-size=1440,1000";

/// A laptop's width in CSS pixels, and a phone's.
pub const WIDTHS: [u32; 2] = [1_280, 390];

/// One tab. The browser ends when its pipe closes.
pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    session: Value,
    calls: u64,
    /// All that the browser has said unasked.
    events: Vec<Value>,
}

impl Browser {
    pub fn open(home: &Home, url: &str) -> Self {
        let is_root = std::fs::metadata("/proc/self").unwrap().uid() == 0;
        let mut child = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#, "sh"])
            .args(FLAGS.split(' ').chain(is_root.then_some("--no-sandbox")))
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .arg(format!("--user-data-dir={}", home.path("chromium").display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let (pipe, (sender, messages)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            pipe.split(0)
                .map_while(|bytes| serde_json::from_slice(&bytes.ok()?).ok())
                .try_for_each(|it| sender.send(it))
        });
        let mut browser = Self { child, messages, session: Value::Null, calls: 0, events: Vec::new() };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))
            ["sessionId"]
            .take();
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.call("Page.navigate", json!({"url": url}));
        browser
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut message = json!({"id": self.calls, "method": method, "params": params});
        if !self.session.is_null() {
            message["sessionId"] = self.session.clone();
        }
        self.child.stdin.as_mut().unwrap().write_all(format!("{message}\0").as_bytes()).unwrap();
        loop {
            let mut message = self.messages.recv_timeout(Duration::from_secs(60)).expect("chromium answers");
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    /// The value of a JavaScript expression, or null if it throws.
    pub fn value(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}))["result"]["value"].take()
    }

    #[track_caller]
    pub fn await_truth(&mut self, expression: &str) {
        until(expression, || {
            std::thread::sleep(Duration::from_millis(50));
            (self.value(expression) == true).then_some(())
        });
    }

    /// Loads `url` anew, on a screen of one of the [`WIDTHS`]. The narrow one is a touch screen.
    pub fn visit(&mut self, url: &str, width: u32) {
        let is_phone = width < 600;
        self.call("Page.navigate", json!({"url": "about:blank"}));
        let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": is_phone});
        self.call("Emulation.setDeviceMetricsOverride", screen);
        self.call("Emulation.setTouchEmulationEnabled", json!({"enabled": is_phone, "maxTouchPoints": 2}));
        self.call("Page.navigate", json!({"url": url}));
        self.await_truth(&format!(
            "document.readyState == 'complete' && !!document.body.dataset.state && innerWidth == {width}"
        ));
    }

    /// Waits until the text of the element `id` contains `words`.
    #[track_caller]
    pub fn await_text(&mut self, id: &str, words: &str) {
        let element = format!("document.getElementById('{id}')");
        self.await_truth(&format!(
            "{element}.checkVisibility() && {element}.textContent.includes({})",
            json!(words)
        ));
    }

    /// Checks that no text or control reaches beyond the screen's sides, or those of a box that would hide it.
    #[track_caller]
    pub fn assert_nothing_cut_off(&mut self) {
        let cut = "[document.documentElement, ...document.querySelectorAll('body *')]
            .filter((it) => it.scrollWidth > it.clientWidth + 1 && !it.matches('input')
                && (it.matches('html') || getComputedStyle(it).overflowX != 'visible'))
            .map((it) => it.outerHTML.slice(0, 200))";
        assert_eq!(self.value(cut), json!([]));
    }

    /// Checks that the page has logged no error, and has asked nobody but `origin` for anything.
    #[track_caller]
    pub fn assert_clean(&self, origin: &str) {
        let of = |method: &'static str| {
            self.events.iter().filter(move |it| it["method"] == method).map(|it| &it["params"])
        };
        let errors = of("Runtime.exceptionThrown")
            .chain(of("Log.entryAdded").filter(|it| it["entry"]["level"] == "error"));
        assert_eq!(errors.collect::<Vec<_>>(), [&Value::Null; 0]);
        let urls: Vec<_> =
            of("Network.requestWillBeSent").map(|it| it["request"]["url"].as_str().unwrap()).collect();
        assert!(!urls.is_empty() && urls.iter().all(|url| url.starts_with(origin)), "{urls:?}");
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = (0..100).find(|_| {
            std::thread::sleep(Duration::from_millis(50));
            !matches!(self.child.try_wait(), Ok(None))
        });
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
