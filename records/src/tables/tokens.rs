//! Tokens, and the browsers that are signed in with them. Only the digests of their secrets are kept.

use std::time::SystemTime;

use rewarm_types::TokenId;
use rewarm_types::access::TokenInfo;

use crate::sql::{Statement, sql};
use crate::{Change, Listing, Records, Result};

const COLUMNS: &str = "id, person, is_admin, created_ms";

impl Records {
    /// Adds a token.
    pub async fn add_token(&self, token: &TokenInfo, digest: &str) -> Result<()> {
        let text = format!("INSERT INTO tokens ({COLUMNS}, digest) VALUES ($1, $2, $3, $4, $5)");
        self.write(sql!(text, token.id, token.user, token.admin, token.created, digest)).await.map(drop)
    }

    /// A page of tokens.
    pub async fn tokens(&self, listing: &Listing) -> Result<Vec<TokenInfo>> {
        let select = format!("SELECT {COLUMNS} FROM tokens WHERE CAST($4 AS TEXT) IS NULL");
        self.token_rows(listing.statement(&select, "created_ms", "id")).await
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
        self.make_room().await;
        let removed = self
            .token_rows(sql!(format!("DELETE FROM tokens WHERE id = $1 RETURNING {COLUMNS}"), id))
            .await?
            .pop();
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
        sql!(text, digest, token, owns_token, end).run(self.pool()?).await.map(drop)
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
        Ok(ended.into_iter().filter_map(|(token, is_owned)| is_owned.then_some(token)).collect())
    }
}
