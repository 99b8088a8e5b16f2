// The TypeScript client, as built from the daemon's own document.

import assert from "node:assert/strict";
import { test } from "node:test";

import { all, connect } from "rewarm-client";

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
