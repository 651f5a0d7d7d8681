// One process for all of them, since the SDK is slow to load.
import "./runs.js";
import "./commands.js";
import "./files.js";
import "./manifests.js";
import "./archives.js";
import "./resuming.js";
