import { createServer } from "node:http";
import { page } from "./page.js";

createServer((request, response) => {
  const name = new URL(request.url, "http://localhost").searchParams.get("name") ?? "stranger";
  response.setHeader("Content-Type", "text/html; charset=utf-8").end(page(name));
}).listen(3000, "127.0.0.1", () => console.log("listening on port 3000"));
