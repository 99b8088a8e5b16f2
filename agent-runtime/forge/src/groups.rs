//! Organizations and teams, and whether a person is in one.

use std::str::FromStr;

use reqwest::Method;
use serde_json::Value;

use crate::{Account, Error, Kind, Result, text};

/// An organization, written `@acme`, or a team of one, written `@acme/platform`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Group {
    organization: String,
    team: Option<String>,
}

impl FromStr for Group {
    type Err = Error;

    fn from_str(written: &str) -> Result<Self> {
        let names: Vec<_> = written.strip_prefix('@').unwrap_or_default().split('/').collect();
        if names.len() > 2 || !names.iter().all(|name| is_plain_name(name)) {
            return Err(Error::BadGroup(written.to_owned()));
        }
        Ok(Self { organization: names[0].to_owned(), team: names.get(1).map(|team| (*team).to_owned()) })
    }
}

/// Whether `name` can be one part of a URL's path as it is.
pub(crate) fn is_plain_name(name: &str) -> bool {
    name.bytes().any(|byte| byte != b'.')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}

impl Account {
    /// Whether this account, which is named `login`, is in `group`. An invitation that it has not accepted is not enough.
    pub async fn belongs_to(&self, login: &str, group: &Group) -> Result<bool> {
        match self.forge.kind {
            Kind::GitHub => self.belongs_on_github(login, group).await,
            Kind::Gitea => self.belongs_on_gitea(group).await,
        }
    }

    async fn belongs_on_github(&self, login: &str, Group { organization, team }: &Group) -> Result<bool> {
        let route = match team {
            Some(team) => format!("orgs/{organization}/teams/{team}/memberships/{login}"),
            None => format!("user/memberships/orgs/{organization}"),
        };
        match self.forge.send::<Value>(self.request(Method::GET, &route)).await {
            Err(Error::Refused { status: 404, .. }) => Ok(false),
            // A billing manager has a membership, and is no member.
            answer => answer.map(|found| found["state"] == "active" && found["role"] != "billing_manager"),
        }
    }

    async fn belongs_on_gitea(&self, Group { organization, team }: &Group) -> Result<bool> {
        let is_named = |found: &Value, name: &str| text(&found["name"]).eq_ignore_ascii_case(name);
        let route = if team.is_some() { "user/teams" } else { "user/orgs" };
        let own = self.forge.list(self.request(Method::GET, route)).await?;
        Ok(own.iter().any(|found| match team {
            Some(team) => is_named(found, team) && is_named(&found["organization"], organization),
            None => is_named(found, organization),
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_one_or_two_plain_names_after_an_at_sign() {
        for written in ["@acme", "@Acme-2/site_ops.eu"] {
            assert!(written.parse::<Group>().is_ok(), "{written}");
        }
        for written in
            ["acme", "acme/ops", "@", "@acme/", "@acme/ops/eu", "@acme/..", "@acme?a", "@acme/Site Ops"]
        {
            assert!(written.parse::<Group>().is_err(), "{written}");
        }
    }
}
