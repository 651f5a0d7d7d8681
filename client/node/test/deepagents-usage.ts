// Only for tsc.
import { createDeepAgent } from "deepagents";
import { TooljailSandbox } from "../src/deepagents/index.js";

declare global {
  // The types of a package that deepagents needs take this from the DOM's.
  type HeadersInit = ConstructorParameters<typeof Headers>[0];
}

await using backend = await TooljailSandbox.create({ workspace: ".", commandTimeout: 1000 });
createDeepAgent({ backend });
// @ts-expect-error: no such option
await TooljailSandbox.create({ allowHost: [] });
