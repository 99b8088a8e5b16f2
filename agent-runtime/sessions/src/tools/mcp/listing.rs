//! A server's tools, as the model is told of them. Some servers have hundreds, and far more text than one result holds.
//!
//! A list that fits is given whole. A longer one becomes an index in pages, from which the model picks the tools that it
//! wants in full. No entry is ever cut.

use serde::Deserialize;
use serde_json::{Value, json};

/// Well below the size at which a result loses its middle, since hiding a secret can lengthen the text.
const MAX_BYTES: usize = 48 << 10;
const MAX_SUMMARY_CHARS: usize = 160;
/// For the description of a tool that is too long to be given as it is.
const MAX_DESCRIPTION_CHARS: usize = 2000;
const MAX_NAME_CHARS: usize = 256;

pub(super) struct Listed {
    pub(super) name: String,
    pub(super) description: String,
    /// The JSON Schema of its arguments.
    pub(super) schema: Value,
}

/// The `arguments` of a call that names no tool.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Query {
    /// The tools to give in full.
    describe: Vec<String>,
    /// How many tools of the index to pass over.
    offset: usize,
}

pub(super) fn answer(tools: &[Listed], query: &Query) -> String {
    if !query.describe.is_empty() {
        return describe(tools, &query.describe);
    }
    let whole: String = tools.iter().map(Listed::in_full).collect();
    if whole.len() <= MAX_BYTES { whole } else { index(tools, query.offset) }
}

fn index(tools: &[Listed], offset: usize) -> String {
    let total = tools.len();
    let mut text = format!(
        "The server has {total} tools, too many to give in full. For the arguments of some, call `mcp` with no `tool` \
         and the `arguments` {{\"describe\": [\"NAME\"]}}.\n"
    );
    for (position, tool) in tools.iter().enumerate().skip(offset) {
        let summary = tool.description.split_whitespace().collect::<Vec<_>>().join(" ");
        let line = format!("{:.MAX_NAME_CHARS$}: {summary:.MAX_SUMMARY_CHARS$}\n", tool.name);
        if text.len() + line.len() > MAX_BYTES {
            let left = total - position;
            return text
                + &format!("For the other {left}, give the `arguments` {{\"offset\": {position}}}.\n");
        }
        text += &line;
    }
    text
}

fn describe(tools: &[Listed], names: &[String]) -> String {
    let mut text = String::new();
    for (position, name) in names.iter().enumerate() {
        let unknown = || format!("There is no tool `{name:.MAX_NAME_CHARS$}`.\n");
        let entry = tools.iter().find(|tool| tool.name == *name).map_or_else(unknown, Listed::within_limit);
        if text.len() + entry.len() > MAX_BYTES {
            return text
                + &format!("The last {} did not fit. Ask for those again.\n", names.len() - position);
        }
        text += &entry;
    }
    text
}

impl Listed {
    fn in_full(&self) -> String {
        format!(
            "{}\n",
            json!({ "tool": self.name, "description": self.description, "arguments": self.schema })
        )
    }

    /// The tool in full, or else with as many levels of its schema as fit.
    fn within_limit(&self) -> String {
        let shortened = |levels| {
            let entry = json!({
                "tool": format!("{:.MAX_NAME_CHARS$}", self.name),
                "description": format!("{:.MAX_DESCRIPTION_CHARS$}", self.description),
                "arguments": pruned(&self.schema, levels),
                "note": "This tool's description and schema are too long, and are shortened.",
            });
            format!("{entry}\n")
        };
        let mut forms = [self.in_full()].into_iter().chain([8, 5, 3, 2].into_iter().map(shortened));
        forms.find(|text| text.len() <= MAX_BYTES).unwrap_or_else(|| shortened(0))
    }
}

/// `value` with short strings, and with `…` in place of what is nested deeper than `levels`.
fn pruned(value: &Value, levels: usize) -> Value {
    match value {
        Value::String(text) => format!("{text:.MAX_SUMMARY_CHARS$}").into(),
        Value::Array(_) | Value::Object(_) if levels == 0 => "…".into(),
        Value::Array(items) => items.iter().map(|item| pruned(item, levels - 1)).collect(),
        Value::Object(fields) => {
            fields.iter().map(|(name, field)| (name, pruned(field, levels - 1))).collect()
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tools(count: usize) -> Vec<Listed> {
        let tool = |number| Listed {
            name: format!("tool{number}"),
            description: "Finds\nthings. ".repeat(100),
            schema: json!({ "type": "object", "properties": { "query": { "type": "string" } } }),
        };
        (0..count).map(tool).collect()
    }

    fn ask(tools: &[Listed], query: Value) -> String {
        let text = answer(tools, &serde_json::from_value(query).unwrap());
        assert!(text.len() < MAX_BYTES + 100, "{}", text.len());
        text
    }

    #[test]
    fn a_short_list_is_whole_and_the_pages_of_a_long_one_name_every_tool_once() {
        assert_eq!(ask(&tools(3), json!({})).matches("\"query\"").count(), 3);

        let tools = tools(1000);
        let mut names = Vec::new();
        let mut next = Some(json!({}));
        while let Some(query) = next {
            let page = ask(&tools, query);
            names.extend(
                page.lines().filter_map(|line| Some(line.split_once(": Finds things.")?.0.to_owned())),
            );
            let last = page.lines().last().unwrap().split_once("`arguments` ");
            next = last.map(|(_, query)| serde_json::from_str(query.trim_end_matches('.')).unwrap());
        }
        assert!(names.iter().eq(tools.iter().map(|tool| &tool.name)));
    }

    #[test]
    fn tools_that_are_asked_for_come_whole_or_not_at_all() {
        let tools = tools(1000);
        let expected = tools[500].in_full() + "There is no tool `other`.\n";
        assert_eq!(ask(&tools, json!({ "describe": ["tool500", "other"] })), expected);

        let names: Vec<_> = tools.iter().map(|tool| &tool.name).collect();
        let text = ask(&tools, json!({ "describe": names }));
        let (entries, notice) = text.trim_end().rsplit_once('\n').unwrap();
        assert!(entries.lines().all(|line| serde_json::from_str::<Value>(line).is_ok()));
        assert!(notice.starts_with(&format!("The last {} did not fit", 1000 - entries.lines().count())));
    }

    #[test]
    fn a_huge_schema_keeps_its_arguments_and_their_types() {
        let mut tools = tools(1);
        tools[0].schema["properties"]["query"]["enum"] = (0..50_000).collect();
        let entry: Value = serde_json::from_str(&ask(&tools, json!({ "describe": ["tool0"] }))).unwrap();
        assert_eq!(entry["arguments"]["properties"]["query"], json!({ "type": "string", "enum": "…" }));
    }
}
