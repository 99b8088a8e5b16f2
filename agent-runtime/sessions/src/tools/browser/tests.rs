//! Against this host's Chromium, started as the guest's is. `make test-full` drives one in a guest.

use std::process::Stdio;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::launch;
use super::page::Page;

const FORM: &str = r#"<title>Form</title><body style="background: #f00">
    <form onsubmit="document.body.style.background = '#00f'; out.innerText = 'Hello, ' + who.value; alert('sent'); return false">
    <input id="who"></form><p id="out"></p><p style="height: 2000px"></p><button data-x='"' onclick="missing()">Far down</button>"#;

/// Plays a video, and returns its size, its length, and its colour at the start and at the end.
const PLAY: &str = "(async url => {
    const video = Object.assign(document.createElement('video'), { src: url, muted: true, playbackRate: 8 });
    const colour = () => {
        const canvas = new OffscreenCanvas(1280, 800).getContext('2d');
        canvas.drawImage(video, 0, 0);
        const [red, , blue] = canvas.getImageData(900, 400, 1, 1).data;
        return red > 200 && blue < 60 ? 'red' : blue > 200 && red < 60 ? 'blue' : `${red} ${blue}`;
    };
    const next = event => new Promise((done, fail) => { video[event] = done; video.onerror = () => fail(new Error(video.error.message)); });
    document.body.append(video);
    await new Promise(done => video.requestVideoFrameCallback(done));
    const first = colour();
    video.play();
    await next('onended');
    return [video.videoWidth, video.videoHeight, video.duration, first, colour()];
})";

#[tokio::test]
async fn a_page_is_typed_into_clicked_and_pictured_and_the_video_of_that_plays() {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("form.html"), FORM).unwrap();
    let mut chromium = tokio::process::Command::new("sh");
    // The name resolves nothing, so the browser reaches no server of its own accord.
    chromium
        .args(["-c", &launch().replace("--headless", "--headless --host-resolver-rules='MAP * ~NOTFOUND'")]);
    chromium.env("HOME", home.path()).env("TMPDIR", home.path()).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut chromium = chromium.stderr(Stdio::null()).spawn().unwrap();
    let stream = tokio::io::join(chromium.stdout.take().unwrap(), chromium.stdin.take().unwrap());
    let mut page = Page::open(stream).await.expect("Chromium is installed, as `scripts/setup` does");
    let mut act = async |action: Value, wants_picture| {
        page.act(serde_json::from_value(action).unwrap(), wants_picture).await
    };

    let url = format!("file://{}/form.html", home.path().display());
    let (text, picture) = act(json!({ "action": "open", "url": url }), true).await.unwrap();
    assert!(text.contains("Form\n") && text.contains("Far down"), "{text}");
    assert_eq!(picture.unwrap()[16..24], [0, 0, 5, 0, 0, 0, 3, 32]);
    act(json!({ "action": "type", "selector": "#who", "text": "wörld" }), false).await.unwrap();
    let (text, _) = act(json!({ "action": "press", "text": "enter" }), false).await.unwrap();
    assert!(text.contains("Hello, wörld") && text.contains("reported: sent"), "{text}");
    let (text, _) = act(json!({ "action": "click", "selector": "[data-x='\"']" }), false).await.unwrap();
    assert!(text.contains("missing is not defined"), "{text}");
    let error = act(json!({ "action": "click", "selector": "#none" }), false).await.unwrap_err();
    assert!(error.to_string().contains("nothing matches"), "{error}");

    let video = BASE64_STANDARD.encode(page.video.encode().unwrap());
    let play = json!({ "action": "evaluate", "text": format!("{PLAY}('data:video/webm;base64,{video}')") });
    let (played, _) = page.act(serde_json::from_value(play).unwrap(), false).await.unwrap();
    let played: Value = serde_json::from_str(&played).unwrap();
    assert_eq!(
        [&played[0], &played[1], &played[3], &played[4]],
        [&json!(1280), &json!(800), &json!("red"), &json!("blue")]
    );
    assert!((4.0..5.5).contains(&played[2].as_f64().unwrap()), "{played}");
    drop(page);
    chromium.wait().await.unwrap();
}
