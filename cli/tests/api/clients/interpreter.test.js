// E2B's code interpreter, from its JavaScript SDK. `make test-full` runs this, once the template is built.

import assert from "node:assert/strict";
import { test } from "node:test";

import { Sandbox } from "@e2b/code-interpreter";

const patient = { timeoutMs: 600_000, requestTimeoutMs: 600_000 };

test("cells give their output, results and errors, each in its own context", async (t) => {
  const box = await Sandbox.create(patient);
  t.after(() => box.kill());
  const lines = [];
  const onStdout = ({ line }) => lines.push(line);
  const table = await box.runCode("import pandas as pd; print(1); pd.DataFrame({'a': [2]})", { ...patient, onStdout });
  assert.deepEqual([lines, table.results[0].data], [["1\n"], { a: [2] }]);

  const context = await box.createCodeContext({ language: "typescript", ...patient });
  assert.equal((await box.runCode("const n: number = await Promise.resolve(3); n", { context, ...patient })).text, "3");
  assert.equal((await box.runCode("n", { language: "javascript", ...patient })).error.name, "ReferenceError");
  await box.removeCodeContext(context);
  assert.equal((await box.listCodeContexts()).length, 3);
});
