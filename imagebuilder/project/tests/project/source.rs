use std::path::Path;

use rewarm_types::{BadSource, Source};

use crate::fixture::Fixture;

fn parse(text: &str) -> Result<Option<Source>, BadSource> {
    Source::parse(text, Path::new("/"))
}

#[test]
fn paths_urls_and_names_are_told_apart() {
    let fixture = Fixture::with(&[("file", "")]);
    assert_eq!(Source::parse("../my project/.", &fixture.dir).unwrap(), Some(fixture.path()));
    assert!(matches!(Source::parse("./file", &fixture.dir), Err(BadSource::NotAFolder(_))));
    assert!(Source::parse("./absent", &fixture.dir).unwrap_err().to_string().contains("./absent"));
    for url in ["https://example.com/a", "git@example.com:team/a.git", "file:///srv/a", "ssh://example.com/a"]
    {
        assert_eq!(parse(url).unwrap(), Some(Source::Url(url.into())));
    }
    for name in ["web", "web@3", "team/web"] {
        assert_eq!(parse(name).unwrap(), None);
    }
    for url in ["ext::program", "-option:a", "s3://bucket/a"] {
        assert!(matches!(parse(url), Err(BadSource::UnsupportedUrl(_))), "{url}");
    }
}

#[test]
fn credentials_are_never_shown() {
    for (url, public) in [
        ("https://user:p@ss@example.com/a@b", "https://example.com/a@b"),
        ("https://token@example.com/a", "https://example.com/a"),
        ("ssh://git:pass@example.com/a", "ssh://git@example.com/a"),
        ("git@example.com:a", "git@example.com:a"),
    ] {
        let source = Source::Url(url.into());
        assert_eq!(source.without_credentials(), Source::Url(public.into()));
        assert_eq!(format!("{source} {source:?}"), format!("{public} Source({public})"));
    }
}

#[test]
fn default_names_are_valid_names() {
    for (source, name) in [
        (Source::Url("https://example.com/team/Web_App.git/".into()), "web_app"),
        (Source::Url("git@example.com:api.git".into()), "api"),
        (Source::Path("/srv/.My project (2)".into()), "my-project--2"),
        (Source::Path("/srv/日本語".into()), "project"),
        (Source::Path("/".into()), "project"),
        (Source::Path(format!("/{}", "a".repeat(99)).into()), &"a".repeat(56)),
    ] {
        assert_eq!(source.default_name(), name);
    }
}
