//! git over HTTP, by git's own server.

use std::io::{Seek, Write};
use std::path::PathBuf;
use std::process::Command;

use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Reply, Request, State, USER_TOKEN};

impl State {
    pub(super) fn git_dir(&self) -> PathBuf {
        self.folder.path().join("repository.git")
    }

    /// The repository's hooks get the token as `REMOTE_USER`.
    pub(super) fn answer_git(&self, request: &mut Request) -> Response {
        let (name, route) = request.path[1..].split_once(".git/").unwrap();
        let query = request.uri.query().unwrap_or_default();
        if self.is_former_name(name) {
            let location = format!("{}/{}.git/{route}?{query}", self.url, self.name);
            return Reply::refusal(301, "Moved Permanently").with("location", location).into_response();
        }
        assert!(name.eq_ignore_ascii_case(&self.name), "{name}");
        let login = BASE64_STANDARD.decode(request.token.trim_start_matches("Basic ")).unwrap();
        request.token = String::from_utf8(login).unwrap().trim_start_matches("x-access-token:").to_owned();
        let is_push = request.uri.to_string().ends_with("git-receive-pack");
        request.operation = if is_push { "push" } else { "fetch" }.to_owned();
        if request.token != USER_TOKEN && !self.permits(&request.token, "contents", is_push) {
            return Reply::refusal(403, "Access to repository not granted.").into_response();
        }

        let mut input = tempfile::tempfile().unwrap();
        input.write_all(&request.bytes).and_then(|()| input.rewind()).unwrap();
        let header = |name: &str| request.headers.get(name).map_or("", |value| value.to_str().unwrap());
        let mut server = Command::new("git");
        server.arg("http-backend").env_clear().env("GIT_PROJECT_ROOT", self.folder.path()).envs([
            ("PATH", "/usr/bin:/bin"),
            ("GIT_HTTP_EXPORT_ALL", "1"),
            ("PATH_INFO", &format!("/repository.git/{route}")),
            ("QUERY_STRING", query),
            ("REQUEST_METHOD", request.method.as_str()),
            ("REMOTE_USER", &request.token),
            ("CONTENT_TYPE", header("content-type")),
            ("HTTP_CONTENT_ENCODING", header("content-encoding")),
            ("GIT_PROTOCOL", header("git-protocol")),
        ]);
        let output = server.stdin(input).output().unwrap().stdout;
        let end = output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap();
        let head = str::from_utf8(&output[..end]).unwrap();
        let kind = head.lines().find_map(|line| line.strip_prefix("Content-Type: ")).expect(head);
        ([("content-type", kind)], output[end + 4..].to_vec()).into_response()
    }
}
