//! The REST API, and the one GraphQL mutation.

use axum::http::Method;
use serde_json::{Value, json};

use super::description::Operation;
use super::{REPOSITORY_ID, Reply, Request, State, USER_TOKEN, changed};

impl State {
    pub(super) fn answer_api(&mut self, request: &mut Request) -> Reply {
        if request.path == "/api/graphql" {
            request.operation = "graphql".to_owned();
            return self.reply_to(request, json!({ "data": {} }));
        }
        let path = match self.described_path(request) {
            Ok(path) => path,
            Err(reply) => return reply,
        };
        let operation = Operation::find(&request.method, &path);
        request.operation = operation.id().to_owned();
        assert!(request.query.keys().all(|name| operation.takes(name)), "{}", request.uri);
        operation.check_body(&request.body);
        let (success, example) = operation.example();
        let mut reply = if operation.id().starts_with("apps/") {
            self.answer_app(request, example)
        } else if let Some(refusal) = self.refusal_of_token(request) {
            return refusal;
        } else {
            let example = self.fitted(operation.id(), example);
            self.reply_to(request, example)
        };
        let status = *reply.status.get_or_insert(success);
        // Any route can meet a bad token, a missing permission or a rate limit.
        assert!(
            operation.may_answer(status) || [401, 403, 429].contains(&status),
            "{status} to {}",
            request.uri
        );
        match status {
            302 => reply.with("location", format!("{}/log?signature=good", self.storage_url)),
            200 if operation.takes("page") => self.page_of(request, reply),
            _ => reply,
        }
    }

    fn reply_to(&mut self, request: &Request, example: Value) -> Reply {
        match self.handlers.get_mut(&*request.operation) {
            Some(handler) => handler(request, example),
            None => Reply::ok(example),
        }
    }

    /// The path as the description has it. A repository's former name is redirected to its id.
    fn described_path(&self, request: &Request) -> Result<String, Reply> {
        let missing = || Reply::refusal(404, "Not Found");
        let path = request.path.strip_prefix("/api/v3").ok_or_else(missing)?;
        let by_id = format!("/repositories/{REPOSITORY_ID}");
        if let Some(rest) = path.strip_prefix(&by_id) {
            return Ok(format!("/repos/{}{rest}", self.name));
        }
        let Some(rest) = path.strip_prefix("/repos/") else { return Ok(path.to_owned()) };
        let name = rest.split('/').take(2).collect::<Vec<_>>().join("/");
        if self.is_former_name(&name) {
            let status = if request.method == Method::GET { 301 } else { 307 };
            let location =
                self.url.clone() + &request.uri.to_string().replace(&format!("/repos/{name}"), &by_id);
            return Err(Reply::refusal(status, "Moved Permanently").with("location", location));
        }
        name.eq_ignore_ascii_case(&self.name).then(|| path.to_owned()).ok_or_else(missing)
    }

    fn refusal_of_token(&self, request: &Request) -> Option<Reply> {
        let permission = match request.operation.split_once('/').unwrap() {
            ("repos", "get") => "metadata",
            ("repos", "get-combined-status-for-ref") => "statuses",
            ("pulls", _) => "pull_requests",
            ("git", _) => "contents",
            (area, _) => area,
        };
        if request.token == USER_TOKEN
            || self.permits(&request.token, permission, request.method != Method::GET)
        {
            None
        } else if self.tokens.contains_key(&request.token) {
            Some(Reply::refusal(403, "Resource not accessible by integration"))
        } else {
            Some(Reply::refusal(401, "Bad credentials"))
        }
    }

    /// An example, with this repository in place of the example's.
    fn fitted(&self, operation: &str, example: Value) -> Value {
        let (owner, name) = self.name.split_once('/').unwrap();
        let changes = match operation {
            "repos/get" => json!({
                "name": name,
                "full_name": self.name,
                "owner": changed(&example["owner"], json!({ "login": owner })),
                "private": self.is_private,
                "permissions": { "pull": true, "push": true, "admin": false },
            }),
            "issues/get" => json!({ "repository_url": format!("{}/api/v3/repos/{}", self.url, self.name) }),
            _ => return example,
        };
        changed(&example, changes)
    }

    fn page_of(&self, request: &Request, mut reply: Reply) -> Reply {
        let number = |name: &str, default: usize| {
            request.query.get(name).map_or(default, |text| text.parse().unwrap())
        };
        let size = number("per_page", 30).min(100);
        let page = number("page", 1);
        let pointer =
            ["/check_runs", "/statuses"].into_iter().find(|pointer| reply.body.pointer(pointer).is_some());
        let items = reply.body.pointer_mut(pointer.unwrap_or_default()).unwrap().as_array_mut().unwrap();
        let has_next = items.len() > page * size;
        *items = items.iter().skip((page - 1) * size).take(size).cloned().collect();
        let next = format!("<{}{}?per_page={size}&page={}>; rel=\"next\"", self.url, request.path, page + 1);
        if has_next { reply.with("link", next) } else { reply }
    }
}
