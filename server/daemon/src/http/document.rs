//! The OpenAPI document.

use axum::http::Method;
use rewarm_api::About;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

const SCHEMAS: &str = "#/components/schemas/";
/// Where a request's schemas are until [`Document::finish`] names them.
const INPUTS: &str = "#/inputs/";

/// A field with a default may be left out of a request, and is always in an answer. So a type has two schemas.
pub(super) struct Document {
    paths: Value,
    inputs: SchemaGenerator,
    outputs: SchemaGenerator,
}

impl Default for Document {
    fn default() -> Self {
        let at = |path: &'static str| {
            SchemaSettings::draft2020_12().with(|settings| settings.definitions_path = path.into())
        };
        Self {
            paths: json!({}),
            inputs: at(INPUTS).for_deserialize().into_generator(),
            outputs: at(SCHEMAS).for_serialize().into_generator(),
        }
    }
}

impl Document {
    pub(super) fn input<T: JsonSchema>(&mut self) -> Value {
        self.inputs.subschema_for::<T>().into()
    }

    pub(super) fn output<T: JsonSchema>(&mut self) -> Value {
        self.outputs.subschema_for::<T>().into()
    }

    /// Each field of `T` as a parameter.
    pub(super) fn query<T: JsonSchema>(&mut self) -> Vec<Value> {
        let schema = Value::from(T::json_schema(&mut self.inputs));
        let parameter = |(name, field): (&String, &Value)| {
            let mut field = field.clone();
            let required = schema["required"].as_array();
            // A query has no null.
            if let Some(kind) = field["type"].get(0).cloned() {
                field["type"] = kind;
            }
            if let Some(keywords) = field.as_object_mut() {
                keywords.retain(|_, value| !value.is_null());
            }
            let required = required.is_some_and(|names| names.iter().any(|each| each == name));
            json!({ "name": name, "in": "query", "required": required, "schema": field })
        };
        schema["properties"].as_object().into_iter().flatten().map(parameter).collect()
    }

    pub(super) fn add(&mut self, method: &Method, route: About, parts: Value) {
        let names = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let mut parameters: Vec<_> = names
            .map(|name| json!({ "name": name, "in": "path", "required": true, "schema": { "type": "string" } }))
            .collect();
        parameters.extend(parts["parameters"].as_array().into_iter().flatten().cloned());
        if route.takes_key {
            let schema = json!({ "type": "string", "minLength": 1, "maxLength": 255 });
            parameters.push(json!({ "name": "Idempotency-Key", "in": "header", "schema": schema }));
        }
        let role = if route.is_for_admins { "admin" } else { "member" };
        let mut operation = json!({ "operationId": route.name, "summary": route.summary, "x-role": role });
        for (name, part) in parts.as_object().into_iter().flatten().filter(|(_, part)| !part.is_null()) {
            operation[name] = part.clone();
        }
        operation["parameters"] = parameters.into();
        operation["responses"]["default"] = json!({ "$ref": "#/components/responses/Failure" });
        self.paths[route.path][method.as_str().to_ascii_lowercase()] = operation;
    }

    pub(super) fn finish(mut self) -> Value {
        let failure = json!({ "description": "Why not.", "content": { "application/json": { "schema": self.output::<rewarm_api::Failure>() } } });
        let mut schemas = self.outputs.take_definitions(true);
        schemas.extend(
            self.inputs.take_definitions(true).into_iter().map(|(name, schema)| (name + "Input", schema)),
        );
        let mut document = json!({
            "openapi": "3.1.0",
            "info": { "title": "rewarm", "version": "1" },
            "security": [{ "token": [] }],
            "paths": self.paths,
            "components": {
                "schemas": schemas,
                "responses": { "Failure": failure },
                "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
            },
        });
        tidy(&mut document);
        document
    }
}

fn tidy(value: &mut Value) {
    // Generators of clients drop the fields that stand beside a reference.
    if value["properties"].is_object()
        && let Some(reference) = value.as_object_mut().and_then(|fields| fields.remove("$ref"))
    {
        *value = json!({ "allOf": [{ "$ref": reference }, value.take()] });
    }
    match value {
        Value::String(text) if text.starts_with(INPUTS) => *text = text.replace(INPUTS, SCHEMAS) + "Input",
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Object(fields) => fields.values_mut().for_each(tidy),
        _ => {}
    }
}
