//! Short causes from the errors of `object_store`, which nest deeply and quote whole responses.

use std::error::Error;

const MAX_CHARS: usize = 200;

pub(super) fn describe(error: &object_store::Error) -> String {
    let mut innermost: &dyn Error = error;
    while let Some(source) = innermost.source() {
        innermost = source;
    }
    shorten(&innermost.to_string())
}

/// S3 answers 404 both for an object and for its bucket.
pub(super) fn is_absent_object(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::NotFound { .. }) && !describe(error).contains("NoSuchBucket")
}

/// Of a response's body only S3's error code is kept. The rest can quote the request, with its token.
pub(super) fn shorten(text: &str) -> String {
    let short = match text.strip_prefix("Server returned non-2xx status code: ") {
        Some(response) => {
            let (status, body) = response.split_once(':').unwrap_or((response, ""));
            let code = body.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>"));
            let code = code.map(|(code, _)| format!(" ({code})")).unwrap_or_default();
            format!("the server answered {status}{code}")
        }
        None => text.split(['<', '\n']).next().unwrap_or_default().to_owned(),
    };
    short.chars().filter(|char| !char.is_control()).take(MAX_CHARS).collect()
}
