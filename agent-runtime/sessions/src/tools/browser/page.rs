//! One tab: what can be done in it, and what it then shows.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep};

use super::devtools::{DevTools, Error};
use super::video::{HEIGHT, Video, WIDTH};

const LOAD_LIMIT: Duration = Duration::from_secs(60);
const MAX_WAIT_SECONDS: f64 = 60.0;
/// How often a page that is loading or being waited for is looked at.
const GLANCE: Duration = Duration::from_millis(200);
/// How long the video shows the result of each action.
const DWELL: Duration = Duration::from_secs(1);

/// A script that scrolls an element into view, and returns its middle.
const LOCATE: &str = "(selector => {
    const element = document.querySelector(selector);
    if (!element) throw new Error('nothing matches the selector');
    element.scrollIntoView({ block: 'center', behavior: 'instant' });
    const box = element.getBoundingClientRect();
    return [box.x + box.width / 2, box.y + box.height / 2];
})";

const DESCRIBE: &str =
    "`${location.href}\n${document.title}\n\n${(document.body?.innerText ?? '').slice(0, 8000)}`";

/// The keys that are no characters, with their codes.
const KEYS: [(&str, u8); 9] = [
    ("Backspace", 8),
    ("Tab", 9),
    ("Enter", 13),
    ("Escape", 27),
    ("ArrowLeft", 37),
    ("ArrowUp", 38),
    ("ArrowRight", 39),
    ("ArrowDown", 40),
    ("Delete", 46),
];

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub(super) enum Action {
    Open { url: String },
    Click { selector: String },
    Type { selector: Option<String>, text: String },
    Press { text: String },
    Evaluate { text: String },
    Wait { seconds: f64 },
    Screenshot,
}

pub(super) struct Page<S> {
    tools: DevTools<S>,
    pub(super) video: Video,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Page<S> {
    pub(super) async fn open(stream: S) -> Result<Self, Error> {
        let mut tools = DevTools::new(stream);
        let target = tools.call("Target.createTarget", json!({ "url": "about:blank" })).await?;
        let attached = tools
            .call("Target.attachToTarget", json!({ "targetId": target["targetId"], "flatten": true }))
            .await?;
        tools.session = attached["sessionId"].as_str().map(str::to_owned);
        let size = json!({ "width": WIDTH, "height": HEIGHT, "deviceScaleFactor": 1, "mobile": false });
        tools.call("Emulation.setDeviceMetricsOverride", size).await?;
        for domain in ["Page.enable", "Runtime.enable"] {
            tools.call(domain, json!({})).await?;
        }
        Ok(Self { tools, video: Video::default() })
    }

    /// Returns what the page says afterwards and, if it is wanted, a PNG of it.
    pub(super) async fn act(
        &mut self,
        action: Action,
        wants_picture: bool,
    ) -> Result<(String, Option<Vec<u8>>), Error> {
        let mut value = None;
        match action {
            Action::Open { url } => {
                if let Some(problem) =
                    self.tools.call("Page.navigate", json!({ "url": url })).await?["errorText"].as_str()
                {
                    return Err(Error::Refused(format!("{url}: {problem}")));
                }
            }
            Action::Click { selector } => self.click(&selector).await?,
            Action::Type { selector, text } => {
                if let Some(selector) = selector {
                    self.click(&selector).await?;
                }
                self.tools.call("Input.insertText", json!({ "text": text })).await?;
            }
            Action::Press { text } => self.press(&text).await?,
            Action::Evaluate { text } => value = Some(self.evaluate(&text).await?.to_string()),
            Action::Wait { seconds } => {
                let end = Instant::now() + Duration::from_secs_f64(seconds.clamp(0.0, MAX_WAIT_SECONDS));
                while Instant::now() < end {
                    self.film(GLANCE).await?;
                    sleep(GLANCE).await;
                }
            }
            Action::Screenshot => {}
        }
        self.settle().await?;
        self.film(DWELL).await?;
        let mut text = match value {
            Some(value) => value,
            None => self.evaluate(DESCRIBE).await?.as_str().unwrap_or_default().to_owned(),
        };
        text.extend(
            self.tools.complaints.drain(..).map(|complaint| format!("\n[The page reported: {complaint}]")),
        );
        Ok((text, if wants_picture { Some(self.picture(json!({ "format": "png" })).await?) } else { None }))
    }

    async fn evaluate(&mut self, expression: &str) -> Result<Value, Error> {
        let params = json!({ "expression": expression, "returnByValue": true, "awaitPromise": true });
        let answer = self.tools.call("Runtime.evaluate", params).await?;
        match answer.get("exceptionDetails") {
            Some(details) => Err(Error::Refused(
                details["exception"]["description"].as_str().unwrap_or("the script threw").to_owned(),
            )),
            None => Ok(answer["result"]["value"].clone()),
        }
    }

    async fn click(&mut self, selector: &str) -> Result<(), Error> {
        let middle = self.evaluate(&format!("{LOCATE}({})", Value::from(selector))).await?;
        for kind in ["mousePressed", "mouseReleased"] {
            let event =
                json!({ "type": kind, "x": middle[0], "y": middle[1], "button": "left", "clickCount": 1 });
            self.tools.call("Input.dispatchMouseEvent", event).await?;
        }
        Ok(())
    }

    async fn press(&mut self, key: &str) -> Result<(), Error> {
        let unknown = || {
            Error::Refused(format!(
                "the keys are {}; `type` enters text",
                KEYS.map(|(name, _)| name).join(", ")
            ))
        };
        let (key, code) =
            KEYS.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).ok_or_else(unknown)?;
        for kind in ["keyDown", "keyUp"] {
            let text = if key == "Enter" { "\r" } else { "" };
            let event =
                json!({ "type": kind, "key": key, "code": key, "windowsVirtualKeyCode": code, "text": text });
            self.tools.call("Input.dispatchKeyEvent", event).await?;
        }
        Ok(())
    }

    /// Waits for any load that the action began. A page that never finishes is shown as it is.
    async fn settle(&mut self) -> Result<(), Error> {
        let deadline = Instant::now() + LOAD_LIMIT;
        while Instant::now() < deadline {
            sleep(GLANCE).await;
            match self.evaluate("document.readyState").await {
                Ok(state) if state == "complete" => break,
                Ok(_) | Err(Error::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    async fn film(&mut self, duration: Duration) -> Result<(), Error> {
        match self.picture(json!({ "format": "webp", "quality": 70 })).await {
            Ok(frame) => self.video.add(&frame, duration),
            // The page is between two documents.
            Err(Error::Refused(_)) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn picture(&mut self, format: Value) -> Result<Vec<u8>, Error> {
        let answer = self.tools.call("Page.captureScreenshot", format).await?;
        answer["data"].as_str().and_then(|data| BASE64_STANDARD.decode(data).ok()).ok_or(Error::Ended)
    }
}
