//! A Sentry event as a short report that starts where the program crashed.
//!
//! Sentry lists chained exceptions and their frames oldest first, so the crash is at the very end of a payload that may
//! have megabytes. The report turns both around, and leaves out frames and never the crash.

use serde_json::Value;

use crate::excerpt::excerpt;

/// What all the stacks may take together.
const STACKS_CHARS: usize = 22_000;
const MAX_STACKS: usize = 6;
const MAX_MESSAGE_CHARS: usize = 1000;
const MAX_LINE_CHARS: usize = 200;
/// Lines of source on each side of a frame's own.
const CONTEXT_LINES: usize = 3;
const MAX_VARIABLES: usize = 12;
const MAX_BREADCRUMBS: usize = 10;

/// An exception, or a thread that crashed.
struct Stack<'a> {
    heading: String,
    /// The oldest call first.
    frames: &'a [Value],
}

/// `None` for an event that has neither an exception nor a stack.
pub(super) fn report(event: &Value) -> Option<String> {
    let mut stacks = stacks(event);
    if stacks.is_empty() {
        return None;
    }
    // The first stack is what was raised, and the last is its root cause.
    let left_out = stacks.len().saturating_sub(MAX_STACKS);
    stacks.drain(1..1 + left_out);
    let share = STACKS_CHARS / stacks.len();
    let mut parts: Vec<_> = stacks.iter().map(|stack| describe_stack(stack, share)).collect();
    if left_out > 0 {
        parts.insert(1, format!("[{left_out} exceptions left out]"));
    }
    let sections = [parts.join("\n\nCaused by "), circumstances(event), breadcrumbs(event)];
    Some(sections.join("\n\n").trim_end().to_owned())
}

/// The newest first.
fn stacks(event: &Value) -> Vec<Stack<'_>> {
    let threads = values(&event["threads"]);
    let marked = |mark: &str| threads.iter().find(|thread| thread[mark] == true);
    let crashed = marked("crashed").or_else(|| marked("current"));
    let mut stacks = Vec::new();
    for exception in values(&event["exception"]).iter().rev().filter(|each| each.is_object()) {
        // Native and mobile SDKs keep an exception's frames with its thread.
        let id = &exception["thread_id"];
        let thread = threads.iter().find(|thread| !id.is_null() && thread["id"] == *id);
        let thread = thread.or(crashed.filter(|_| stacks.is_empty()));
        let frames = match frames_of(exception) {
            [] => thread.map(frames_of).unwrap_or_default(),
            own => own,
        };
        let heading = format!("{}: {}", text_of(&exception["type"]), text_of(&exception["value"]));
        stacks.push(Stack { heading, frames });
    }
    if stacks.is_empty() {
        let frames = crashed.into_iter().chain([event]).map(frames_of).find(|frames| !frames.is_empty());
        stacks.extend(frames.map(|frames| Stack { heading: text_of(&event["title"]), frames }));
    }
    stacks
}

/// The frames that matter most get their room first: the crash, the project's own code, and then libraries.
fn describe_stack(stack: &Stack<'_>, max_chars: usize) -> String {
    let frames: Vec<_> = stack.frames.iter().rev().collect();
    let is_own = |index: usize| frames[index]["in_app"] == true;
    let first_own = (0..frames.len()).find(|index| is_own(*index));
    let is_essential = |index: usize| index == 0 || Some(index) == first_own;
    let mut by_importance: Vec<_> = (0..frames.len()).collect();
    by_importance.sort_by_key(|index| (!is_essential(*index), !is_own(*index)));

    let mut report = excerpt(&stack.heading, MAX_MESSAGE_CHARS);
    let mut room = max_chars.saturating_sub(report.chars().count());
    let mut shown = vec![None; frames.len()];
    for index in by_importance {
        let mut text = location(frames[index]);
        if is_essential(index) {
            text += &excerpt(&details(frames[index]), max_chars / 4);
        }
        match room.checked_sub(text.chars().count()) {
            Some(left) => room = left,
            None if is_essential(index) => room = 0,
            None => break,
        }
        shown[index] = Some(text);
    }
    if !frames.is_empty() {
        report += "\nThe most recent call is first.";
    }
    for run in shown.chunk_by(|one, next| one.is_none() && next.is_none()) {
        report += &run[0].clone().unwrap_or_else(|| format!("\n  [{} frames left out]", run.len()));
    }
    report
}

/// A frame's function, file and line of source.
fn location(frame: &Value) -> String {
    let first = |names: &[&str]| names.iter().map(|name| line_of(&frame[name])).find(|text| !text.is_empty());
    let function = first(&["function", "symbol", "instruction_addr"]).unwrap_or_else(|| "?".to_owned());
    let mut place = first(&["filename", "abs_path", "module", "package"]).unwrap_or_default();
    for number in ["lineno", "colno"].iter().map_while(|name| frame[name].as_u64()) {
        place += &format!(":{number}");
    }
    let owner = if frame["in_app"] == false { " [library]" } else { "" };
    let source = first(&["context_line"]).map(|line| format!(": {}", line.trim())).unwrap_or_default();
    format!("\n  at {function} ({place}){owner}{source}")
}

