// What `import.meta` means in a cell: see src/rewrite/imports.rs.

import { __dirname as dirname, __filename as filename } from "./commonjs.js";
import url from "./url.js";

const meta = { dirname, filename, main: true, url: url.pathToFileURL(filename).href };

export { meta as __cell_meta };
