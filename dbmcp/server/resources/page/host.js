// JSON-RPC with the client that shows this page, as the MCP Apps extension defines it.

const ANSWER_WAIT_MS = 120_000;

const waiting = new Map();
let lastId = 0;

function post(message) {
  parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
}

function askHost(method, params, { isPatient } = {}) {
  return new Promise((resolve, reject) => {
    waiting.set(++lastId, { resolve, reject });
    post({ id: lastId, method, params });
    if (!isPatient) setTimeout(() => reject(new Error("The client did not answer.")), ANSWER_WAIT_MS);
  });
}

/** Gives the host's capabilities. `listeners` has a function for each notification that matters. */
async function connectToHost(listeners) {
  listeners = { "ui/notifications/host-context-changed": followTheme, ...listeners };
  addEventListener("message", ({ source, data }) => {
    if (source === parent && data?.jsonrpc === "2.0") receive(data, listeners);
  });
  const { hostCapabilities, hostContext } = await askHost("ui/initialize", {
    appInfo: { name: "dbmcp", version: "1" },
    appCapabilities: {},
    protocolVersion: "2026-01-26",
  });
  followTheme({ theme: matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light", ...hostContext });
  post({ method: "ui/notifications/initialized", params: {} });
  new ResizeObserver(() => {
    post({ method: "ui/notifications/size-changed", params: { height: Math.ceil(document.body.scrollHeight) } });
  }).observe(document.body);
  return hostCapabilities;
}

function receive({ id, method, params, result, error }, listeners) {
  if (!method) {
    const request = waiting.get(id);
    waiting.delete(id);
    if (error) request?.reject(new Error(error.message || "The client could not make the call."));
    else request?.resolve(result);
  } else if (id === undefined) {
    listeners[method]?.(params ?? {});
  } else if (method === "ping" || method === "ui/resource-teardown") {
    post({ id, result: {} });
  } else {
    post({ id, error: { code: -32601, message: "Method not found" } });
  }
}

function followTheme({ theme, styles }) {
  const root = document.documentElement;
  if (theme) root.dataset.theme = root.style.colorScheme = theme;
  for (const [name, value] of Object.entries(styles?.variables ?? {})) root.style.setProperty(name, value ?? "");
}

