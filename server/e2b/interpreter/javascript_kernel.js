// Runs in each new kernel. It adds Node's `require`, and takes randomness from the system, which each copy of a snapshot
// reseeds. V8's generator cannot be reseeded, and Deno's only by using them up.
{
  const { createRequire } = process.getBuiltinModule("node:module");
  const { randomFill, randomFillSync } = process.getBuiltinModule("node:crypto");
  const { closeSync, openSync, readdirSync, readSync } = process.getBuiltinModule("node:fs");
  const { promisify } = process.getBuiltinModule("node:util");
  globalThis.require = createRequire(`${process.cwd()}/`);

  const fill = (array) => {
    const source = openSync("/dev/urandom");
    const bytes = new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
    for (let filled = 0; filled < bytes.length; ) filled += readSync(source, bytes.subarray(filled));
    closeSync(source);
    return array;
  };

  // Deno's own goes first, to refuse what the standard refuses.
  const getRandomValues = crypto.getRandomValues.bind(crypto);
  crypto.getRandomValues = (array) => fill(getRandomValues(array));
  crypto.randomUUID = () => {
    const bytes = fill(Buffer.alloc(16));
    // The version and the variant.
    bytes[6] = (bytes[6] & 0x0f) | 0x40;
    bytes[8] = (bytes[8] & 0x3f) | 0x80;
    return bytes.toString("hex").replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  };

  // Numbers come a block at a time, so reseeding is dropping the rest of the block.
  const block = new Uint32Array(16384);
  let next = block.length;
  Math.random = () => {
    if (next === block.length) {
      fill(block);
      next = 0;
    }
    // A double has 53 bits of fraction: 21 of one word, and 32 of the next.
    return ((block[next++] >>> 11) * 2 ** 32 + block[next++]) / 2 ** 53;
  };
  globalThis[Symbol.for("rewarm.reseed")] = () => {
    next = block.length;
  };

  // Each of Deno's threads has a generator, which takes a new seed from the system after 64 KiB. No call chooses its
  // thread, so there are several for each.
  globalThis[Symbol.for("rewarm.exhaust")] = async () => {
    const allowance = () => Buffer.alloc(65 << 10);
    randomFillSync(allowance());
    const calls = 4 * readdirSync("/proc/self/task").length;
    await Promise.all(Array.from({ length: calls }, () => promisify(randomFill)(allowance())));
  };
}
