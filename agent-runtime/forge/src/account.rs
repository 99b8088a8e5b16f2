//! A person's token on a forge.

use reqwest::{Method, RequestBuilder};
use rewarm_types::access::Profile;
use serde::Deserialize;

use crate::{Error, Forge, Kind, Project, Result};

/// Acts as one person.
#[derive(Clone)]
pub struct Account {
    pub(crate) forge: Forge,
    token: String,
    pub(crate) http: reqwest::Client,
}

/// What a person may do with a repository. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    /// Nothing.
    None,
    /// Fetch it.
    Read,
    /// Push to it.
    Write,
}

/// A repository as it is now.
#[derive(Clone, Debug)]
pub struct RepositoryInfo {
    /// It stays the same when the repository is renamed or transferred.
    pub id: u64,
    /// Its present name.
    pub project: Project,
    /// Whether only those who were let in can see it.
    pub is_private: bool,
}

#[derive(Deserialize)]
struct Repository {
    id: u64,
    name: String,
    owner: Owner,
    private: bool,
}

#[derive(Deserialize)]
struct Owner {
    login: String,
}

#[derive(Deserialize)]
struct User {
    id: u64,
    login: String,
    #[serde(alias = "full_name")]
    name: Option<String>,
    email: Option<String>,
}

impl Account {
    /// `http` should follow no redirect.
    pub fn new(forge: Forge, token: &str, http: reqwest::Client) -> Self {
        Self { forge, token: token.to_owned(), http }
    }

    /// Finds out which kind of forge is at `url`, and whose `token` it is.
    pub async fn discover(url: &str, token: &str, http: &reqwest::Client) -> Result<(Forge, Profile)> {
        let ask = async |kind| {
            let account = Self::new(Forge::new(kind, url, None)?, token, http.clone());
            Ok((account.forge.clone(), account.profile().await?))
        };
        match ask(Kind::Gitea).await {
            Err(Error::Refused { status: 300..400 | 404 | 406 | 410, .. }) => ask(Kind::GitHub).await,
            result => result,
        }
    }

    /// Who this is.
    pub async fn profile(&self) -> Result<Profile> {
        let User { id, login, name, email } = self.forge.send(self.request(Method::GET, "user")).await?;
        let host =
            reqwest::Url::parse(&self.forge.url).ok().and_then(|url| url.host_str().map(str::to_owned));
        let [name, email] = [name, email].map(|text| text.filter(|text| !text.trim().is_empty()));
        let email =
            email.unwrap_or_else(|| format!("{id}+{login}@users.noreply.{}", host.unwrap_or_default()));
        Ok(Profile { id, name: name.unwrap_or_else(|| login.clone()), login, email })
    }

    /// What this person may do with a repository.
    pub async fn right(&self, Project { owner, name }: &Project) -> Result<Right> {
        let request = self.request(Method::GET, &format!("repos/{owner}/{name}"));
        match self.forge.send::<serde_json::Value>(request).await {
            Ok(found) if found["permissions"]["push"] == true => Ok(Right::Write),
            Ok(_) => Ok(Right::Read),
            Err(Error::SignedOut { .. } | Error::Refused { status: 403 | 404, .. }) => Ok(Right::None),
            Err(error) => Err(error),
        }
    }

    /// Looks a repository up, by its present name or a former one.
    pub async fn repository(&self, project: &Project) -> Result<RepositoryInfo> {
        let Repository { id, name, owner, private } =
            self.forge.send(self.request(Method::GET, &format!("repos/{project}"))).await?;
        Ok(RepositoryInfo { id, project: Project { owner: owner.login, name }, is_private: private })
    }

    pub(crate) fn within(&self, project: &Project, method: Method, route: &str) -> RequestBuilder {
        self.request(method, &format!("repos/{project}/{route}"))
    }

    pub(crate) fn graphql(&self, query: &str, variables: serde_json::Value) -> RequestBuilder {
        let body = serde_json::json!({ "query": query, "variables": variables });
        self.http.post(self.forge.graphql_url()).bearer_auth(&self.token).json(&body)
    }

    pub(crate) fn request(&self, method: Method, route: &str) -> RequestBuilder {
        self.http.request(method, format!("{}/{route}", self.forge.api_url)).bearer_auth(&self.token)
    }
}
