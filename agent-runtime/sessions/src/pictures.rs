//! Pictures, from a tool or with a prompt.

use base64::prelude::{BASE64_STANDARD, Engine};
use rewarm_types::session::MAX_PICTURE_BYTES;

use crate::{Error, Result, digest};

const MAX_IN_A_PROMPT: usize = 4;

fn format_of(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("png"),
        [0xff, 0xd8, 0xff, ..] => Some("jpg"),
        _ => None,
    }
}

pub(crate) fn is_picture(bytes: &[u8]) -> bool {
    format_of(bytes).is_some()
}

/// The extension of a picture that a model can take.
pub(crate) fn extension(bytes: &[u8]) -> Result<&'static str> {
    if bytes.len() > MAX_PICTURE_BYTES {
        return Err(Error::Invalid("a picture is larger than 3 MiB, the limit".to_owned()));
    }
    format_of(bytes).ok_or_else(|| Error::Invalid("a picture is neither PNG nor JPEG".to_owned()))
}

/// Each of a prompt's pictures, with its name as an artifact.
pub(crate) fn decode(pictures: &[String]) -> Result<Vec<(String, Vec<u8>)>> {
    if pictures.len() > MAX_IN_A_PROMPT {
        return Err(Error::Invalid(format!("a prompt has more than {MAX_IN_A_PROMPT} pictures, the limit")));
    }
    let one = |text| {
        let bytes = BASE64_STANDARD.decode(text);
        let bytes = bytes.map_err(|error| Error::Invalid(format!("a picture is not in Base64: {error}")))?;
        Ok((format!("prompt-{:.12}.{}", digest(&bytes), extension(&bytes)?), bytes))
    };
    pictures.iter().map(one).collect()
}
