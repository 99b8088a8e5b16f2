//! Where a forge is, and which repositories are on it.

use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const GITHUB: &str = "https://github.com";

/// Which API a forge speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// GitHub, or GitHub Enterprise Server.
    GitHub,
    /// Gitea.
    Gitea,
}

/// One forge.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Forge {
    pub(crate) kind: Kind,
    /// With no slash at the end, like `api_url`.
    pub(crate) url: String,
    pub(crate) api_url: String,
}

/// A repository on a forge.
#[derive(Clone, Debug, Eq)]
pub struct Project {
    pub(crate) owner: String,
    pub(crate) name: String,
}

/// Forges ignore case.
impl PartialEq for Project {
    fn eq(&self, other: &Self) -> bool {
        self.owner.eq_ignore_ascii_case(&other.owner) && self.name.eq_ignore_ascii_case(&other.name)
    }
}

impl std::fmt::Display for Project {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}/{}", self.owner, self.name)
    }
}

impl Forge {
    /// The forge whose pages are at `url`. Its API is in the usual place, unless `api_url` is given.
    pub fn new(kind: Kind, url: &str, api_url: Option<&str>) -> Result<Self> {
        let url = Self::normal_url(url)?;
        let api_url = match (api_url, kind) {
            (Some(api_url), _) => Self::normal_url(api_url)?,
            (None, Kind::GitHub) if url == GITHUB => "https://api.github.com".to_owned(),
            (None, Kind::GitHub) => format!("{url}/api/v3"),
            (None, Kind::Gitea) => format!("{url}/api/v1"),
        };
        Ok(Self { kind, url, api_url })
    }

    /// The public GitHub.
    pub fn github() -> Self {
        Self::new(Kind::GitHub, GITHUB, None).expect("its address is valid")
    }

    /// An address as forges are known by. A bare host stands for its `https` URL.
    pub fn normal_url(text: &str) -> Result<String> {
        let whole = if text.contains("://") { text.to_owned() } else { format!("https://{text}") };
        let url = Url::parse(&whole).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| Error::BadUrl(text.to_owned()))?;
        Ok(format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/')))
    }

    /// Where its pages are.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The repository that a git URL names, if that is on this forge.
    pub fn project(&self, remote: &str) -> Option<Project> {
        let path = if remote.starts_with("http://") || remote.starts_with("https://") {
            Self::normal_url(remote).ok()?.strip_prefix(&self.url)?.strip_prefix('/')?.to_owned()
        } else {
            let as_url = if remote.contains("://") {
                remote.to_owned()
            } else {
                format!("ssh://{}", remote.replacen(':', "/", 1))
            };
            let theirs = Url::parse(&as_url).ok()?;
            let ours = Url::parse(&self.url).ok()?;
            let is_here =
                theirs.scheme() == "ssh" && theirs.host_str()?.eq_ignore_ascii_case(ours.host_str()?);
            is_here.then(|| theirs.path().trim_matches('/').to_owned())?
        };
        let (owner, name) = path.strip_suffix(".git").unwrap_or(&path).split_once('/')?;
        (!name.contains('/')).then(|| Project { owner: owner.to_owned(), name: name.to_owned() })
    }

    /// Where GitHub takes GraphQL. An Enterprise Server has it beside `/api/v3`.
    pub(crate) fn graphql_url(&self) -> String {
        format!("{}/graphql", self.api_url.strip_suffix("/v3").unwrap_or(&self.api_url))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_writing_a_remote_names_its_project_and_no_other_host_or_port_matches() {
        let project = Some(Project { owner: "acme".into(), name: "app".into() });
        for remote in [
            "https://github.com/acme/app",
            "https://token@GitHub.com:443/acme/app.git/",
            "git@github.com:acme/app.git",
            "ssh://git@github.com:22/acme/app",
        ] {
            assert_eq!(Forge::github().project(remote), project, "{remote}");
        }
        for remote in [
            "http://github.com/acme/app",
            "https://github.com.example/acme/app",
            "https://github.com:444/acme/app",
            "https://github.com@example.com/acme/app",
            "https://github.com/acme/app/more",
            "git://github.com/acme/app",
            "/github.com/acme/app",
        ] {
            assert_eq!(Forge::github().project(remote), None, "{remote}");
        }
        let nested = Forge::new(Kind::Gitea, "git.example/forge/", None).unwrap();
        assert_eq!(nested.project("https://git.example/forge/acme/app.git"), project);
        assert_eq!(nested.project("https://git.example/acme/app.git"), None);
    }
}
