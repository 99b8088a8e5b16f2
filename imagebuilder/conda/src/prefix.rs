//! A package's files name the folder that they were built in, a long placeholder. It is replaced with the real one.

use memchr::memmem;

/// Replaces every `placeholder`.
pub(crate) fn replace_in_text(content: &[u8], placeholder: &str, prefix: &str) -> Vec<u8> {
    let mut replaced = Vec::with_capacity(content.len());
    let mut copied = 0;
    for start in memmem::find_iter(content, placeholder) {
        replaced.extend_from_slice(&content[copied..start]);
        replaced.extend_from_slice(prefix.as_bytes());
        copied = start + placeholder.len();
    }
    replaced.extend_from_slice(&content[copied..]);
    replaced
}

/// Nothing in a program may move, so each C string that gets shorter is padded with NULs.
pub(crate) fn replace_in_binary(content: &mut [u8], placeholder: &str, prefix: &str) {
    let mut position = 0;
    while let Some(offset) = memmem::find(&content[position..], placeholder.as_bytes()) {
        let start = position + offset;
        position = memchr::memchr(0, &content[start..])
            .map_or(content.len(), |length| start + length)
            .max(start + 1);
        let mut string = replace_in_text(&content[start..position], placeholder, prefix);
        string.resize(position - start, 0);
        content[start..position].copy_from_slice(&string);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_c_string_keeps_its_length_and_its_neighbours_their_places() {
        let mut content = *b"a\0-L/long/lib:/long/x\0b\0/long";
        replace_in_binary(&mut content, "/long", "/p");
        assert_eq!(&content, b"a\0-L/p/lib:/p/x\0\0\0\0\0\0\0b\0/p\0\0\0");
    }
}
