//! The routes that tell the web app who is there.

use rewarm_api::{Identity, Nothing, routes};

use crate::Result;
use crate::access::Call;
use crate::http::Api;

pub(super) fn add(api: &mut Api) {
    api.get(routes::GET_IDENTITY, identity);
}

async fn identity(call: Call, _: Nothing) -> Result<Identity> {
    // Pages that need no settings still open while those have a mistake.
    let options = call.session_options(&call.config().unwrap_or_default());
    let connected = call.records.forges_of(&call.who.name()).await?;
    let unconnected = options.forges.into_iter().filter(|(_, entry)| {
        entry.client_secret_file.is_some()
            && entry.forge().is_ok_and(|forge| !connected.iter().any(|url| url == forge.url()))
    });
    Ok(Identity {
        user: call.who.user.clone(),
        admin: call.who.is_admin,
        model: options.sessions.model,
        models: options.models.into_keys().collect(),
        currency: options.sessions.currency,
        agents: options.agents.into_keys().collect(),
        unconnected: unconnected.map(|(name, _)| name).collect(),
    })
}
