// Leases a VM of the image that is named on the command line, and streams a command's input and output.

import { connect } from "rewarm-client";
import { connectStreams } from "rewarm-client/streams";

const { REWARM_SERVER = "", REWARM_TOKEN = "" } = process.env;
const api = connect(REWARM_SERVER, REWARM_TOKEN);
const open = connectStreams(REWARM_SERVER, REWARM_TOKEN);

const lease = await open("/v1/leases", { body: { target: { image: process.argv[2] ?? "base" }, ttl: "10m" } });
const params = { path: { vm: (await lease.result()).id } };
try {
  const stream = await open("/v1/vms/{vm}/exec", { params, body: { argv: ["tr", "a-z", "A-Z"] } });
  stream.send("streamed\n");
  stream.closeInput();
  for await (const event of stream) {
    if (event.type === "stdout") process.stdout.write(event.data);
  }
  console.log(`exit status ${(await stream.result()).status}`);
} finally {
  await api.DELETE("/v1/vms/{vm}", { params });
}
