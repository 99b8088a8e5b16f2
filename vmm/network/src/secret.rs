//! Secrets. Each is read from its file when it is needed, so a new one takes effect at once.

use std::fs::OpenOptions;
use std::io::Read;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::header::HeaderValue;

use crate::SettingError;

const MAX_FILE_BYTES: usize = 16 * 1024;

/// How a secret is written in a header.
#[derive(Clone, Copy)]
pub(crate) enum Form<'a> {
    Bare,
    /// After a scheme such as `Bearer`.
    After(&'a str),
    /// As this user's password.
    Basic(&'a str),
}

/// Blocks to read the one line in `path`, without the space around it.
pub fn read_secret(path: &Path) -> Result<String, SettingError> {
    let mut bytes = Vec::new();
    // A named pipe would otherwise hold this thread for ever.
    (OpenOptions::new().read(true).custom_flags(nix::libc::O_NONBLOCK).open(path))
        .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| SettingError::File { path: path.to_owned(), cause })?;
    parse(&bytes)
        .map(str::to_owned)
        .map_err(|problem| SettingError::Secret { path: path.to_owned(), problem })
}

/// The same, on a thread that may block.
pub async fn load_secret(path: &Path) -> Result<String, SettingError> {
    let owned = path.to_owned();
    let read = tokio::task::spawn_blocking(move || read_secret(&owned)).await;
    read.map_err(|cause| SettingError::File { path: path.to_owned(), cause: cause.into() })?
}

/// Blocks to read the secret in `path`, and makes a header's value of it.
pub(crate) fn header_value(path: &Path, form: Form<'_>) -> Result<HeaderValue, SettingError> {
    let refuse = |problem| SettingError::Secret { path: path.to_owned(), problem };
    let secret = read_secret(path)?;
    let text = match form {
        Form::Bare => secret,
        Form::After(scheme) => format!("{scheme} {secret}"),
        Form::Basic(user) => format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{secret}"))),
    };
    let value = HeaderValue::try_from(text).ok().filter(|value| value.to_str().is_ok());
    let mut value = value.ok_or_else(|| refuse("has a character that is not ASCII"))?;
    value.set_sensitive(true);
    Ok(value)
}

fn parse(bytes: &[u8]) -> Result<&str, &'static str> {
    if bytes.len() > MAX_FILE_BYTES {
        return Err("is longer than 16 KiB");
    }
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or("is not UTF-8 text")?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err("is empty"),
        secret if secret.contains(char::is_control) => Err("is not one line without control characters"),
        secret => Ok(secret),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(content: &[u8], form: Form<'_>) -> Result<HeaderValue, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, content).unwrap();
        header_value(file.path(), form).map_err(|error| error.to_string())
    }

    #[test]
    fn what_editors_put_around_a_secret_is_not_part_of_it() {
        for content in ["s3 cret", "s3 cret\n", "s3 cret\r\n", "\u{feff}s3 cret\r\n\r\n", "\n s3 cret \t\n"] {
            assert_eq!(read(content.as_bytes(), Form::Bare).unwrap(), "s3 cret", "{content:?}");
        }
    }

    #[test]
    fn a_secret_follows_its_scheme_or_is_its_users_password() {
        assert_eq!(read(b"token\n", Form::After("Bearer")).unwrap(), "Bearer token");
        // The example in RFC 7617.
        assert_eq!(read("123£".as_bytes(), Form::Basic("test")).unwrap(), "Basic dGVzdDoxMjPCow==");
    }

    #[test]
    fn a_file_that_is_no_secret_is_refused_without_quoting_it() {
        for (content, problem) in [
            (&b" \n"[..], "is empty"),
            (b"s3cret\r\nX-Other: 1", "not one line"),
            (b"\xff\xfes\x003\x00", "not UTF-8"),
            (b"s\x003\x00", "not UTF-8"),
            ("s3cret\u{200b}".as_bytes(), "not ASCII"),
            (&b"s3cret".repeat(3000), "longer than 16 KiB"),
        ] {
            let message = read(content, Form::Bare).unwrap_err();
            assert!(message.contains(problem) && !message.contains("s3cret"), "{message}");
        }
    }
}
