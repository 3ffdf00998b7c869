// Installs the globals that a cell expects from Node and the engine does not have.

import { global, install } from "./builtins.js";
import { console } from "./console.js";
import "./intl/methods.js";
import "./language/dates.js";
import "./language/own_stack.js";
import { installLazily } from "./lazy.js";
import { structuredClone } from "./web/clone.js";
import { TextDecoder } from "./web/encoding.js";
import { AbortController, AbortSignal, CustomEvent, Event, EventTarget } from "./web/events.js";
import { fetch } from "./web/fetch.js";
import { Request } from "./web/request.js";
import { Response } from "./web/response.js";
import "./web/streams.js";
import { URLSearchParams } from "./web/url.js";

install(global, {
  AbortController,
  AbortSignal,
  CustomEvent,
  Event,
  EventTarget,
  Request,
  Response,
  TextDecoder,
  URLSearchParams,
  console,
  fetch,
  global,
  structuredClone,
});

installLazily("intl/namespace.js", ["Intl"]);
installLazily("node/buffer.js", ["Buffer"]);
installLazily("node/commonjs.js", ["require", "module", "exports", "__dirname", "__filename"]);
installLazily("node/import_meta.js", ["__cell_meta"]);
installLazily("node/modules.js", ["MessagePort"]);
installLazily("node/process.js", ["process"]);
installLazily("web/blob.js", ["Blob", "File"]);
