// The TypeScript client, as built from the daemon's own document.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { Readable } from "node:stream";
import { test } from "node:test";

import { all, connect } from "rewarm-client";
import { connectStreams } from "rewarm-client/streams";

const { E2B_API_URL: url, E2B_API_KEY: token } = process.env;
const open = connectStreams(url, token);

async function outputs(stream) {
  const pieces = { stdout: [], stderr: [] };
  for await (const { type, data } of stream) pieces[type]?.push(data);
  return [Buffer.concat(pieces.stdout), Buffer.concat(pieces.stderr).toString(), (await stream.result()).status];
}

test("it leases, runs, pages and throws", async () => {
  const admin = connect(process.env.E2B_API_URL, process.env.E2B_API_KEY);
  const { data: issued } = await admin.POST("/v1/tokens", { body: { user: "first" } });
  const api = connect(process.env.E2B_API_URL, issued.token);
  const { data: vm } = await api.POST("/v1/leases", { body: { target: { image: "app" } } });
  const params = { path: { vm: vm.id } };
  const { data: done } = await api.POST("/v1/vms/{vm}/exec", { params, body: { argv: ["cat"], stdin: "sent" } });
  assert.equal(done.stdout, "sent");
  await api.DELETE("/v1/vms/{vm}", { params });
  await assert.rejects(api.GET("/v1/vms/{vm}", { params }), { code: "unknown_vm", status: 404 });

  const users = [];
  for await (const { user } of all((cursor) => admin.GET("/v1/tokens", { params: { query: { cursor, limit: 1 } } }))) {
    users.push(user);
  }
  assert.deepEqual(users, [null, "first"]);
});

test("its streams carry bytes both ways, take signals, and cancel their work", async () => {
  const lease = await open("/v1/leases", { body: { target: { image: "app" } } });
  const params = { path: { vm: (await lease.result()).id } };
  const shell = (script) => open("/v1/vms/{vm}/exec", { params, body: { argv: ["sh", "-c", script] } });

  const sent = randomBytes(600_000);
  const echo = await shell("cat; echo warned >&2; exit 3");
  echo.send(sent);
  echo.send(Readable.from(["é"]));
  echo.closeInput();
  assert.deepEqual(await outputs(echo), [Buffer.concat([sent, Buffer.from("é")]), "warned\n", 3]);

  const signalled = await shell("echo ready; exec sleep 600");
  for await (const { type } of signalled) if (type === "stdout") signalled.signal(15);
  assert.equal((await signalled.result()).status, 128 + 15);

  // Input that breaks off must not look like input that has ended.
  const cut = await shell("cat");
  cut.send(Readable.from([]).destroy(new Error("unreadable")));
  cut.closeInput();
  await assert.rejects(cut.result(), /unreadable/);

  const left = await shell("echo ready; exec sleep 601");
  for await (const { type } of left) if (type === "stdout") break;
  await assert.rejects(left.result(), { code: "interrupted" });
  const ended = await shell("while grep -qa '60[1]' /proc/[0-9]*/cmdline; do sleep 0.1; done");
  assert.equal((await ended.result()).status, 0);
  await connect(url, token).DELETE("/v1/vms/{vm}", { params });
});

test("a run's files go before its input", async () => {
  const archive = execFileSync("tar", ["-cf", "-", "slack.py"]);
  const copy_in = [{ path: "/tmp", name: "copy", bytes: archive.length }];
  const command = { argv: ["sh", "-c", "cat; ls /tmp/copy"] };
  const run = await open("/v1/runs", { body: { target: { image: "app" }, command, copy_in } });
  run.send("first ");
  run.closeInput();
  run.sendFiles(archive);
  assert.deepEqual(await outputs(run), [Buffer.from("first /tmp/copy\n"), "", 0]);
});

test("a stream that fails says why", async () => {
  const body = { target: { image: "absent" } };
  await assert.rejects((await open("/v1/leases", { body })).result(), { code: "unknown_image" });
  await assert.rejects(connectStreams(url, "wrong")("/v1/leases", { body }), { code: "unauthorized", status: 401 });
  await assert.rejects(connectStreams("http://127.0.0.1:1", token)("/v1/leases", { body }), { code: "unreachable" });
  await assert.rejects(open("/v1/vms/{vm}/exec", { params: { path: { vm: ".." } }, body: {} }), TypeError);
});

test("the example runs", () => {
  const env = { REWARM_SERVER: url, REWARM_TOKEN: token };
  const printed = execFileSync(process.execPath, ["../../../../clients/typescript/examples/command.js", "app"], { env });
  assert.equal(printed.toString(), "STREAMED\nexit status 0\n");
});
