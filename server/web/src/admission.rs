//! Who may sign in through a forge: the accounts, organizations and teams in its `members` and `admins`.

use rewarm_api::Code;
use rewarm_daemon::{Error, Result};
use rewarm_forge::{Account, Group};
use rewarm_sessions::ForgeOptions;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Admin,
    Member,
}

/// Someone who has come back from the forge.
pub(crate) struct Applicant<'a> {
    pub(crate) account: Account,
    pub(crate) login: &'a str,
}

impl Applicant<'_> {
    /// Their role under `[forges.NAME]`, or why they have none.
    pub(crate) async fn role(&self, name: &str, forge: &ForgeOptions) -> Result<Role> {
        let mut doubts = Vec::new();
        if self.is_among(&forge.admins, &mut doubts).await? {
            return Ok(Role::Admin);
        } else if forge.members.iter().any(|entry| entry == "*")
            || self.is_among(&forge.members, &mut doubts).await?
        {
            return Ok(Role::Member);
        }
        let login = self.login;
        let doubt = doubts.into_iter().next().unwrap_or_default();
        let message = format!("{login} is not among the `members` of [forges.{name}]. Ask an admin.{doubt}");
        Err(Error::new(Code::Forbidden, message))
    }

    /// A group that the forge refuses to tell of does not count, and adds to `doubts`.
    async fn is_among(&self, entries: &[String], doubts: &mut Vec<String>) -> Result<bool> {
        if entries.iter().any(|entry| entry.eq_ignore_ascii_case(self.login)) {
            return Ok(true);
        }
        for entry in entries {
            let Ok(group) = entry.parse::<Group>() else { continue };
            match self.account.belongs_to(self.login, &group).await {
                Ok(true) => return Ok(true),
                Ok(false) => {}
                Err(error) if error.may_pass() => return Err(error.into()),
                Err(error) => {
                    doubts.push(format!(" An organization or a team could not be checked: {error}"))
                }
            }
        }
        Ok(false)
    }
}
