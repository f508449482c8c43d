// What the page shows: the chart that came with the tool's result, its notes, and a table of its rows.

const ROWS_SHOWN = 15;
const TYPING_PAUSE_MS = 250;
const LONG_WAIT_MS = 120_000;

const element = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const count = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

let input = {};
let view = null;
let page = 0;
let work = Promise.resolve();
let typing;
let waitingForResult;

function say(id, text) {
  element(id).textContent = text ?? "";
  element(id).hidden = !text;
}

/** Steps run one after the other. One that fails leaves the table as it was, and says why. */
function inTurn(step) {
  work = work.then(async () => {
    try {
      await step();
      say("table-error", "");
      element("again").hidden = !element("error").textContent || Boolean(view) || !input.sql;
    } catch (error) {
      say("table-error", error.message);
      element("again").hidden = !input.sql;
    }
    showTable();
  });
}

function takeInput(params) {
  input = params.arguments ?? {};
  const values = typeof input.params === "object" ? JSON.stringify(input.params ?? {}) : input.params;
  say("sql", values && values !== "{}" ? `${input.sql}\n\n-- ${values}` : input.sql);
  element("query").hidden = !input.sql;
}

/** Some clients tell a page nothing of a call that failed. */
function awaitResult() {
  say("status", "Running the query…");
  clearTimeout(waitingForResult);
  waitingForResult = setTimeout(() => inTurn(() => takeFailure("No result has come from the client.")), LONG_WAIT_MS);
}

function clear() {
  clearTimeout(waitingForResult);
  view = null;
  element("figure").hidden = true;
  element("filter").value = "";
  element("head").replaceChildren();
  for (const id of ["error", "notes", "saved"]) say(id, "");
  say("title", input.title);
}

function takeFailure(message) {
  clear();
  say("error", message);
}

async function takeResult(result) {
  clear();
  let name;
  try {
    const answer = answerOf(result);
    showChart(answer, result.content.find((block) => block.type === "image"));
    name = answer.result;
  } catch (error) {
    say("error", error.message);
    name = error.cause?.result ?? (await resultDespite(error.cause));
  }
  if (name) await changeView(new View(name, { filter: "" }));
}

/** A wrong argument is turned down before the query runs, and need not cost the person their rows. */
async function resultDespite(error) {
  if (error?.error !== "invalid_argument") return undefined;
  const { sql, params, source, result } = input;
  const answer = await showResult({ sql, params, source, result, chart: "table" });
  return answer.isError ? undefined : answerOf(answer).result;
}

async function runAgain() {
  say("status", "Running the query…");
  const { file, ...given } = input; // The picture has been saved once.
  await takeResult(await showResult(given));
}

function showChart(answer, image) {
  const notes = [answer.note, ...(answer.checks ?? []).map((check) => check.message), answer.warning].filter(Boolean);
  say("notes", notes.join("\n"));
  if (!image) return;
  const kind = answer.chart === "stacked" ? "stacked bar" : answer.chart;
  const by = [answer.x, answer.series].filter(Boolean).join(" and ");
  const description = `A ${kind} chart of ${answer.y ?? "rows"} by ${by}.`;
  element("chart").src = `data:${image.mimeType};base64,${image.data}`;
  element("chart").alt = [input.title, description, ...notes].filter(Boolean).join(" ");
  element("figure").hidden = false;
  say("title", "");
}

function showProgress(rows) {
  say("status", `Searching, at row ${count(rows)}…`);
}

async function changeView(next) {
  say("status", "Fetching rows…");
  await next.fetchUpTo(ROWS_SHOWN, showProgress);
  if (!view) element("head").replaceChildren(...next.columns.map(header));
  view = next;
  page = 0;
}

function header(column, place) {
  const cell = make("th", { scope: "col" });
  if (column.isMasked) {
    cell.append(make("span", { textContent: column.name, title: "A masked column is not sorted or filtered." }));
  } else {
    cell.append(make("button", { type: "button", textContent: column.name, onclick: () => inTurn(() => sortBy(place)) }));
  }
  return cell;
}

