// The project of docs/guides/episode.md. Its test fails until the agent escapes the name.
export function page(name) {
  return `<!doctype html><body style="background: #207050; color: white"><h1>Hello, ${name}!</h1>`;
}
