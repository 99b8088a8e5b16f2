//! GitHub's published API description: its operations, what they take, and their examples.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::{LazyLock, Mutex};

use axum::http::Method;
use serde_json::Value;

pub(super) static DESCRIPTION: LazyLock<Value> = LazyLock::new(|| {
    let bytes =
        std::fs::read("/var/tmp/rewarm-test-peers/github.json").expect("`scripts/peers` has been run");
    serde_json::from_slice(&bytes).unwrap()
});

/// `value`, with what each of its references points to.
fn resolved(value: &Value) -> Value {
    match value {
        _ if let Some(pointer) = value["$ref"].as_str() => {
            resolved(DESCRIPTION.pointer(&pointer[1..]).unwrap())
        }
        Value::Object(fields) => fields.iter().map(|(name, field)| (name.clone(), resolved(field))).collect(),
        Value::Array(items) => items.iter().map(resolved).collect(),
        _ => value.clone(),
    }
}

#[derive(Clone, Copy)]
pub(super) struct Operation(&'static Value);

impl Operation {
    pub(super) fn find(method: &Method, path: &str) -> Self {
        let given: Vec<_> = path.split('/').collect();
        let fits = |template: &str| {
            template.split('/').count() == given.len()
                && template
                    .split('/')
                    .zip(&given)
                    .all(|(wanted, given)| wanted.starts_with('{') || wanted == *given)
        };
        let paths = DESCRIPTION["paths"].as_object().unwrap().iter().filter(|(template, _)| fits(template));
        let found = paths.min_by_key(|(template, _)| template.matches('{').count());
        let operation = found.and_then(|(_, item)| item.get(method.as_str().to_lowercase()));
        Self(operation.unwrap_or_else(|| panic!("GitHub has no {method} {path}")))
    }

    pub(super) fn id(self) -> &'static str {
        self.0["operationId"].as_str().unwrap()
    }

    pub(super) fn takes(self, parameter: &str) -> bool {
        let mut parameters = self.0["parameters"].as_array().into_iter().flatten().map(resolved);
        parameters.any(|each| each["name"] == parameter && each["in"] == "query")
    }

    pub(super) fn may_answer(self, status: u16) -> bool {
        self.0["responses"].get(status.to_string()).is_some()
    }

    pub(super) fn check_body(self, body: &Value) {
        match self.0.get("requestBody") {
            Some(expected) => validate(&expected["content"]["application/json"]["schema"], body),
            None => assert!(body.is_null(), "{} takes no body", self.id()),
        }
    }

    /// The status of its success, and the first example of that.
    pub(super) fn example(self) -> (u16, Value) {
        let (status, response) = self.0["responses"].as_object().unwrap().iter().next().unwrap();
        let examples = response["content"]["application/json"]["examples"].as_object();
        let example = examples.map(|examples| resolved(examples.values().next().unwrap())["value"].take());
        let example = example.unwrap_or_default();
        // The value of some examples is a reference to another example.
        (status.parse().unwrap(), example.get("value").unwrap_or(&example).clone())
    }
}

/// Fails unless `value` fits `schema` and has no field beyond it.
pub(super) fn validate(schema: &Value, value: &Value) {
    // Each validation starts Python.
    static VALID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut schema = resolved(schema);
    schema["additionalProperties"] = false.into();
    if let Some(permissions) = schema.pointer_mut("/properties/permissions") {
        permissions["additionalProperties"] = false.into();
    }
    let pair = format!("{schema}{value}");
    if VALID.lock().unwrap().contains(&pair) {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("schema"), schema.to_string()).unwrap();
    std::fs::write(folder.path().join("value"), value.to_string()).unwrap();
    let mut validator = Command::new("/usr/bin/jsonschema");
    let output = validator
        .args(["-V", "Draft4Validator", "-i", "value", "schema"])
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    VALID.lock().unwrap().insert(pair);
}
