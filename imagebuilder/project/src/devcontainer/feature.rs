//! Features: what `devcontainer-feature.json` says, and the order in which to install them.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rewarm_types::variables::substitute;
use serde_json::{Map, Value};

use super::keys::{self, word};
use crate::RecipeError;

/// The keys of a feature that are merged into the container's configuration.
const METADATA_KEYS: [&str; 5] =
    ["entrypoint", "onCreateCommand", "updateContentCommand", "postCreateCommand", "postStartCommand"];

/// A feature as it is asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FeatureRequest {
    /// A registry's reference, an HTTPS address, or a folder of the project that starts with `./`.
    pub id: String,
    /// The options that are not left at their defaults.
    pub options: BTreeMap<String, String>,
}

/// Where a feature's files are.
pub enum FeatureSource<'a> {
    /// In this folder of the project.
    Folder(&'a str),
    /// In a tar file at this address.
    Tarball(&'a str),
    /// In the OCI artifact with this reference.
    Registry(&'a str),
}

/// A feature whose manifest has been read.
#[derive(Clone, Debug)]
pub struct Feature {
    /// How it was asked for.
    pub request: FeatureRequest,
    /// The features that it needs, which are installed even if nothing else asks for them.
    pub depends_on: Vec<FeatureRequest>,
    manifest: Map<String, Value>,
    /// `containerEnv`, in the manifest's order, since one may refer to another.
    variables: Vec<(String, String)>,
}

impl FeatureRequest {
    /// Where its files are.
    pub fn source(&self) -> FeatureSource<'_> {
        match self.folder() {
            Some(folder) => FeatureSource::Folder(folder),
            None if self.id.contains("://") => FeatureSource::Tarball(&self.id),
            None => FeatureSource::Registry(&self.id),
        }
    }

    pub(crate) fn folder(&self) -> Option<&str> {
        self.id.strip_prefix("./")
    }
}

/// Reads `features` or `dependsOn`. Text in place of a feature's options is its `version`.
pub(super) fn requests_in(value: &Value) -> Result<Vec<FeatureRequest>, &'static str> {
    let features = match value {
        Value::Null => return Ok(Vec::new()),
        Value::Object(features) => features,
        _ => return Err("must be an object"),
    };
    let request = |(id, options): (&String, &Value)| {
        let options = match options {
            Value::Object(options) => {
                options.iter().map(|(name, value)| (name.clone(), word(value))).collect()
            }
            Value::String(version) => [("version".to_owned(), version.clone())].into(),
            _ => BTreeMap::new(),
        };
        FeatureRequest { id: id.clone(), options }
    };
    Ok(features.iter().filter(|(_, options)| **options != false).map(request).collect())
}

impl Feature {
    /// Reads the `devcontainer-feature.json` of `request`.
    pub fn new(request: FeatureRequest, manifest: &[u8]) -> Result<Self, RecipeError> {
        let file = format!("devcontainer-feature.json of {}", request.id);
        let variables = variables_in_order(manifest);
        let manifest = keys::parse(manifest, &file)?;
        let depends_on = requests_in(manifest.get("dependsOn").unwrap_or(&Value::Null))
            .map_err(|problem| RecipeError::Foreign { file, problem: format!("`dependsOn` {problem}") })?;
        Ok(Self { request, depends_on, manifest, variables })
    }

    /// Its options as `install.sh` gets them, with the defaults.
    pub fn option_variables(&self) -> BTreeMap<String, String> {
        let declared = self.manifest.get("options").and_then(Value::as_object).into_iter().flatten();
        let defaults =
            declared.filter_map(|(name, option)| Some((name.clone(), word(option.get("default")?))));
        let variable = |name: String| {
            let safe = name.replace(|each: char| !each.is_ascii_alphanumeric(), "_").to_uppercase();
            let rest = safe.trim_start_matches(|each: char| each.is_ascii_digit() || each == '_');
            if rest.len() < safe.len() { format!("_{rest}") } else { safe }
        };
        defaults.chain(self.request.options.clone()).map(|(name, value)| (variable(name), value)).collect()
    }

