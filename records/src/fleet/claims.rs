//! Which host has each unit.

use rewarm_types::{HostId, SessionId};
use tokio_util::sync::CancellationToken;

use crate::sql::{joined, sql};
use crate::{Error, Records, Result, Transaction, Unit};

/// What a write shows to prove that its host still has a unit.
#[derive(Clone)]
pub struct Fence {
    /// The unit.
    pub unit: Unit,
    /// The number that the claim got. Each new claim gets another.
    pub token: i64,
    /// Cancelled once the claim is known to be lost.
    pub lost: CancellationToken,
}

/// Who has a unit, or had it last.
pub struct ClaimRow {
    /// The unit.
    pub unit: Unit,
    /// The host.
    pub host: HostId,
    /// Whether that host has let go of it.
    pub is_free: bool,
    /// Whether that host is lost, as far as the one that asks can judge.
    pub is_lost: bool,
}

impl Transaction {
    /// Fails unless the claim holds, and keeps it from being taken until this transaction ends.
    pub(crate) async fn check(&mut self, fence: &Fence) -> Result<()> {
        let row = sql!("SELECT token FROM claims WHERE token = $1 FOR SHARE", fence.token);
        if fence.lost.is_cancelled() || row.find::<i64>(self.connection()).await?.is_none() {
            fence.lost.cancel();
            return Err(Error::Moved(fence.unit.clone()));
        }
        Ok(())
    }
}

impl Records {
    /// Gives `host` a unit that is free, or whose host is lost. Returns the new token, or `None` if a live host has it.
    pub async fn claim(&self, unit: &Unit, host: HostId) -> Result<Option<i64>> {
        let text = "INSERT INTO claims (unit, host, token, changed_ms, owes_turn)
                    VALUES ($1, $2, nextval('claim_tokens'), now_ms(), EXISTS (SELECT FROM sessions WHERE id = $1 AND state = 'working'))
                    ON CONFLICT (unit) DO UPDATE
                    SET host = $2, token = excluded.token, changed_ms = excluded.changed_ms, owes_turn = excluded.owes_turn
                    WHERE claims.token IS NULL OR claims.host = $2 OR is_lost(claims.host, $2) RETURNING token";
        sql!(text, unit, host).find(self.pool()?).await
    }

    /// The units that `host` has, each with its token.
    pub async fn claims_of(&self, host: HostId) -> Result<Vec<(Unit, i64)>> {
        sql!("SELECT unit, token FROM claims WHERE host = $1 AND token IS NOT NULL", host)
            .all(self.pool()?)
            .await
    }

    /// The rows of those `units` that have one, as `judge` sees them.
    pub async fn claims(&self, units: &[Unit], judge: HostId) -> Result<Vec<ClaimRow>> {
        let units: Vec<_> = units.iter().map(Unit::to_string).collect();
        let text = "SELECT unit, host, (token IS NULL)::INT, is_lost(host, $2)::INT FROM claims
                    WHERE unit = ANY (string_to_array($1, chr(10)))";
        let rows = sql!(text, units.join("\n"), judge).all(self.pool()?).await?;
        Ok(rows
            .into_iter()
            .map(|(unit, host, is_free, is_lost)| ClaimRow { unit, host, is_free, is_lost })
            .collect())
    }

    /// Frees the claims with these tokens.
    pub async fn release_claims(&self, tokens: &[i64]) -> Result<()> {
        if !tokens.is_empty() {
            let text = "UPDATE claims SET token = NULL, changed_ms = now_ms() WHERE token = ANY (string_to_array($1, ',')::BIGINT[])";
            sql!(text, joined(tokens)).run(self.pool()?).await?;
        }
        Ok(())
    }

    /// The sessions in the middle of a turn that no live host goes on with. Children are left to their parents.
    pub async fn orphaned_sessions(&self, judge: HostId) -> Result<Vec<SessionId>> {
        let text = "SELECT id FROM sessions LEFT JOIN claims ON unit = id
                    WHERE state = 'working' AND root IS NULL AND (token IS NULL OR owes_turn OR is_lost(host, $1))";
        sql!(text, judge).all(self.pool()?).await
    }

    /// Says that `host` has gone on with a session that was [orphaned](Self::orphaned_sessions).
    pub async fn mark_rescued(&self, session: SessionId, host: HostId) -> Result<()> {
        sql!("UPDATE claims SET owes_turn = FALSE WHERE unit = $1 AND host = $2", session, host)
            .run(self.pool()?)
            .await
            .map(drop)
    }
}
