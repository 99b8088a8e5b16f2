// E2B's JavaScript SDK, as its own documentation uses it.

import assert from "node:assert/strict";
import { after, before, test } from "node:test";

import { CommandExitError, FileNotFoundError, Sandbox, TimeoutError } from "e2b";

const metadata = { "a&b": "c=d é+" };
let box;

before(async () => {
  box = await Sandbox.create("app", { timeoutMs: 3_000_000, envs: { SHARED: "a b" }, metadata });
});
after(() => box.kill());

test("commands run in the foreground, in the background and on a terminal", async () => {
  assert.equal((await box.commands.run("echo $SHARED $USER", { user: "root" })).stdout, "a b root\n");
  await assert.rejects(box.commands.run("exit 3"), (error) => error instanceof CommandExitError && error.exitCode === 3);
  await assert.rejects(box.commands.run("sleep 999", { timeoutMs: 2000 }), TimeoutError);

  const first = await box.commands.run("tr a-z A-Z", { background: true, stdin: true, timeoutMs: 0 });
  await first.disconnect();
  assert.ok((await box.commands.list()).some(({ pid }) => pid === first.pid));
  const again = await box.commands.connect(first.pid);
  await box.commands.sendStdin(first.pid, "typed");
  await box.commands.closeStdin(first.pid);
  assert.equal((await again.wait()).stdout, "TYPED");
  assert.equal(await box.commands.kill(first.pid), false);

  const seen = [];
  const terminal = await box.pty.create({ cols: 80, rows: 24, timeoutMs: 0, onData: (data) => seen.push(data) });
  await box.pty.resize(terminal.pid, { cols: 132, rows: 50 });
  await box.pty.sendInput(terminal.pid, Buffer.from("stty size; exit\n"));
  await terminal.wait();
  assert.match(Buffer.concat(seen).toString(), /50 132/);
});

test("files are written, read, listed, moved and watched", async () => {
  assert.equal(await box.files.makeDir("made"), true);
  let notice;
  const noticed = new Promise((resolve) => (notice = resolve));
  const watcher = await box.files.watchDir("made", notice);
  await box.files.write([
    { path: "made/a é.txt", data: "text" },
    { path: "made/b/c", data: new Blob([new Uint8Array([255, 0])]) },
  ]);
  assert.equal((await noticed).name, "a é.txt");
  await watcher.stop();

  await box.files.write("made/packed", "x".repeat(100_000), { gzip: true });
  assert.equal((await box.files.getInfo("made/packed")).size, 100_000);
  assert.deepEqual(await box.files.read("made/b/c", { format: "bytes" }), new Uint8Array([255, 0]));
  await box.files.rename("made/b", "made/d");
  const names = (await box.files.list("made")).map(({ name, type }) => `${name} ${type}`);
  assert.deepEqual(names, ["a é.txt file", "d dir", "packed file"]);
  assert.equal(await (await fetch(await box.downloadUrl("made/a é.txt"))).text(), "text");
  await box.files.remove("made");
  assert.equal(await box.files.exists("made"), false);
  await assert.rejects(box.files.read("made"), FileNotFoundError);
});

test("a sandbox is listed, paused, snapshotted, forked and timed out", async () => {
  const found = await Sandbox.list({ query: { metadata, state: ["running", "paused"] } }).nextItems();
  assert.deepEqual(found.map(({ sandboxId }) => sandboxId), [box.sandboxId]);
  assert.match(box.getHost(8000), new RegExp(`^8000-${box.sandboxId}\\.localhost:\\d+$`));
  await box.files.write("/dev/shm/kept", "in memory");
  await box.pause();
  assert.equal((await box.getInfo()).state, "paused");
  await Sandbox.connect(box.sandboxId);

  const { snapshotId } = await box.createSnapshot();
  const copies = [await Sandbox.create(snapshotId, { allowInternetAccess: false }), ...(await box.fork())];
  for (const copy of copies) {
    assert.equal(await copy.files.read("/dev/shm/kept"), "in memory");
    await copy.setTimeout(1000);
    while (await copy.isRunning()) await new Promise((resolve) => setTimeout(resolve, 100));
  }
  assert.equal(await Sandbox.deleteSnapshot(snapshotId), true);
});
