//! The tools as the model sees them. They are the same in every request, so that providers can cache them.

use std::sync::LazyLock;

use rewarm_model::Tool;
use serde_json::{Value, json};

pub(crate) static DEFINITIONS: LazyLock<Vec<Tool>> = LazyLock::new(|| {
    let text = json!({ "type": "string" });
    let typed = |kind: &str, description: &str| json!({ "type": kind, "description": description });
    let one_of = |values: &[&str]| json!({ "type": "string", "enum": values });
    let step = json!({ "type": "object", "properties": { "text": text, "done": { "type": "boolean" } }, "required": ["text"] });
    vec![
        tool(
            "shell",
            "Runs a bash command in /workspace, with no input, and returns its output and exit status.",
            &["command"],
            json!({
                "command": text,
                "timeout_seconds": typed("integer", "120 by default, and at most 3600"),
                "background": typed("boolean", "Returns a job's id at once, for a server or a watcher"),
                "verifies": typed("boolean", "It tests your work, so the pull request lists it with its status. Any failure in a pipeline counts"),
            }),
        ),
        tool(
            "job",
            "Returns the latest output of a background job, or ends it.",
            &["id"],
            json!({ "id": text, "wait_seconds": typed("integer", "How long to wait for it to end"), "kill": { "type": "boolean" } }),
        ),
        tool(
            "read",
            "Returns a text file's lines, numbered.",
            &["path"],
            json!({ "path": text, "offset": typed("integer", "The first line, from 1"), "limit": typed("integer", "How many lines") }),
        ),
        tool(
            "write",
            "Creates or replaces a file.",
            &["path", "content"],
            json!({ "path": text, "content": text }),
        ),
        tool(
            "edit",
            "Replaces text in a file. `old` must occur exactly once, unless `all` is set.",
            &["path", "old", "new"],
            json!({ "path": text, "old": text, "new": text, "all": { "type": "boolean" } }),
        ),
        tool(
            "search",
            "Finds lines in the repository's files, without the ignored ones. With no pattern, it lists the files.",
            &[],
            json!({ "pattern": typed("string", "An extended regular expression"), "path": typed("string", "A folder, or a glob such as *.py") }),
        ),
        tool(
            "plan",
            "Replaces your plan, which people can see.",
            &["steps"],
            json!({ "steps": { "type": "array", "items": step } }),
        ),
        tool(
            "describe",
            "Sets the title of the commit and the pull request.",
            &["title"],
            json!({ "title": text }),
        ),
        tool(
            "ask",
            "Ends the turn with a question for the person, and pushes nothing.",
            &["question"],
            json!({ "question": text }),
        ),
        tool(
            "delegate",
            "Gives up to 4 tasks to other engineers, who work at once, each on a copy of this VM as it is now. They see only their \
             task. Returns each one's answer, and a patch of its changes for you to apply.",
            &["tasks"],
            json!({ "tasks": { "type": "array", "items": text } }),
        ),
        tool(
            "memory",
            "Reads a memory, or proposes to save or remove one. A person decides on each proposal. Saving replaces one of that name.",
            &["action", "scope", "name"],
            json!({
                "action": one_of(&["read", "save", "remove"]),
                "scope": one_of(&["user", "repository", "everyone"]),
                "name": typed("string", "Lower-case words joined with hyphens"),
                "text": typed("string", "What to remember, in a few lines of Markdown"),
                "when": { "type": "array", "items": text, "description": "It applies to prompts with one of these words, or always if none" },
                "reason": text,
            }),
        ),
        tool(
            "mcp",
            "Calls a tool of an MCP server. With no `tool`, it lists the server's tools and their arguments.",
            &["server"],
            json!({ "server": text, "tool": text, "arguments": { "type": "object" } }),
        ),
        tool(
            "browser",
            "Drives Chromium in the VM, and returns the page's text. `open` and `screenshot` return a picture too.",
            &["action"],
            json!({
                "action": one_of(&["open", "click", "type", "press", "evaluate", "wait", "screenshot"]),
                "url": text,
                "selector": typed("string", "The CSS selector of what to click, or to type into"),
                "text": typed("string", "What to type, the key to press, or the JavaScript to evaluate"),
                "seconds": typed("number", "How long to wait"),
                "keep": { "type": "string", "enum": ["before", "after"], "description": "Puts the picture in the pull request" },
            }),
        ),
    ]
});

fn tool(name: &'static str, description: &'static str, required: &[&str], properties: Value) -> Tool {
    Tool {
        name,
        description,
        schema: json!({ "type": "object", "properties": properties, "required": required }),
    }
}
