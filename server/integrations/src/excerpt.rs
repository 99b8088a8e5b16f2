//! Shortening other people's text for a prompt.

/// About `max_chars` of `text`. Both ends stay, since a log or a traceback has its cause in the last lines.
pub(crate) fn excerpt(text: &str, max_chars: usize) -> String {
    let left_out = text.chars().count().saturating_sub(max_chars);
    if left_out == 0 {
        return text.to_owned();
    }
    let head: String = text.chars().take(max_chars / 2).collect();
    let tail: String = text.chars().skip(max_chars / 2 + left_out).collect();
    format!("{head}\n[{left_out} characters left out]\n{tail}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ends_stay_and_the_gap_is_named() {
        assert_eq!(excerpt("äbcd", 4), "äbcd");
        assert_eq!(excerpt("äb12345cö", 4), "äb\n[5 characters left out]\ncö");
    }
}
