// The project of docs/episode.md. Its test fails on purpose: the agent has to escape the name.
export function page(name) {
  return `<!doctype html><body style="background: #207050; color: white"><h1>Hello, ${name}!</h1>`;
}