/** Ascending, descending, and then the query's own order again. */
function sortBy(place) {
  const { sort, descending } = view.choices;
  const choices = { filter: element("filter").value };
  if (sort !== place) Object.assign(choices, { sort: place, descending: false });
  else if (!descending) Object.assign(choices, { sort: place, descending: true });
  return changeView(new View(view.result, choices));
}

async function applyFilter() {
  const filter = element("filter").value;
  if (view && filter !== view.choices.filter) await changeView(new View(view.result, { ...view.choices, filter }));
}

async function turnPage(step) {
  await applyFilter(); // If that failed before, the rows are not those that the box asks for.
  const wanted = page + step;
  if (wanted < 0 || wanted * ROWS_SHOWN >= view.matching) return;
  say("status", "Fetching rows…");
  await view.fetchUpTo((wanted + 1) * ROWS_SHOWN, showProgress);
  page = wanted;
}

async function download() {
  say("saved", "");
  await applyFilter();
  const { text, rowCount, escaped } = await view.csv((rows) => {
    say("status", `Fetching row ${count(rows)} of ${count(view.matching)}…`);
  });
  const isFiltered = Boolean(view.choices.filter.trim());
  const resource = { uri: `file:///result${isFiltered ? "-filtered" : ""}.csv`, mimeType: "text/csv", text };
  // The client may ask the person first, who may take their time.
  const { isError } = await askHost("ui/download-file", { contents: [{ type: "resource", resource }] }, { isPatient: true });
  if (isError) throw new Error("The file was not saved.");
  const holds = isFiltered ? `The download has the ${counted(rowCount, "row")} that the filter leaves.` : "";
  const changes = escaped ? `An apostrophe was put before ${counted(escaped, "cell")} that a spreadsheet would run as a formula.` : "";
  say("saved", `${holds} ${changes}`.trim());
}

function showTable() {
  const hasRows = Boolean(view && (view.matching || view.choices.filter));
  element("result").hidden = !hasRows;
  element("pager").hidden = !hasRows || view.matching <= ROWS_SHOWN;
  say("cut", view?.hasCutValues ? "Long values are cut short in this table, and are whole in the download." : "");
  if (!hasRows) return say("status", view ? "The query gave no rows." : "");
  const first = page * ROWS_SHOWN;
  const shown = view.rows.slice(first, first + ROWS_SHOWN);
  element("rows").replaceChildren(...shown.map(tableRow));
  const direction = view.choices.descending ? "descending" : "ascending";
  [...element("head").children].forEach((cell, place) => {
    cell.ariaSort = view.choices.sort === place ? direction : null;
    cell.className = view.columns[place].isNumeric ? "number" : "";
  });
  // A button that is really disabled would lose the keyboard's focus.
  element("previous").ariaDisabled = !first;
  element("next").ariaDisabled = first + ROWS_SHOWN >= view.matching;
  const range = `Rows ${count(first + 1)}–${count(first + shown.length)} of ${count(view.matching)}`;
  say("status", shown.length ? range : "No row matches the filter.");
}

function tableRow(row) {
  const line = make("tr");
  row.forEach((text, place) => {
    const cell = line.insertCell();
    cell.className = view.columns[place].isNumeric ? "number" : "";
    cell.append(make("div", { textContent: text ?? "NULL", className: text === null ? "null" : "" }));
  });
  return line;
}

element("next").onclick = () => inTurn(() => turnPage(1));
element("previous").onclick = () => inTurn(() => turnPage(-1));
element("download").onclick = () => inTurn(download);
element("again").onclick = () => inTurn(runAgain);
element("zoom").onclick = ({ currentTarget }) => (currentTarget.ariaPressed = currentTarget.ariaPressed !== "true");
element("filter").oninput = () => {
  clearTimeout(typing);
  typing = setTimeout(() => inTurn(applyFilter), TYPING_PAUSE_MS);
};

awaitResult();
try {
  const capabilities = await connectToHost({
    "ui/notifications/tool-input": takeInput,
    "ui/notifications/tool-result": (result) => inTurn(() => takeResult(result)),
    "ui/notifications/tool-cancelled": ({ reason }) => inTurn(() => takeFailure(`The call did not finish. ${reason ?? ""}`.trim())),
  });
  element("download").hidden = !capabilities?.downloadFile;
} catch (error) {
  inTurn(() => takeFailure(error.message));
}
