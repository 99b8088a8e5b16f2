//! `rewarm overview`.

use anyhow::Result;
use rewarm_api::{Day, ModelSpending, Money, Overview, OverviewQuery, routes};

use crate::daemon::Connection;
use crate::output::{Printer, bytes, fields, listing, printable};

pub(super) async fn show(connection: &Connection, printer: Printer) -> Result<u8> {
    let overview = connection.query(&routes::GET_OVERVIEW, &OverviewQuery { measure: true }).await?;
    printer.print(&overview, describe)?;
    Ok(0)
}

fn describe(Overview { days, models, currency, store, .. }: &Overview) -> String {
    let day_row = |day: &Day| {
        let cost = Money { amount: day.cost, currency: currency.clone() };
        [day.date.clone(), day.sessions.to_string(), day.merged.to_string(), cost.to_string()]
    };
    let model_row = |ModelSpending { model, tokens, cost }: &ModelSpending| {
        [
            printable(model),
            tokens.to_string(),
            cost.as_ref().map_or_else(|| "no prices".to_owned(), Money::to_string),
        ]
    };
    let parts = [
        listing(["DAY (UTC)", "SESSIONS", "MERGED", "COST"], days.iter().map(day_row)),
        listing(["MODEL", "TOKENS", "COST"], models.iter().map(model_row)),
        fields([
            ("each disk, image, snapshot and VM by itself", bytes(store.unshared_bytes)),
            ("their distinct blocks", bytes(store.unique_bytes)),
            ("those compressed", bytes(store.used_bytes)),
            ("the whole store", bytes(store.stored_bytes)),
        ]),
    ];
    parts.join("\n")
}
