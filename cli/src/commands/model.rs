//! `rewarm model ...`.

use anyhow::Result;
use rewarm_api::{
    ModelSetup, OfferModels, Provider, ProviderInfo, SetProviderKey, TriedModel, TryModel, routes,
};

use super::credentials::read_value;
use crate::arguments::{ModelCommand, ProviderArgument};
use crate::daemon::Connection;
use crate::output::{Printer, listing, printable, relative};

pub(super) async fn dispatch(connection: &Connection, printer: Printer, command: ModelCommand) -> Result<u8> {
    match command {
        ModelCommand::List => printer.print(&connection.get(&routes::GET_MODEL_SETUP).await?, describe)?,
        ModelCommand::Key { provider, url, forget } => {
            let provider = match provider {
                ProviderArgument::Anthropic => Provider::Anthropic,
                ProviderArgument::Openai => Provider::OpenAi,
            };
            let key = if forget { None } else { Some(read_value("The key: ")?) };
            let setup =
                connection.post(&routes::SET_PROVIDER_KEY, &SetProviderKey { provider, key, url }).await?;
            printer.print(&setup, |_| String::new())?;
        }
        ModelCommand::Offer { models } => {
            let setup = connection.post(&routes::OFFER_MODELS, &OfferModels { models }).await?;
            printer.print(&setup, |_| String::new())?;
        }
        ModelCommand::Try { model } => {
            let tried = connection.post(&routes::TRY_MODEL, &TryModel { model }).await?;
            printer.print(&tried, |TriedModel { server, time_ms }| {
                format!("It made a tool call through {server}, in {time_ms} ms")
            })?;
        }
    }
    Ok(0)
}

fn describe(setup: &ModelSetup) -> String {
    let provider_row = |info: &ProviderInfo| {
        let key = match info.stored {
            Some(_) if info.is_unreadable => "cannot be decrypted; store it again".to_owned(),
            Some(time) => format!("stored {}", relative(time)),
            None if info.is_in_environment => "in the daemon's variables".to_owned(),
            None => "none".to_owned(),
        };
        [info.provider.name().to_owned(), key, printable(info.url.as_deref().unwrap_or_default())]
    };
    let default = setup.configured_default.as_ref().or(setup.offered.first());
    let mut models: Vec<_> = default.into_iter().chain(&setup.offered).chain(&setup.configured).collect();
    models.sort();
    models.dedup();
    let model_row = |model: &&rewarm_api::ModelName| {
        let origin = if setup.offered.contains(model) { "offered" } else { "config.toml" };
        let role = if default == Some(*model) { "yes" } else { "" };
        [model.to_string(), origin.to_owned(), role.to_owned()]
    };
    let providers = listing(["PROVIDER", "KEY", "SERVER"], setup.providers.iter().map(provider_row));
    format!("{providers}\n{}", listing(["MODEL", "FROM", "DEFAULT"], models.iter().map(model_row)))
}
