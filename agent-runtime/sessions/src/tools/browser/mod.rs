//! The browser tool: Chromium in the guest, driven from the host.

mod devtools;
mod page;
#[cfg(test)]
mod tests;
mod video;

use rewarm_types::model::Call;
use rewarm_types::session::Entry;
use serde::Deserialize;
use tokio::io::DuplexStream;

use self::page::{Action, Page};
use super::{Done, Tools, invalid, parse};
use crate::Result;
use crate::work::Pipe;
use crate::work::orientation::FIND_BROWSER;

/// A script that runs Chromium with its DevTools pipe on standard input and output. The VM is its sandbox.
fn launch() -> String {
    format!("browser=$({FIND_BROWSER}) || {LAUNCH}")
}

const LAUNCH: &str = r#"{ echo 'there is no Chromium; add `chromium` to `packages` under [base] in rewarm.toml' >&2; exit 1; }
exec "$browser" --headless --remote-debugging-pipe --no-sandbox --no-zygote --disable-gpu --disable-dev-shm-usage \
    --no-first-run --disable-background-networking --disable-component-update --disable-hang-monitor --disable-extensions \
    --user-data-dir="$(mktemp -d)" about:blank 3<&0 4>&1 </dev/null >&2"#;

/// A browser that lasts until the turn's work is delivered.
pub(super) struct InGuest {
    page: Page<DuplexStream>,
    process: Pipe,
}

#[derive(Deserialize)]
struct Browse {
    #[serde(flatten)]
    action: Action,
    keep: Option<Keep>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Keep {
    Before,
    After,
}

impl InGuest {
    pub(super) fn into_video(self) -> Option<Vec<u8>> {
        self.page.video.encode()
    }
}

impl Tools {
    pub(super) async fn browse(&mut self, call: &Call) -> Result<Done> {
        let Browse { action, keep } = parse(call)?;
        let vm = self.turn_vm.writable().await?;
        self.begin(call, None, Vec::new()).await?;
        let failed = |error: String, process: &Pipe| {
            invalid(format!("the browser failed: {error}\n{}", process.complaint()))
        };
        let browser = match &mut self.browser {
            Some(browser) => browser,
            none => {
                let (stream, process) = vm.pipe(vm.command(["sh", "-c", &launch()])).await?;
                let page = Page::open(stream).await.map_err(|error| failed(error.to_string(), &process))?;
                none.insert(InGuest { page, process })
            }
        };
        let wants_picture = keep.is_some() || matches!(action, Action::Open { .. } | Action::Screenshot);
        let (text, picture) = match browser.page.act(action, wants_picture).await {
            Ok(seen) => seen,
            Err(devtools::Error::Refused(said)) => return Err(invalid(said)),
            Err(error) => {
                let error = failed(error.to_string(), &browser.process);
                self.put_down().await?;
                return Err(error);
            }
        };
        let mut done = Done::saying(text);
        if let Some(picture) = picture {
            let label = keep
                .map_or("screenshot", |keep| if matches!(keep, Keep::Before) { "before" } else { "after" });
            let name = self.keep_image(label, picture).await?;
            if keep.is_some() {
                self.work.log.append(Entry::Evidence { name: name.clone() }).await?;
            }
            done.images.push(name);
        }
        Ok(done)
    }
}
