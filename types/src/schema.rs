//! Stand-ins that describe, in a JSON Schema, the fields that `humantime_serde` writes.

use schemars::JsonSchema;

/// A time in UTC, as in RFC 3339.
#[derive(JsonSchema)]
#[schemars(inline, extend("format" = "date-time"))]
pub struct Time(pub String);

/// A length of time, such as `90s` or `1h 30m`.
#[derive(JsonSchema)]
#[schemars(inline, example = &"5m")]
pub struct Span(pub String);