    /// Adds its `containerEnv` to the base's variables, as a Dockerfile's `ENV` would.
    pub fn add_variables(&self, env: &mut BTreeMap<String, String>) {
        for (name, value) in &self.variables {
            let braced = value.replace("$PATH", "${PATH}");
            let value = substitute(&braced, |inside| {
                let (name, default) = inside
                    .trim_start_matches("containerEnv:")
                    .split_once(":-")
                    .unwrap_or((inside.trim_start_matches("containerEnv:"), ""));
                Some(env.get(name).map_or(default, String::as_str).to_owned())
            });
            env.insert(name.clone(), value);
        }
    }

    /// Its entry for [`Recipe::with_metadata`](crate::Recipe::with_metadata).
    pub fn metadata(&self) -> Map<String, Value> {
        METADATA_KEYS
            .iter()
            .filter_map(|key| Some(((*key).to_owned(), self.manifest.get(*key)?.clone())))
            .collect()
    }

    fn is_named(&self, id: &str) -> bool {
        without_version(&self.request.id) == without_version(id)
    }

    /// Whether `other` has to be installed first.
    fn waits_for(&self, other: &Self) -> bool {
        let mut after = self.manifest.get("installsAfter").and_then(Value::as_array).into_iter().flatten();
        self.depends_on.contains(&other.request)
            || after.any(|id| id.as_str().is_some_and(|id| other.is_named(id)))
    }
}

/// A JSON object's keys lose their order when it is read as a whole.
fn variables_in_order(manifest: &[u8]) -> Vec<(String, String)> {
    let text = String::from_utf8_lossy(manifest);
    let document = jsonc_parser::parse_to_ast(
        text.trim_start_matches('\u{feff}'),
        &Default::default(),
        &Default::default(),
    );
    let root = document.ok().and_then(|document| document.value);
    let properties =
        root.as_ref().and_then(|root| Some(&root.as_object()?.get_object("containerEnv")?.properties));
    let variable = |property: &jsonc_parser::ast::ObjectProp| {
        Some((property.name.as_str().to_owned(), property.value.as_string_lit()?.value.to_string()))
    };
    properties.into_iter().flatten().filter_map(variable).collect()
}

fn without_version(id: &str) -> String {
    let id = id.split('@').next().unwrap_or(id);
    let untagged = id.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(id, |(name, _)| name);
    untagged.to_lowercase()
}

/// Sorts `waiting` in rounds. Each round takes the features that wait for none, and of those only the ones that
/// come first in `preferred`, if it names any.
pub fn in_install_order(
    mut waiting: Vec<Feature>,
    preferred: &[String],
) -> Result<Vec<Feature>, RecipeError> {
    let rank =
        |feature: &Feature| preferred.iter().position(|id| feature.is_named(id)).unwrap_or(preferred.len());
    let mut sorted = Vec::new();
    while !waiting.is_empty() {
        let is_free = |feature: &&Feature| {
            !waiting.iter().any(|other| other.request != feature.request && feature.waits_for(other))
        };
        let free: Vec<_> = waiting.iter().filter(is_free).collect();
        let Some(best) = free.iter().map(|feature| rank(feature)).min() else {
            let ids: Vec<_> = waiting.iter().map(|feature| &*feature.request.id).collect();
            let problem = format!("they wait for each other: {}", ids.join(", "));
            return Err(RecipeError::Foreign { file: "the features".to_owned(), problem });
        };
        let mut round: Vec<Feature> =
            free.into_iter().filter(|feature| rank(feature) == best).cloned().collect();
        round.sort_by_key(|Feature { request, .. }| {
            (
                without_version(&request.id),
                request.id.clone(),
                Reverse(request.options.len()),
                request.options.clone(),
            )
        });
        waiting.retain(|feature| round.iter().all(|taken| taken.request != feature.request));
        sorted.extend(round);
    }
    Ok(sorted)
}
