import assert from "node:assert/strict";
import { test } from "node:test";
import { page } from "./page.js";

test("greets by name", () => assert.match(page("World"), /Hello, World!/));
test("a name is not markup", () => assert.match(page("<World>"), /Hello, &lt;World&gt;!/));
