//! Tokens, and the browsers that are signed in with them. Only the digests of their secrets are kept.

use std::time::SystemTime;

use rewarm_types::access::{ListedToken, TokenInfo};
use rewarm_types::{TokenId, User};

use crate::sql::{Statement, sql};
use crate::{Change, Listing, Records, Result, Topic};

const COLUMNS: &str = "id, person, is_admin, created_ms";

impl Records {
    /// Adds a token.
    pub async fn add_token(&self, token: &TokenInfo, digest: &str) -> Result<()> {
        let text = format!("INSERT INTO tokens ({COLUMNS}, digest) VALUES ($1, $2, $3, $4, $5)");
        self.write(sql!(text, token.id, token.user, token.admin, token.created, digest)).await?;
        self.publish(Topic::Tokens);
        Ok(())
    }

    /// A page of tokens, with the browsers that are signed in at `time`. None is marked as `current`.
    pub async fn tokens(&self, listing: &Listing, time: SystemTime) -> Result<Vec<ListedToken>> {
        let select = format!(
            "SELECT {COLUMNS},
                 (SELECT COUNT(*) FROM browsers WHERE token = id AND end_ms > $5),
                 (SELECT COUNT(*) FROM browsers WHERE token = id AND owns_token = 1)
             FROM tokens WHERE CAST($4 AS TEXT) IS NULL"
        );
        let rows = listing.statement(&select, "created_ms", "id").with(&time).all(self.pool()?).await?;
        let describe = |(id, user, admin, created, browsers, from_sign_in)| ListedToken {
            info: TokenInfo { id, user, admin, created },
            browsers,
            from_sign_in,
            current: false,
        };
        Ok(rows.into_iter().map(describe).collect())
    }

    /// One token.
    pub async fn token(&self, id: TokenId) -> Result<Option<TokenInfo>> {
        Ok(self.token_rows(sql!(format!("SELECT {COLUMNS} FROM tokens WHERE id = $1"), id)).await?.pop())
    }

    /// The token whose secret has this digest.
    pub async fn token_with(&self, digest: &str) -> Result<Option<TokenInfo>> {
        Ok(self
            .token_rows(sql!(format!("SELECT {COLUMNS} FROM tokens WHERE digest = $1"), digest))
            .await?
            .pop())
    }

    /// The tokens among `ids` that have not been revoked.
    pub async fn tokens_among(&self, ids: &[TokenId]) -> Result<Vec<TokenId>> {
        // An id is only letters and digits.
        let ids: String = ids.iter().map(|id| format!(", '{id}'")).collect();
        sql!(format!("SELECT id FROM tokens WHERE id IN (''{ids})")).all(self.pool()?).await
    }

    /// Removes a token, and signs its browsers out.
    pub async fn remove_token(&self, id: TokenId) -> Result<Option<TokenInfo>> {
        let statement = sql!(format!("DELETE FROM tokens WHERE id = $1 RETURNING {COLUMNS}"), id);
        Ok(self.remove_tokens(statement).await?.pop())
    }

    /// Removes all of a user's tokens at once, and signs their browsers out.
    pub async fn remove_tokens_of(&self, user: &User) -> Result<Vec<TokenInfo>> {
        self.remove_tokens(sql!(format!("DELETE FROM tokens WHERE person = $1 RETURNING {COLUMNS}"), user))
            .await
    }

    async fn remove_tokens(&self, statement: Statement) -> Result<Vec<TokenInfo>> {
        self.make_room().await;
        let removed = self.token_rows(statement).await?;
        self.announce(Change::Tokens);
        self.sync().await.map(|()| removed)
    }

    async fn token_rows(&self, statement: Statement) -> Result<Vec<TokenInfo>> {
        let rows = statement.all(self.pool()?).await?;
        Ok(rows
            .into_iter()
            .map(|(id, user, admin, created)| TokenInfo { id, user, admin, created })
            .collect())
    }

    /// Signs a browser in until `end`. A token that it `owns` was made for it, and ends with it.
    pub async fn add_browser(
        &self,
        digest: &str,
        token: TokenId,
        owns_token: bool,
        end: SystemTime,
    ) -> Result<()> {
        let text = "INSERT INTO browsers (digest, token, owns_token, end_ms) VALUES ($1, $2, $3, $4)";
        sql!(text, digest, token, owns_token, end).run(self.pool()?).await?;
        self.publish(Topic::Tokens);
        Ok(())
    }

    /// The token that a browser's cookie stands for at `time`.
    pub async fn token_of_browser(&self, digest: &str, time: SystemTime) -> Result<Option<TokenInfo>> {
        let text = format!(
            "SELECT {COLUMNS} FROM tokens JOIN browsers ON token = id WHERE browsers.digest = $1 AND end_ms > $2"
        );
        Ok(self.token_rows(sql!(text, digest, time)).await?.pop())
    }

    /// Signs out the browser with this digest, and all whose time is over. Returns the tokens that they owned.
    pub async fn remove_browsers(&self, digest: Option<&str>, time: SystemTime) -> Result<Vec<TokenId>> {
        let text = "DELETE FROM browsers WHERE digest = $1 OR end_ms <= $2 RETURNING token, owns_token";
        let ended: Vec<(TokenId, bool)> = sql!(text, digest, time).all(self.pool()?).await?;
        if !ended.is_empty() {
            self.publish(Topic::Tokens);
        }
        Ok(ended.into_iter().filter_map(|(token, is_owned)| is_owned.then_some(token)).collect())
    }
}