/// The source around a frame's line, and its variables.
fn details(frame: &Value) -> String {
    let before = values(&frame["pre_context"]);
    let before = &before[before.len().saturating_sub(CONTEXT_LINES)..];
    let after = values(&frame["post_context"]).iter().take(CONTEXT_LINES);
    let mut text = String::new();
    if frame["context_line"].is_string() {
        text.extend(before.iter().map(|line| format!("\n      | {}", line_of(line))));
        text += &format!("\n      > {}", line_of(&frame["context_line"]));
        text.extend(after.map(|line| format!("\n      | {}", line_of(line))));
    }
    let variables = frame["vars"].as_object().into_iter().flatten().take(MAX_VARIABLES);
    text.extend(variables.map(|(name, value)| format!("\n      {name} = {}", line_of(value))));
    text
}

fn circumstances(event: &Value) -> String {
    let fields = [
        ("Message", "/logentry/formatted"),
        ("Culprit", "/culprit"),
        ("Method", "/request/method"),
        ("URL", "/request/url"),
        ("Release", "/release"),
        ("Environment", "/environment"),
        ("Time", "/datetime"),
    ];
    let line = |(label, pointer): (&str, &str)| {
        let value = line_of(event.pointer(pointer)?);
        (!value.is_empty()).then(|| format!("{label}: {value}"))
    };
    fields.into_iter().filter_map(line).collect::<Vec<_>>().join("\n")
}

fn breadcrumbs(event: &Value) -> String {
    let all = values(&event["breadcrumbs"]);
    let line = |crumb: &Value| {
        let said = if crumb["message"].is_string() { &crumb["message"] } else { &crumb["data"] };
        format!("\n  {}: {}", line_of(&crumb["category"]), line_of(said))
    };
    let lines: String = all[all.len().saturating_sub(MAX_BREADCRUMBS)..].iter().map(line).collect();
    if lines.is_empty() { lines } else { format!("What happened just before, the latest last:{lines}") }
}

/// Sentry writes a list either bare or as `{"values": […]}`.
fn values(list: &Value) -> &[Value] {
    list.as_array().or(list["values"].as_array()).map(Vec::as_slice).unwrap_or_default()
}

fn frames_of(owner: &Value) -> &[Value] {
    values(&owner["stacktrace"]["frames"])
}

fn text_of(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn line_of(value: &Value) -> String {
    format!("{:.MAX_LINE_CHARS$}", text_of(value).replace('\n', " "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn frame(function: &str, is_own: bool) -> Value {
        json!({
            "function": function, "filename": "shop/cart.py", "lineno": 7, "in_app": is_own,
            "pre_context": ["far", "a", "b", "c"], "context_line": "  total += price", "post_context": ["d"],
            "vars": { "price": "x".repeat(5000) },
        })
    }

    #[test]
    fn a_deep_stack_keeps_its_crash_and_the_projects_own_frames() {
        let library = |count| (0..count).map(|number| frame(&format!("library{number}"), false));
        let frames: Vec<_> = [frame("handler", true)].into_iter().chain(library(2000)).collect();
        let exception = json!({ "type": "KeyError", "value": "'sku'", "stacktrace": { "frames": frames } });
        let text = report(&json!({ "exception": { "values": [exception] }, "release": "1.2" })).unwrap();
        let start = "KeyError: 'sku'\nThe most recent call is first.\n  \
                     at library1999 (shop/cart.py:7) [library]: total += price\n      | a\n";
        assert!(text.starts_with(start), "{text:.400}");
        assert!(
            text.contains("frames left out]\n  at handler (shop/cart.py:7): total += price\n      | a\n")
        );
        assert!(text.ends_with("Release: 1.2") && text.len() < STACKS_CHARS + 200, "{}", text.len());
    }

    #[test]
    fn a_long_chain_keeps_what_was_raised_and_its_root_cause() {
        let exception = |number| {
            let frames = vec![frame(&format!("crash{number}"), true); 500];
            json!({ "type": format!("Error{number}"), "value": "v".repeat(9000), "stacktrace": { "frames": frames } })
        };
        let text = report(&json!({ "exception": (0..20).map(exception).collect::<Vec<_>>() })).unwrap();
        assert!(text.starts_with("Error19: ") && text.contains("[14 exceptions left out]"));
        assert!(
            text.contains("at crash19 ")
                && text.contains("Caused by Error0: ")
                && text.contains("at crash0 ")
        );
        assert!(text.len() < STACKS_CHARS + 1000, "{}", text.len());
    }

    #[test]
    fn frames_are_found_with_a_thread_and_at_the_top() {
        let stack = |function| json!({ "frames": [frame(function, true)] });
        let idle = json!({ "id": 1, "stacktrace": stack("idle") });
        let threads = json!({ "values": [idle, { "id": 2, "crashed": true, "stacktrace": stack("crash") }] });
        for event in [
            json!({ "exception": { "values": [{ "type": "SIGSEGV", "thread_id": 2 }] }, "threads": threads }),
            json!({ "threads": threads }),
            json!({ "stacktrace": stack("crash") }),
        ] {
            let text = report(&event).unwrap();
            assert!(text.contains("at crash ") && !text.contains("idle"), "{text}");
        }
        assert_eq!(report(&json!({ "exception": { "values": [null] }, "title": "Slow" })), None);
    }
}
