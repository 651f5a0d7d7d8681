// Only for tsc.
import { createDeepAgent } from "deepagents";
import { TooljailSandbox } from "../src/deepagents/index.js";

await using backend = await TooljailSandbox.create({ workspace: ".", commandTimeout: 1000 });
createDeepAgent({ backend });
// @ts-expect-error: no such option
await TooljailSandbox.create({ allowHost: [] });
