//! The tools as the model sees them, and which of them it is offered.

use rewarm_model::Tool;
use rewarm_types::model::Provider;
use serde_json::{Value, json};

use super::children::MAX_DEPTH;
use super::{Tools, forge};
use crate::Result;
use crate::knowledge::{OPERATORS_SERVERS, SERVERS_FILE};
use crate::work::orientation::BROWSER;

impl Tools {
    /// The names of the tools that can work in this turn.
    pub(crate) async fn usable(&self) -> Result<Vec<&'static str>> {
        let work = &self.work;
        let find_forge = || async {
            let forge = work.sessions.forge_of(&work.origin.source, &work.environment.options).await;
            forge.map(|forge| forge.is_some())
        };
        let is_on_forge = *self.is_on_forge.get_or_try_init(find_forge).await?;
        let conversation = &work.log.state().conversation;
        let optional = [
            ("apply_patch", work.asked.model.as_ref().is_some_and(|name| name.provider == Provider::OpenAi)),
            ("delegate", work.origin.ancestors.len() < MAX_DEPTH),
            ("memory", !work.origin.untrusted),
            ("mcp", conversation.knows(OPERATORS_SERVERS) || conversation.knows(SERVERS_FILE)),
            ("browser", conversation.knows(BROWSER)),
            ("forge", is_on_forge),
        ];
        let mut names =
            vec!["shell", "job", "read", "write", "edit", "search", "fetch", "plan", "describe", "ask"];
        names.extend(optional.into_iter().filter_map(|(name, is_usable)| is_usable.then_some(name)));
        Ok(names)
    }
}

/// Every tool.
pub(crate) fn definitions() -> Vec<Tool> {
    let text = json!({ "type": "string" });
    let typed = |kind: &str, description: &str| json!({ "type": kind, "description": description });
    let one_of = |values: &[&str]| json!({ "type": "string", "enum": values });
    let step = json!({ "type": "object", "properties": { "text": text, "done": { "type": "boolean" } }, "required": ["text"] });
    vec![
        tool(
            "shell",
            "Runs a bash command, with no input, and returns its output and exit status. The shell starts in /workspace, and \
             keeps its folder, variables and functions between calls. Other tools' paths are always relative to /workspace.",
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
            "Returns a text file's lines, numbered, or shows you a PNG or a JPEG.",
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
            "Replaces text in a file, and shows the result. `old` must occur exactly once, unless `all` is set.",
            &["path", "old", "new"],
            json!({ "path": text, "old": text, "new": text, "all": { "type": "boolean" } }),
        ),
        tool(
            "apply_patch",
            "Changes several files at once, or none if any part fails. The patch is between the lines `*** Begin Patch` and \
             `*** End Patch`. It has sections: `*** Add File: PATH` with lines that start with +, `*** Delete File: PATH`, and \
             `*** Update File: PATH`, perhaps followed by `*** Move to: PATH`, with hunks. A hunk starts with `@@`, perhaps \
             followed by an earlier line such as a function's first, and has lines that start with a space, - or +.",
            &["input"],
            json!({ "input": typed("string", "The whole patch") }),
        ),
        tool(
            "search",
            "Finds lines in files. With no pattern, it lists the files. It skips what git ignores, unless `path` names that.",
            &[],
            json!({
                "pattern": typed("string", "A Perl-compatible regular expression"),
                "path": typed("string", "A file, a folder anywhere in the VM, or a glob such as *.py; by default the checkout"),
                "context": typed("integer", "How many lines to show before and after each match, up to 20"),
                "ignore_case": { "type": "boolean" },
            }),
        ),
        tool(
            "fetch",
            "Returns a web page as text, if the VM's network policy allows it.",
            &["url"],
            json!({ "url": text, "offset": typed("integer", "Where to go on in a long page, as the part before says") }),
        ),
        tool(
            "plan",
            "Replaces your plan, which people can see.",
            &["steps"],
            json!({ "steps": { "type": "array", "items": step } }),
        ),
        tool(
            "describe",
            "Sets the title of this turn's commit and the pull request's text, and shows you the whole change to review. Call \
             it again whenever the change has outgrown the text.",
            &["title", "body"],
            json!({
                "title": typed("string", "Short and imperative"),
                "body": typed("string", "Markdown, for a reviewer who has not seen this conversation: what the whole change does, in \
                    all turns so far, and why. Write `Closes #NUMBER` for an issue that it resolves"),
                "unfinished": typed("boolean", "Work is left to do, so the pull request is a draft"),
            }),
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
        forge::definition(),
    ]
}

fn tool(name: &str, description: &str, required: &[&str], properties: Value) -> Tool {
    Tool {
        name: name.to_owned(),
        description: description.to_owned(),
        schema: json!({ "type": "object", "properties": properties, "required": required }),
    }
}
