// node:os. Memory and processors are the kernel's share, and not the machine's.

import { parseJson } from "../builtins.js";
import { native } from "../native.js";
import { process } from "./process.js";

const system = () => parseJson(native.system());

export default {
  EOL: "\n",
  devNull: "/dev/null",
  constants: { errno: {}, signals: {} },
  arch: () => process.arch,
  platform: () => process.platform,
  type: () => "Linux",
  endianness: () => "LE",
  machine: () => system().machine,
  release: () => system().release,
  hostname: () => system().hostname,
  homedir: () => process.env.HOME,
  tmpdir: () => process.env.TMPDIR,
  totalmem: () => system().memory,
  freemem: () => system().memory - system().used,
  availableParallelism: () => 1,
  cpus: () => [{ model: "WebAssembly" }],
};
