//! A person's mouse, fingers and keys. Unlike a script's `click()`, they reach only what is in sight or has the focus.

use serde_json::{Value, json};

use super::Browser;

impl Browser {
    /// Scrolls to the first element for `selector`, and returns its middle on the screen.
    #[track_caller]
    pub fn reveal(&mut self, selector: &str) -> [f64; 2] {
        let middle = self.value(&format!(
            "((element) => {{
                element.scrollIntoView({{block: 'center'}});
                const {{x, y, width, height}} = element.getBoundingClientRect();
                const middle = [x + width / 2, y + height / 2];
                return element.contains(document.elementFromPoint(...middle)) && middle;
            }})(document.querySelector({}))",
            json!(selector)
        ));
        serde_json::from_value(middle).unwrap_or_else(|_| panic!("{selector} is missing or covered"))
    }

    pub fn hover(&mut self, [x, y]: [f64; 2]) {
        self.call("Input.dispatchMouseEvent", json!({"type": "mouseMoved", "x": x, "y": y}));
    }

    #[track_caller]
    pub fn click(&mut self, selector: &str) {
        let [x, y] = self.reveal(selector);
        for kind in ["mousePressed", "mouseReleased"] {
            let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
            self.call("Input.dispatchMouseEvent", event);
        }
    }

    /// Puts a finger on the start of each stroke, and moves all to their ends.
    pub fn touch(&mut self, strokes: &[[[f64; 2]; 2]]) {
        for step in 0..=4 {
            let between = |from: f64, to: f64| from + (to - from) * f64::from(step) / 4.0;
            let fingers = strokes.iter().enumerate().map(
                |(id, [from, to])| json!({"id": id, "x": between(from[0], to[0]), "y": between(from[1], to[1])}),
            );
            let kind = if step == 0 { "touchStart" } else { "touchMove" };
            self.call(
                "Input.dispatchTouchEvent",
                json!({"type": kind, "touchPoints": fingers.collect::<Value>()}),
            );
        }
        self.call("Input.dispatchTouchEvent", json!({"type": "touchEnd", "touchPoints": []}));
    }

    pub fn insert(&mut self, text: &str) {
        self.call("Input.insertText", json!({"text": text}));
    }

    pub fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            "Escape" => (27, ""),
            _ => (0, ""),
        };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text});
            self.call("Input.dispatchKeyEvent", event);
        }
    }

    /// Runs an editing command, such as `paste`, as its shortcut would.
    pub fn edit(&mut self, command: &str) {
        self.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "commands": [command]}));
    }

    /// Presses Tab until the focus is on an element for `selector`.
    #[track_caller]
    pub fn tab_to(&mut self, selector: &str) {
        let has_focus = format!("document.activeElement.matches({})", json!(selector));
        let is_reached = (0..40).any(|_| {
            self.press("Tab");
            self.value(&has_focus) == true
        });
        assert!(is_reached, "Tab does not reach {selector}");
    }
}
