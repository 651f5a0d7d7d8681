import { BaseChatModel } from "@langchain/core/language_models/chat_models";
import { AIMessage } from "@langchain/core/messages";

/** Makes each call, a tool's name and its arguments, in turn. Then it repeats the last answer. */
export class ScriptedModel extends BaseChatModel {
  constructor(calls) {
    super({});
    this.calls = calls;
  }

  _llmType() {
    return "scripted";
  }

  bindTools() {
    return this;
  }

  async _generate(messages) {
    const turn = messages.filter(({ type }) => type === "tool").length;
    const [name, args] = this.calls[turn] ?? [];
    const message = new AIMessage(name
      ? { content: "", tool_calls: [{ id: `call${turn}`, name, args }] } : messages.at(-1).text);
    return { generations: [{ text: message.text, message }] };
  }
}
