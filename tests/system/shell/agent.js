// Runs Claude Code, through its SDK, against a model that makes the given tool calls one by one.
// Reads {options, calls} as JSON; prints what the model was offered and what each call gave it.
import { query } from "@anthropic-ai/claude-agent-sdk";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { networkInterfaces } from "node:os";
import { json } from "node:stream/consumers";

if (Object.keys(networkInterfaces()).join() !== "lo") {
  throw new Error("this needs a network namespace of its own");
}

const { options, calls } = await json(process.stdin);
const seen = { tools: [], results: [] };

function takeResults(messages) {
  for (const block of messages.flatMap(({ content }) => content)) {
    if (block.type !== "tool_result") continue;
    const text = [block.content].flat().map((part) => part.text ?? part).join("\n");
    seen.results[Number(block.tool_use_id.split("_")[1])] = { text, failed: !!block.is_error };
  }
}

// A call's input may have {{N:PATTERN}}, for what the pattern's group finds in result N.
function fill(input) {
  const find = (_, index, pattern) => new RegExp(pattern).exec(seen.results[index].text)?.[1];
  return JSON.stringify(input, (_, value) =>
    typeof value === "string" ? value.replace(/{{(\d+):(.*?)}}/g, find) : value);
}

function nextBlock({ tools, messages }) {
  if (tools?.length) {
    seen.tools = tools.map(({ name }) => name);
    takeResults(messages);
  }
  const index = seen.results.length;
  if (!tools?.length || index === calls.length) {
    return [{ type: "text", text: "" }, { type: "text_delta", text: "done" }, "end_turn"];
  }
  const [name, input] = calls[index];
  return [
    { type: "tool_use", id: `toolu_${index}`, name, input: {} },
    { type: "input_json_delta", partial_json: fill(input) },
    "tool_use",
  ];
}

async function answer(request, response) {
  if (request.url.split("?")[0] !== "/v1/messages") return response.writeHead(404).end();
  const body = await json(request);
  const [block, delta, reason] = nextBlock(body);
  const usage = { input_tokens: 1, output_tokens: 1 };
  const message = { id: `msg_${randomUUID()}`, type: "message", role: "assistant" };
  response.writeHead(200, { "content-type": "text/event-stream" });
  for (const event of [
    { type: "message_start", message: { ...message, model: body.model, content: [], usage } },
    { type: "content_block_start", index: 0, content_block: block },
    { type: "content_block_delta", index: 0, delta },
    { type: "content_block_stop", index: 0 },
    { type: "message_delta", delta: { stop_reason: reason }, usage },
    { type: "message_stop" },
  ]) {
    response.write(`event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`);
  }
  response.end();
}

const server = createServer(answer).listen(0, "127.0.0.1");
await once(server, "listening");
const env = {
  ...process.env,
  ANTHROPIC_BASE_URL: `http://127.0.0.1:${server.address().port}`,
  CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
};
const canUseTool = async (_, updatedInput) => ({ behavior: "allow", updatedInput });
const stderr = (text) => process.stderr.write(text);
const settings = { permissionMode: "default", ...options, env, canUseTool, stderr };
for await (const message of query({ prompt: "Work.", options: settings })) {
  if (message.type === "result") break;
}
console.log(JSON.stringify(seen));
server.close();
server.closeAllConnections();
