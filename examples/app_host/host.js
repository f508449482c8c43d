// An MCP Apps host, on the bridge of @modelcontextprotocol/ext-apps. serve.py passes its requests on to dbmcp.
import { AppBridge, PostMessageTransport } from "@modelcontextprotocol/ext-apps/app-bridge";

// What a host allows a page that declares no network use.
const POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data:";
const form = document.forms[0];
const theme = () => (form.dark.checked ? "dark" : "light");
let bridge;

async function callTool(params) {
  const headers = { "content-type": "application/json" };
  const response = await fetch("call", { method: "POST", headers, body: JSON.stringify(params) });
  if (!response.ok) throw new Error(`The server answered with status ${response.status}.`);
  return response.json();
}

async function save({ contents: [{ resource }] }) {
  const href = URL.createObjectURL(new Blob([resource.text], { type: resource.mimeType }));
  Object.assign(document.createElement("a"), { href, download: resource.uri.split("/").pop() }).click();
  return {};
}

async function show(given) {
  const frame = Object.assign(document.createElement("iframe"), { title: "Result", sandbox: "allow-scripts" });
  frame.csp = POLICY;
  const html = await (await fetch("page")).text();
  await bridge?.close();
  document.getElementById("view").replaceChildren(frame);
  const capabilities = { serverTools: {}, downloadFile: {} };
  const own = new AppBridge(null, { name: "demo", version: "1" }, capabilities, { hostContext: { theme: theme() } });
  own.oncalltool = callTool;
  own.ondownloadfile = save;
  own.onsizechange = ({ height }) => (frame.style.height = `${height + 2}px`);
  own.oninitialized = async () => {
    await own.sendToolInput({ arguments: given });
    try {
      await own.sendToolResult(await callTool({ name: "show_result", arguments: given }));
    } catch (error) {
      await own.sendToolCancelled({ reason: error.message });
    }
  };
  await own.connect(new PostMessageTransport(frame.contentWindow, frame.contentWindow));
  bridge = own;
  frame.srcdoc = html;
}

form.dark.checked = matchMedia("(prefers-color-scheme: dark)").matches;
form.dark.onchange = () => {
  document.documentElement.style.colorScheme = theme();
  bridge?.setHostContext({ theme: theme() });
};
form.onsubmit = (event) => {
  event.preventDefault();
  show({ sql: form.sql.value, chart: form.chart.value || undefined });
};
// The address can hold the tool's arguments, as in ?sql=SELECT+1&title=One.
const given = Object.fromEntries(new URLSearchParams(location.search));
if (!given.result) form.sql.value = given.sql ??= form.sql.value;
show(given);
