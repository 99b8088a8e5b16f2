//! Which repository a message is about.

use rewarm_api::Name;
use rewarm_daemon::Result;
use rewarm_daemon::access::Call;
use rewarm_sessions::Right;

use super::client::Slack;

pub(super) enum Choice {
    One(Name),
    Among(Vec<Name>),
}

/// The first that settles it decides: each of `texts`, the channel's setting, what the channel says of itself, and
/// there being no other.
pub(super) async fn choose(call: &Call, slack: &Slack, channel: &str, texts: [&str; 2]) -> Result<Choice> {
    let mut images = Vec::new();
    for image in call.runtime.images().list() {
        if rewarm_daemon::base_image::BuiltIn::named(call, &image.name.to_string()).is_none()
            && call.has_right(&image.source, Right::Write).await
        {
            images.push((image.name, image.source.to_string()));
        }
    }
    let named_in = |text: &str| -> Vec<Name> {
        images
            .iter()
            .filter(|(name, source)| names(text, &name.to_string(), source))
            .map(|(name, _)| name.clone())
            .collect()
    };
    let usual = slack.rules.channels.get(channel);
    let mut found = texts.into_iter().map(named_in).find(|found| !found.is_empty()).unwrap_or_default();
    if let Some(usual) = usual.filter(|usual| found.is_empty() || found.contains(usual)) {
        found = vec![usual.clone()];
    }
    if found.is_empty() && images.len() > 1 {
        let about = slack.call("conversations.info", &[("channel", channel)]).await.unwrap_or_default();
        let said = ["/channel/name", "/channel/topic/value", "/channel/purpose/value"]
            .map(|path| about.pointer(path)?.as_str());
        let said = said.map(Option::unwrap_or_default);
        found = named_in(&format!("{} {}", said.join(" "), said[0].replace(['-', '_'], " ")));
    }
    if found.is_empty() {
        found = images.into_iter().map(|(name, _)| name).collect();
    }
    Ok(if found.len() == 1 { Choice::One(found.remove(0)) } else { Choice::Among(found) })
}

/// Whether `text` has the image's name as a word, or the repository's `OWNER/NAME` alone or in an address.
fn names(text: &str, image: &str, source: &str) -> bool {
    let text = text.to_lowercase();
    let source = source.to_lowercase();
    let project: Vec<_> =
        source.trim_end_matches('/').trim_end_matches(".git").rsplit(['/', ':']).take(2).collect();
    text.split(|each: char| !each.is_alphanumeric() && !"-_./".contains(each)).any(|word| {
        let word = word.trim_end_matches('.').trim_end_matches(".git");
        let parts: Vec<_> = word.rsplit('/').collect();
        word.eq_ignore_ascii_case(image) || parts.windows(2).any(|pair| pair == project)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repository_is_named_by_a_whole_word_or_an_address() {
        let is_named = |text| names(text, "shop", "https://git.test/acme/store.git");
        assert!(
            ["in Shop.", "`shop`", "acme/store: fix", "see https://git.test/acme/store/pull/3"].map(is_named)
                == [true; 4]
        );
        assert!(
            ["shopping", "shop-admin", "src/shop/a.py", "store", "other/store"].map(is_named) == [false; 5]
        );
    }
}
