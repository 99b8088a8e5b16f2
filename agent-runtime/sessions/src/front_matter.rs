//! Markdown that may start with YAML between two lines of `---`.

use serde::de::DeserializeOwned;

/// The fields, and the text after them.
pub(crate) fn split<T: DeserializeOwned + Default>(text: &str) -> Result<(T, &str), yaml_serde::Error> {
    let text = text.trim_start();
    let mut offset = 0;
    let mut fences = text.split_inclusive('\n').filter_map(|line| {
        offset += line.len();
        (line.trim_end() == "---").then_some(offset - line.len()..offset)
    });
    match (fences.next(), fences.next()) {
        (Some(first), Some(second)) if first.start == 0 => {
            let fields: Option<T> = yaml_serde::from_str(&text[first.end..second.start])?;
            Ok((fields.unwrap_or_default(), text[second.end..].trim()))
        }
        _ => Ok((T::default(), text.trim_end())),
    }
}
