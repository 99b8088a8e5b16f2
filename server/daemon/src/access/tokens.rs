//! Tokens. Only their digests are kept.

use std::time::SystemTime;

use rewarm_leases::{from_unix_ms, unix_ms};

use super::secret::{self, digest};
use super::{Principal, lock};
use crate::api::{IssuedToken, NewToken, TokenId, TokenInfo};
use crate::state::State;
use crate::{Code, Failure};

type Row = (String, Option<String>, i64, i64);

fn describe((id, person, is_admin, created_ms): Row) -> Result<TokenInfo, Failure> {
    let id = id.parse().map_err(|error| Failure::new(Code::Damaged, error))?;
    let user = person.map(|person| person.parse()).transpose()?;
    Ok(TokenInfo { id, user, admin: is_admin != 0, created: from_unix_ms(created_ms) })
}

impl State {
    pub(crate) async fn create_token(
        &self,
        NewToken { user, admin }: NewToken,
    ) -> Result<IssuedToken, Failure> {
        // E2B's SDKs check for this form.
        let token = format!("e2b_{:.40}", secret::random());
        let info = TokenInfo {
            id: TokenId::random(),
            admin: admin || user.is_none(),
            user,
            created: SystemTime::now(),
        };
        sqlx::query(
            "INSERT INTO tokens (id, digest, person, is_admin, created_ms) VALUES ($1, $2, $3, $4, $5)",
        )
        .bind(info.id.to_string())
        .bind(digest(&token))
        .bind(info.user.as_ref().map(ToString::to_string))
        .bind(i64::from(info.admin))
        .bind(unix_ms(info.created))
        .execute(self.pool().await?)
        .await?;
        self.runtime.database().sync().await?;
        Ok(IssuedToken { info, token })
    }

    pub(crate) async fn tokens(&self) -> Result<Vec<TokenInfo>, Failure> {
        let query = sqlx::query_as("SELECT id, person, is_admin, created_ms FROM tokens");
        query.fetch_all(self.pool().await?).await?.into_iter().map(describe).collect()
    }

    /// Its open streams end, and its links to sandboxes and previews stop working.
    pub(crate) async fn revoke_token(&self, id: &str) -> Result<TokenInfo, Failure> {
        let query =
            sqlx::query_as("DELETE FROM tokens WHERE id = $1 RETURNING id, person, is_admin, created_ms");
        let row = query.bind(id).fetch_all(self.pool().await?).await?.pop();
        let info =
            describe(row.ok_or_else(|| Failure::new(Code::NotFound, format!("there is no token `{id}`")))?)?;
        self.principal(info.clone()).ended.cancel();
        self.runtime.database().sync().await?;
        Ok(info)
    }

    /// Does the same for the tokens that were revoked through another host.
    pub(crate) async fn end_revoked(&self) -> Result<(), Failure> {
        let seen: Vec<_> = lock(&self.access.endings).keys().map(TokenId::to_string).collect();
        if !seen.is_empty() {
            let query =
                sqlx::query_scalar("SELECT unnest(string_to_array($1, ' ')) EXCEPT SELECT id FROM tokens");
            let gone: Vec<String> = query.bind(seen.join(" ")).fetch_all(self.pool().await?).await?;
            let mut endings = lock(&self.access.endings);
            gone.iter().filter_map(|id| endings.remove(&id.parse().ok()?)).for_each(|ended| ended.cancel());
        }
        Ok(())
    }

    /// Whoever has this secret.
    pub(crate) async fn bearer_of(&self, token: &str) -> Result<Option<Principal>, Failure> {
        self.find("SELECT id, person, is_admin, created_ms FROM tokens WHERE digest = $1", digest(token))
            .await
    }

    pub(crate) async fn holder_of(&self, id: TokenId) -> Result<Option<Principal>, Failure> {
        self.find("SELECT id, person, is_admin, created_ms FROM tokens WHERE id = $1", id.to_string()).await
    }

    /// Whoever can open the daemon's socket.
    pub(crate) fn owner(&self) -> Principal {
        Principal { token: None, user: None, is_admin: true, ended: self.stopping.clone() }
    }

    async fn find(&self, query: &'static str, key: String) -> Result<Option<Principal>, Failure> {
        let row = sqlx::query_as(query).bind(key).fetch_optional(self.pool().await?).await?;
        Ok(row.map(describe).transpose()?.map(|info| self.principal(info)))
    }

    fn principal(&self, TokenInfo { id, user, admin, .. }: TokenInfo) -> Principal {
        let ended =
            lock(&self.access.endings).entry(id).or_insert_with(|| self.stopping.child_token()).clone();
        Principal { token: Some(id), user, is_admin: admin, ended }
    }
}
