//! Tokens. Only their digests are kept.

use std::time::{Duration, SystemTime};

use rewarm_api::{IssuedToken, NewToken, TokenId, TokenInfo, User};
use rewarm_machine::lock;
use rewarm_records::Change;

use super::Principal;
use super::secret::{self, digest};
use crate::Result;
use crate::state::State;

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

impl State {
    /// Makes a token. Its secret is in the result, and nowhere else.
    pub async fn create_token(&self, NewToken { user, admin }: NewToken) -> Result<IssuedToken> {
        // E2B's SDKs check for this form.
        let token = format!("e2b_{:.40}", secret::random());
        let info = TokenInfo {
            id: TokenId::random(),
            admin: admin || user.is_none(),
            user,
            created: SystemTime::now(),
        };
        self.records.add_token(&info, &digest(&token)).await?;
        Ok(IssuedToken { info, token })
    }

    /// Its open streams end, and its links to sandboxes and previews stop working. `None` if there is no such token.
    pub async fn revoke_token(&self, id: TokenId) -> Result<Option<TokenInfo>> {
        let removed = self.records.remove_token(id).await?;
        if let Some(info) = &removed {
            self.principal(info.clone()).ended.cancel();
        }
        Ok(removed)
    }

    /// Revokes every token of a user, and returns them.
    pub(crate) async fn revoke_tokens_of(&self, user: &User) -> Result<Vec<TokenInfo>> {
        let removed = self.records.remove_tokens_of(user).await?;
        removed.iter().for_each(|info| self.principal(info.clone()).ended.cancel());
        Ok(removed)
    }

    /// Does the same for the tokens that are revoked through other hosts. It never returns.
    pub(crate) async fn keep_ending_revoked(&self) {
        let mut changes = self.records.subscribe();
        loop {
            changes.wait_for(|change| *change == Change::Tokens).await;
            let seen: Vec<_> = lock(&self.access.endings).keys().copied().collect();
            let valid = loop {
                match self.records.tokens_among(&seen).await {
                    Ok(valid) => break valid,
                    Err(_) => tokio::time::sleep(RETRY_INTERVAL).await,
                }
            };
            let mut endings = lock(&self.access.endings);
            let revoked = seen.iter().filter(|id| !valid.contains(id));
            revoked.filter_map(|id| endings.remove(id)).for_each(|ended| ended.cancel());
        }
    }

    /// Whoever has this secret.
    pub async fn bearer_of(&self, token: &str) -> Result<Option<Principal>> {
        Ok(self.records.token_with(&digest(token)).await?.map(|info| self.principal(info)))
    }

    pub(crate) async fn holder_of(&self, id: TokenId) -> Result<Option<Principal>> {
        Ok(self.records.token(id).await?.map(|info| self.principal(info)))
    }

    /// Whoever can open the daemon's socket.
    pub(crate) fn owner(&self) -> Principal {
        Principal { token: None, user: None, is_admin: true, ended: self.stopping.clone() }
    }

    /// The caller that a token stands for.
    pub fn principal(&self, TokenInfo { id, user, admin, .. }: TokenInfo) -> Principal {
        let ended =
            lock(&self.access.endings).entry(id).or_insert_with(|| self.stopping.child_token()).clone();
        Principal { token: Some(id), user, is_admin: admin, ended }
    }
}
