// First, so that the error for a missing SDK names the package to install.
import "@openai/agents/sandbox";

export { TooljailSandboxClient } from "./client.js";
